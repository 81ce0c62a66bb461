"""The sampler's kernels, through Intel's and NVIDIA's GPU compilers, and for every CPU."""

import pytest

import primlet as pl
from primlet.engines.cpu.compiler import compile_object
from primlet.engines.cpu.isa import LEVELS
from primlet.engines.cpu.runtime import CpuRuntime
from tests.compilers import test_intel_gpus as intel
from tests.compilers import test_nvidia_gpus as nvidia
from tests.compilers.test_fused_rows import INTEL_GPUS, kernels_of
from tests.compilers.test_intel_gpus import ocloc  # noqa: F401

CASES = {
    "top-k and top-p": (pl.Sample, 151936, "bf16", {"top_k": True, "top_p": True}),
    "top-p on odd rows": (pl.Sample, 50257, "f32", {"top_p": True}),
    "every filter on odd rows": (pl.Sample, 50257, "f16", {"top_k": True, "top_p": True, "min_p": True}),
    "short rows": (pl.Sample, 100, "f32", {"top_k": True}),
    "probabilities": (pl.SamplingProbabilities, 151936, "bf16", {"top_k": True, "top_p": True, "min_p": True}),
}
each_case = pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.full] * (place > 0)) for place, name in enumerate(CASES)]
)


def kernels(case, device):
    primitive, length, dtype, options = CASES[case]
    src = pl.MemoryDesc((32, length), dtype)
    dst = pl.MemoryDesc((32,), "s64") if primitive is pl.Sample else src.with_dtype("f32")
    return kernels_of(lambda engine: primitive.pd(engine, src, dst, temperature=True, **options), set(), device)


@pytest.mark.engines("sycl")
@each_case
def test_intel_builds_without_f64_or_spills(ocloc, case):  # noqa: F811
    for gpu, device in INTEL_GPUS.items():
        for kernel in kernels(case, device):
            intel.checked_build(ocloc, gpu, device, kernel)


@pytest.mark.parametrize(("device", "capability"), nvidia.GPUS.values(), ids=nvidia.GPUS)
@each_case
def test_nvidia_builds_without_f64_or_local_arrays(case, device, capability):
    for kernel in kernels(case, device):
        nvidia.build(kernel, capability)


@pytest.mark.parametrize("isa", LEVELS, ids=lambda isa: isa.name)
@each_case
def test_a_cpus_kernel_calls_no_library(case, isa):
    (kernel,) = kernels(case, CpuRuntime(isa).device)
    code = compile_object(kernel, isa)
    assert not any(name in code for name in (b"__float", b"memset", b"ldexp", b"fma"))
