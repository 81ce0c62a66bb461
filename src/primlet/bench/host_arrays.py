"""A case's operands in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlet.bench.case import Case
from primlet.core.data_types import DataType


def random_inputs(case: Case) -> list[Any]:
    generator = np.random.default_rng(0)
    drawn = case.random_inputs(np, lambda shape: generator.standard_normal(shape, np.float32))
    return [aligned(array.astype(DataType.of(each.dtype).numpy)) for array, each in zip(drawn, case.tensors)]


def new_output(case: Case) -> Any:
    shape, dtype, order = case.tensors[-1]
    order = order or tuple(range(len(shape)))
    return aligned(np.zeros([shape[dim] for dim in order], DataType.of(dtype).numpy)).transpose(np.argsort(order))


def aligned(array: Any) -> Any:
    """A copy that starts on a cache line, so that no contender is favoured by where NumPy put it."""
    block = np.empty(array.nbytes + 64, np.uint8)
    copy = block[-block.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_tensors(case: Case, operands: list[Any]) -> list[Any]:
    """torch's views of them. They pass as unsigned integers, since torch does not know NumPy's bf16 and f8."""
    import torch

    pairs = zip(operands, case.tensors, strict=True)
    return [torch.from_numpy(array.view(f"u{array.itemsize}")).view(each.torch_type) for array, each in pairs]
