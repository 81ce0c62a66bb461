"""The kernels of log-probabilities, entropy, KL and soft targets, through Intel's and NVIDIA's GPU compilers."""

import pytest

import primlet as pl
from primlet import MemoryDesc
from tests.compilers import test_intel_gpus as intel
from tests.compilers import test_nvidia_gpus as nvidia
from tests.compilers.test_fused_rows import INTEL_GPUS, SEGMENTATION, VOCABULARY, case, kernels_of, per_row
from tests.compilers.test_intel_gpus import ocloc  # noqa: F401


def policy(dims, every_option):
    pre_ops = pl.PreOps(temperature=per_row(dims, 1, "f32"), softcap=True, mask=MemoryDesc(dims, "u8"))
    return pl.Attr(pre_ops=pre_ops) if every_option else None


def log_probs(engine, dims, every_option=False):
    src, labels, rows = MemoryDesc(dims, "bf16"), per_row(dims, 1, "s64"), per_row(dims, 1, "f32")
    return pl.LogProbsForward.pd(engine, src, labels, rows, 1, entropy=rows, attr=policy(dims, every_option))


def log_probs_backward(engine, dims, every_option=False):
    src, rows, each = MemoryDesc(dims, "bf16"), per_row(dims, 1, "f32"), (dims[0], 8 if every_option else 1, *dims[2:])
    labels, d_result, attr = MemoryDesc(each, "s64"), MemoryDesc(each, "f32"), policy(dims, every_option)
    return pl.LogProbsBackward.pd(engine, src, d_result, src, labels, 1, diff_entropy=rows, attr=attr)


def kl_divergence(engine, dims, every_option=False):
    """The backward call runs the forward kernel too."""
    src, attr = MemoryDesc(dims, "bf16"), pl.Attr(pre_ops=pl.PreOps(temperature=every_option))
    diff_p = src if every_option else None
    return pl.KlDivergenceBackward.pd(engine, src, per_row(dims, 1, "f32"), src, src, 1, diff_p=diff_p, attr=attr)


def soft_targets(engine, dims, every_option=False):
    """Likewise."""
    src, options = MemoryDesc(dims, "bf16"), {}
    if every_option:
        options = {"diff_labels": src, "weight": MemoryDesc(dims[1:2], "f32"), "label_smoothing": 0.1, "z_loss": 1e-4}
        options["attr"] = pl.Attr(pre_ops=pl.PreOps(temperature=True, softcap=True))
    return pl.SoftCrossEntropyBackward.pd(engine, src, MemoryDesc((1,), "f32"), src, src, 1, **options)


EVERY = log_probs, log_probs_backward, kl_divergence, soft_targets
CASES = [
    *(case(each, (4096, 50257), builders="streaming elementwise", full=each is soft_targets) for each in EVERY[1:]),
    *(case(each, VOCABULARY, builders="streaming elementwise", full=True) for each in EVERY),
    *(case(each, VOCABULARY, True, builders="streaming elementwise", full=True) for each in EVERY),
    *(case(each, (2, 1 << 20), builders="split_scan split_emit", full=True) for each in EVERY),
    *(case(each, dims, builders="elementwise", full=True) for each in EVERY for dims in ((4096, 1000), SEGMENTATION)),
]


@pytest.mark.engines("sycl")
@pytest.mark.parametrize(("describe", "builders"), CASES)
def test_intel_builds_without_f64_or_spills(ocloc, describe, builders, pytestconfig):  # noqa: F811
    """Without --full, for the GPU with the fewest registers."""
    for gpu in INTEL_GPUS if pytestconfig.getoption("full") else ["dg2"]:
        for kernel in kernels_of(describe, builders, INTEL_GPUS[gpu]):
            intel.checked_build(ocloc, gpu, INTEL_GPUS[gpu], kernel)


@pytest.mark.parametrize(("device", "capability"), nvidia.GPUS.values(), ids=nvidia.GPUS)
@pytest.mark.parametrize(("describe", "builders"), CASES)
def test_nvidia_builds_without_f64_or_local_arrays(describe, builders, device, capability):
    for kernel in kernels_of(describe, builders, device):
        nvidia.build(kernel, capability)
