"""The kernels of the pre-ops, logsumexp and cross-entropy, through Intel's and NVIDIA's GPU compilers."""

from dataclasses import replace

import pytest

import primlet as pl
from primlet import MemoryDesc
from tests.compilers import test_intel_gpus as intel
from tests.compilers import test_nvidia_gpus as nvidia
from tests.compilers.test_intel_gpus import ocloc  # noqa: F401
from tests.support import xe
from tests.support.devices import described

INTEL_GPUS = {name: replace(device, compiler="spirv") for name, device in xe.GPUS.items()}
SCORES, VOCABULARY, SEGMENTATION = (8, 32, 1024, 1024), (4096, 128256), (16, 21, 512, 512)


def per_row(dims, axis, dtype):
    return MemoryDesc([1 if dim == axis % len(dims) else extent for dim, extent in enumerate(dims)], dtype)


def attention(dims):
    return pl.Attr(
        pre_ops=pl.PreOps(scale=True, mask=MemoryDesc((*(1 for _ in dims[1:]), dims[-1]), "u8"), causal=True)
    )


def capped(dims, axis=-1):
    bias = MemoryDesc((1, *dims[1:]), "bf16")
    return pl.Attr(pre_ops=pl.PreOps(temperature=per_row(dims, axis, "f32"), softcap=True, bias=bias))


def softmax(engine, dims, attr, axis=-1):
    return pl.SoftmaxForward.pd(engine, MemoryDesc(dims, "bf16"), MemoryDesc(dims, "bf16"), axis, attr=attr(dims))


def softmax_backward(engine, dims, attr, bias_dims=None):
    desc, diff_bias = MemoryDesc(dims, "bf16"), bias_dims and MemoryDesc(bias_dims, "f32")
    src = desc if attr(dims).pre_ops.softcap else None
    return pl.SoftmaxBackward.pd(engine, desc, desc, desc, src=src, diff_bias=diff_bias, attr=attr(dims))


def logsumexp(engine, dims, axis=-1, attr=None):
    return pl.LogsumexpForward.pd(
        engine, MemoryDesc(dims, "bf16"), per_row(dims, axis, "f32"), axis, attr=attr and attr(dims)
    )


def logsumexp_backward(engine, dims):
    src, dst = MemoryDesc(dims, "bf16"), per_row(dims, -1, "f32")
    return pl.LogsumexpBackward.pd(engine, src, dst, src, dst, attr=attention(dims))


def cross_entropy(engine, dims, forward, every_option=False):
    src, labels, loss, options = MemoryDesc(dims, "bf16"), per_row(dims, 1, "s64"), MemoryDesc((1,), "f32"), {}
    if every_option:
        loss, attr = per_row(dims, 1, "f32"), pl.Attr(pre_ops=pl.PreOps(temperature=True, softcap=True))
        options = {
            "weight": MemoryDesc(dims[1:2], "f32"),
            "label_smoothing": 0.1,
            "z_loss": 1e-4,
            "reduction": "none",
            "attr": attr,
        }
    if forward:
        return pl.CrossEntropyForward.pd(engine, src, labels, loss, 1, **options)
    return pl.CrossEntropyBackward.pd(engine, src, loss, src, labels, 1, **options)


def case(describe, *arguments, builders, full=False, **options):
    """`builders` must be among the kernels on every device."""
    name = "-".join(getattr(each, "__name__", str(each)) for each in (describe, *arguments, *options.values()))
    marks = [pytest.mark.full] * full
    return pytest.param(
        lambda engine: describe(engine, *arguments, **options), set(builders.split()), id=name, marks=marks
    )


COMMON = [
    case(softmax, SCORES, attention, builders="resident"),
    case(softmax_backward, SCORES, attention, builders="resident"),
    case(softmax_backward, SCORES, attention, (1, *SCORES[1:]), builders="summing"),
    case(logsumexp, (2, 1 << 20), builders="split_scan split_emit"),
    case(cross_entropy, VOCABULARY, True, builders="streaming"),
    case(cross_entropy, VOCABULARY, False, builders="elementwise"),
    case(softmax, (4096, 21), attention, builders="resident", full=True),
    case(softmax, (4096, 2047), attention, builders="resident", full=True),
    case(softmax, (4096, 50257), attention, builders="", full=True),
    case(softmax, (2, 1 << 20), attention, builders="split_scan split_emit", full=True),
    case(logsumexp, SCORES, -1, attention, builders="streaming", full=True),
    case(cross_entropy, SEGMENTATION, True, builders="streaming", full=True),
    case(cross_entropy, SEGMENTATION, False, builders="resident", full=True),
]
HEAVY = [
    case(softmax_backward, SCORES, capped, (1, *SCORES[1:]), builders="summing"),
    case(softmax_backward, (8, 4, 64, 1024), attention, (1, 1, 1, 1024), builders="resident"),
    case(logsumexp_backward, SCORES, builders="resident"),
    case(cross_entropy, (4096, 50257), True, True, builders="streaming elementwise", full=True),
    case(cross_entropy, (4096, 50257), False, True, builders="streaming elementwise", full=True),
    case(softmax, (4096, 2047), capped, builders="resident", full=True),
    case(softmax_backward, SCORES, attention, SCORES, builders="resident", full=True),
]
"""These may spill on an Intel GPU."""


def kernels_of(describe, builders, device):
    plans = describe(described(device))._implementation.plans(aligned=True)
    kernels = list(dict.fromkeys(launch.kernel for plan in plans for launch in plan.launches))
    assert builders <= {kernel.builder.__name__ for kernel in kernels}
    return kernels


@pytest.mark.engines("sycl")
@pytest.mark.parametrize(("describe", "builders"), COMMON + HEAVY)
def test_intel_builds_without_f64_or_spills(ocloc, describe, builders):  # noqa: F811
    for gpu, device in INTEL_GPUS.items():
        for kernel in kernels_of(describe, builders, device):
            intel.checked_build(ocloc, gpu, device, kernel)


@pytest.mark.parametrize(("device", "capability"), nvidia.GPUS.values(), ids=nvidia.GPUS)
@pytest.mark.parametrize(("describe", "builders"), COMMON + HEAVY)
def test_nvidia_builds_without_f64_or_local_arrays(describe, builders, device, capability):
    for kernel in kernels_of(describe, builders, device):
        nvidia.build(kernel, capability)
