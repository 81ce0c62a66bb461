from dataclasses import replace

import pytest

from primlet.core.data_types import DataType
from primlet.core.plan import KernelSpec
from primlet.engines import disk_cache
from tests.support.processes import run_script

SPEC = KernelSpec(print, ("constants",), DataType.F32, ())
OLD, NEW = b"the first compile", b"a later compile"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(code, spec=SPEC, target="target", packages=("numpy",)):
    """`code` if it has to compile."""
    return disk_cache.fetch(spec, target, packages, lambda: code)


def test_a_kernel_is_compiled_once_into_a_private_folder(folder):
    assert (fetch(OLD), fetch(NEW)) == (OLD, OLD)
    assert len(list(folder.iterdir())) == 1
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "change",
    [
        {"spec": replace(SPEC, builder=len)},
        {"spec": replace(SPEC, constants=("others",))},
        {"spec": replace(SPEC, real=DataType.F64)},
        {"spec": replace(SPEC, group_size=2)},
        {"spec": replace(SPEC, sub_group_size=2)},
        {"target": "another"},
        {"packages": ("pytest",)},
    ],
    ids=str,
)
def test_anything_that_shapes_a_kernel_is_in_its_key(change):
    assert (fetch(OLD), fetch(NEW, **change), fetch(NEW)) == (OLD, NEW, OLD)


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:32], lambda entry: entry[:-1] + b"?"],
    ids=["empty", "cut short", "checksum alone", "changed"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    fetch(OLD)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (fetch(NEW), fetch(OLD)) == (NEW, NEW)


def test_an_entry_under_another_kernels_name_is_not_used(folder):
    fetch(OLD)
    (entry,) = folder.iterdir()
    fetch(OLD, target="another")
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert fetch(NEW) == NEW


def test_a_folder_that_cannot_be_made_costs_only_compiles(folder):
    folder.write_text("a file is in the way")
    assert (fetch(OLD), fetch(NEW)) == (OLD, NEW)


def test_an_entry_that_cannot_be_written_leaves_nothing_behind(folder):
    fetch(OLD)
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert fetch(NEW) == NEW
    assert list(folder.iterdir()) == [entry]


def test_with_a_warm_cache_a_new_process_imports_no_numba(engine):
    script = """
        import sys
        import numpy as np, primlet as pl

        result = pl.softmax(np.zeros((4, 1024), np.float32), engine=sys.argv[1])
        print((result == 1 / 1024).all(), "numba" in sys.modules)
    """
    assert run_script(script, engine.name, PYTHONHASHSEED="1").startswith("True")
    assert run_script(script, engine.name, PYTHONHASHSEED="2") == "True False\n"
