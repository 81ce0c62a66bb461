"""A case's operands in NumPy."""

from typing import Any

import numpy as np

from primlet.bench.benchmark import Benchmark, torch_type


def random_inputs(case: Benchmark) -> list[Any]:
    generator = np.random.default_rng(0)
    drawn = case.random_inputs(np, lambda shape: generator.standard_normal(shape, np.float32))
    return [aligned(array.astype(each.dtype.numpy)) for array, each in zip(drawn, case.tensors)]


def new_output(case: Benchmark) -> Any:
    desc = case.tensors[-1]
    return aligned(np.zeros([desc.dims[dim] for dim in desc.order], desc.dtype.numpy)).transpose(np.argsort(desc.order))


def aligned(array: Any) -> Any:
    """A copy that starts on a cache line, so that no contender is favoured by where NumPy put it."""
    block = np.empty(array.nbytes + 64, np.uint8)
    copy = block[-block.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_tensors(case: Benchmark, operands: list[Any]) -> list[Any]:
    """torch's views of them. They pass as unsigned integers, since torch does not know NumPy's bf16 and f8."""
    import torch

    pairs = zip(operands, case.tensors, strict=True)
    return [torch.from_numpy(array.view(f"u{array.itemsize}")).view(torch_type(each)) for array, each in pairs]
