"""A problem for each kernel family, to be compiled for GPUs that are not here."""

from typing import NamedTuple

import primlet as pl
from tests.support.devices import described

GELU = pl.EltwiseOp("gelu_erf")


class Family(NamedTuple):
    strategy: str
    builders: tuple[str, ...]
    dims: tuple[int, ...]
    axis: int | tuple[int, ...] = 1


FAMILIES = {
    "short rows": Family(":rows", ("resident",), (4096, 21)),
    "rows": Family(":rows", ("resident",), (4096, 2047)),
    "long": Family(":long", ("streaming",), (4096, 50257)),
    "split": Family(":long", ("split_scan", "split_emit"), (2, 1 << 20)),
    "columns": Family(":columns", ("resident",), (16, 21, 512 * 512)),
    "long columns": Family(":columns", ("streaming",), (16, 20000, 4096)),
    "slices": Family(":rows", ("resident",), (16, 4096, 64), (0, 2)),
    "slabs": Family(":columns", ("resident",), (4096, 21, 7)),
    "ref": Family(":ref", ("streaming",), (100, 4096, 30), (0, 2)),
}


def kernels_of(device, family, *, forward, dtype, result_type=None, alg="softmax_accurate", chain=None):
    """The kernels that `device` would get. With a `chain` come both scales, and "mul" in it takes a full operand."""
    src, dst = pl.MemoryDesc(family.dims, dtype), pl.MemoryDesc(family.dims, result_type or dtype)
    post_ops = [pl.BinaryOp(op, src) if isinstance(op, str) else op for op in chain or ()]
    attr = pl.Attr(scales=("src", "dst") if chain else (), post_ops=post_ops)
    options = {"axis": family.axis, "alg": alg, "attr": attr, "impl": family.strategy}
    if forward:
        pd = pl.SoftmaxForward.pd(described(device), src, dst, **options)
    else:
        pd = pl.SoftmaxBackward.pd(described(device), dst, src, src, **options)
    kernels = [launch.kernel for launch in pd._implementation.plans(aligned=True)[-1].launches]
    builders = tuple(kernel.builder.__name__ for kernel in kernels)
    assert builders == family.builders, f"{device.name} gives {family.dims} to {builders}"
    return kernels
