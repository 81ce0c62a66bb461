"""A problem for each shape that the elementwise kernel takes, to be compiled for GPUs that are not here."""

from functools import partial

import pytest

import primlet as pl
from primlet import Attr, MemoryDesc
from tests.compilers.families import GELU
from tests.support.devices import described

DIMS, ODD_DIMS = (32, 64, 56, 56), (7, 19, 13, 11)
PER_CHANNEL = MemoryDesc((1, 64, 1, 1), "f32")
HEAVY = (pl.EltwiseOp("pow", 1, 2.5), pl.EltwiseOp("soft_relu", 1))


def tensor(dtype, tag="nchw", dims=DIMS):
    return MemoryDesc(dims, dtype, tag)


def eltwise(dtype, alg, *, impl=None, **attr):
    return partial(pl.EltwiseForward.pd, src=tensor(dtype), dst=tensor(dtype), alg=alg, attr=Attr(**attr), impl=impl)


def gradient(dtype, alg, tag="nchw", **attr):
    tensors = {"diff_src": tensor(dtype), "diff_dst": tensor(dtype), "data": tensor(dtype, tag)}
    return partial(pl.EltwiseBackward.pd, **tensors, alg=alg, attr=Attr(**attr))


def binary(src0, src1, dst, alg, src2=None, **attr):
    return partial(pl.Binary.pd, src0=src0, src1=src1, dst=dst, alg=alg, src2=src2, attr=Attr(**attr))


def gated(dtype, alg, *, forward):
    desc = tensor(dtype)
    if forward:
        return partial(pl.GatedForward.pd, gate=desc, up=desc, dst=desc, alg=alg)
    return partial(pl.GatedBackward.pd, diff_gate=desc, diff_dst=desc, gate=desc, up=desc, alg=alg, diff_up=desc)


def reorder(src, dst, **attr):
    return partial(pl.Reorder.pd, src=src, dst=dst, attr=Attr(**attr))


TWO_POST_OPS = (pl.BinaryOp("mul", tensor("f32")), GELU)
MAPS = {
    "eltwise": eltwise("bf16", "tanh", post_ops=TWO_POST_OPS),
    "dropout": eltwise("f32", "gelu_tanh", dropout=tensor("u8")),
    "binary": binary(tensor("f16"), PER_CHANNEL, tensor("u8"), "add", scales=("src0", "src1"), post_ops=TWO_POST_OPS),
    "transposition": reorder(tensor("f32"), tensor("bf16", "nhwc"), scales=("dst",)),
}
MORE_MAPS = {
    "relu": eltwise("f32", "relu"),
    "heavy": eltwise("f32", "mish", post_ops=HEAVY),
    "dropout with post-ops": eltwise("bf16", "gelu_erf", dropout=True, post_ops=TWO_POST_OPS),
    "ref": eltwise("f16", "exp", dropout=tensor("u8"), post_ops=TWO_POST_OPS, impl=":ref"),
    "gradient": gradient("f32", "gelu_erf", post_ops=TWO_POST_OPS),
    "transposed gradient": gradient("bf16", "mish", "nhwc", post_ops=TWO_POST_OPS),
    "gated": gated("bf16", "silu", forward=True),
    "gated gradients": gated("bf16", "gelu", forward=False),
    "select": binary(*[tensor("f32")] * 3, "select", tensor("boolean"), post_ops=(pl.SumOp(), TWO_POST_OPS[0])),
    "integers": binary(tensor("s8"), tensor("u8"), tensor("s32"), "div"),
    "transposed sources": binary(*[tensor("f32", "nhwc")] * 2, tensor("f32"), "mul", post_ops=TWO_POST_OPS),
    "to f8": reorder(tensor("f8_e5m2"), tensor("f8_e4m3"), scales=("src", "dst")),
    **{f"{dtype} copy": reorder(tensor(dtype), tensor(dtype, "nhwc")) for dtype in ("u8", "bf16", "f32", "s64")},
    "odd extents": reorder(tensor("f32", dims=ODD_DIMS), tensor("f16", "nhwc", ODD_DIMS)),
    "padded blocks": reorder(tensor("f32", dims=ODD_DIMS), tensor("f32", "nChw16c", ODD_DIMS)),
}
each_map = pytest.mark.parametrize(
    "problem",
    [
        pytest.param(problem, id=name, marks=() if name in MAPS else pytest.mark.full)
        for name, problem in (MAPS | MORE_MAPS).items()
    ],
)


def map_kernels(problem, device):
    plans = problem(described(device))._implementation.plans(aligned=True)
    kernels = list(dict.fromkeys(launch.kernel for plan in plans for launch in plan.launches))
    assert {kernel.builder.__name__ for kernel in kernels} == {"elementwise"}
    return kernels
