"""The table of array kinds names its entries as text, so no linter sees a wrong one."""

import ast
import importlib.util
from pathlib import Path

import numpy as np
import pytest

import primlet as pl
from primlet.core.arrays import registry

NAMES = {*registry._LAZY_KINDS, *registry._LAZY_KINDS.values(), registry._IMPORT_CUDA_ARRAY}


@pytest.mark.parametrize("name", sorted(name for name in NAMES if name.startswith("primlet.")))
def test_each_name_is_defined_even_where_its_framework_is_absent(name):
    module, _, member = name.partition(":")
    source = Path(importlib.util.find_spec(module).origin).read_text()
    assert member in [getattr(statement, "name", None) for statement in ast.parse(source).body]


def test_a_subclass_of_memory_is_taken_as_it_is_when_first_seen():
    class Tagged(pl.Memory):
        pass

    memory = Tagged(pl.MemoryDesc((1, 4), "f32"), buffer=np.zeros(4, np.float32))
    assert pl.softmax(memory, out=memory) is memory
    assert (memory.numpy() == 0.25).all()
