"""The reductions' kernels, through Intel's and NVIDIA's GPU compilers, and for every CPU."""

import pytest

import primlet as pl
from primlet.engines.cpu.compiler import compile_object
from primlet.engines.cpu.isa import LEVELS
from primlet.engines.cpu.runtime import CpuRuntime
from tests.compilers import test_intel_gpus as intel
from tests.compilers import test_nvidia_gpus as nvidia
from tests.compilers.test_fused_rows import INTEL_GPUS, kernels_of, per_row
from tests.compilers.test_intel_gpus import ocloc  # noqa: F401

SHAPES = {"rows": (4096, 2047), "split": (2, 1 << 20), "columns": (16, 21, 4096), "long columns": (16, 20000, 4096)}
FORMULAS = {
    "max": ("max", None, "bf16", "bf16"),
    "mean": ("mean", None, "bf16", "f32"),
    "mul": ("mul", None, "f32", "f32"),
    "l2": ("norm_lp_sum", 2, "bf16", "bf16"),
    "lp": ("norm_lp_sum", 2.5, "f32", "f32"),
    "byte sum": ("sum", None, "u8", "u64"),
    "s64 sum": ("sum", None, "s64", "s64"),
    "u64 max": ("max", None, "u64", "u64"),
    "s32 mul": ("mul", None, "s32", "s64"),
}
USUAL = ("l2", "rows"), ("s64 sum", "rows")

each_case = pytest.mark.parametrize(
    ("formula", "shape"),
    [
        pytest.param(formula, shape, marks=[pytest.mark.full] * ((formula, shape) not in USUAL))
        for formula in FORMULAS
        for shape in SHAPES
    ],
)


def kernels(formula, shape, device):
    (alg, p, dtype, result_type), dims = FORMULAS[formula], SHAPES[shape]
    descs = pl.MemoryDesc(dims, dtype), per_row(dims, 1, result_type)
    return kernels_of(lambda engine: pl.Reduction.pd(engine, *descs, alg, p=p), set(), device)


@pytest.mark.engines("sycl")
@each_case
def test_intel_builds_without_f64_or_spills(ocloc, formula, shape):  # noqa: F811
    for gpu, device in INTEL_GPUS.items():
        for kernel in kernels(formula, shape, device):
            intel.checked_build(ocloc, gpu, device, kernel)


@pytest.mark.parametrize(("device", "capability"), nvidia.GPUS.values(), ids=nvidia.GPUS)
@each_case
def test_nvidia_builds_without_f64_or_local_arrays(formula, shape, device, capability):
    for kernel in kernels(formula, shape, device):
        nvidia.build(kernel, capability)


@pytest.mark.parametrize("isa", LEVELS, ids=lambda isa: isa.name)
@each_case
def test_a_cpus_kernel_calls_no_library(formula, shape, isa):
    (kernel,) = kernels(formula, shape, CpuRuntime(isa).device)
    code = compile_object(kernel, isa)
    assert not any(name in code for name in (b"__float", b"__mul", b"ldexp", b"sqrt", b"rint"))
