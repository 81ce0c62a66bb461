"""The norms' kernels, through Intel's and NVIDIA's GPU compilers, and for every CPU."""

import re
from dataclasses import replace
from functools import partial

import pytest

import primlet as pl
from primlet.engines.cpu.compiler import compile_object
from primlet.engines.cpu.isa import LEVELS
from primlet.engines.cpu.runtime import CpuRuntime
from primlet.engines.cuda.compiler import compile_ptx
from primlet.pd.kinds.layer_normalization import LayerNormProblem
from tests.compilers import test_intel_gpus as intel
from tests.compilers import test_nvidia_gpus as nvidia
from tests.compilers.test_fused_rows import INTEL_GPUS, kernels_of
from tests.compilers.test_intel_gpus import ocloc  # noqa: F401
from tests.support.devices import H100
from tests.support.optional import require_compiler


def forward(engine, whole, vector, *, is_rms, has_residual=False):
    tensors = {"src": whole, "weight": vector, "bias": None if is_rms else vector, "dst": whole}
    tensors |= {"residual": whole, "residual_out": whole} if has_residual else {}
    return pl.PrimitiveDesc._first(
        engine, LayerNormProblem.forward(tensors, None, axes=1, eps=1e-5, is_rms=is_rms), None
    )


def backward(engine, whole, vector, *, is_rms, has_residual=False):
    """As the functions pose it, without statistics."""
    tensors = dict.fromkeys(("src", "diff_dst", "diff_src", *["diff_residual"] * has_residual), whole)
    tensors |= {"weight": vector, "diff_weight": vector, "diff_bias": None if is_rms else vector}
    problem = LayerNormProblem.backward(tensors, None, "backward", axes=1, eps=1e-5, is_rms=is_rms)
    return pl.PrimitiveDesc._first(engine, problem, None)


def quantised(engine, whole, vector):
    attr = pl.Attr(scales=("src", "dst"), post_ops=[pl.EltwiseOp("gelu_erf")])
    return pl.LayerNormForward.pd(engine, whole, whole.with_dtype("f8_e4m3"), 1, weight=vector, flags="H", attr=attr)


def from_statistics(engine, whole, vector):
    return pl.LayerNormBackward.pd(engine, whole, whole, whole, 1, weight=vector, bias=vector)


SHAPES = {
    "short rows": (65536, 21),
    "rows": (65536, 2048),
    "ragged rows": (65536, 1001),
    "wide rows": (16384, 8192),
    "long": (4096, 50257),
    "split": (2, 1 << 20),
    "columns": (64, 96, 4096),
    "long columns": (16, 4096, 4096),
}
NORMS = {
    "layer norm with a residual": (partial(forward, is_rms=False, has_residual=True), "bf16"),
    "RMS norm": (partial(forward, is_rms=True), "f32"),
    "quantised": (quantised, "f16"),
    "layer norm backward": (partial(backward, is_rms=False), "bf16"),
    "RMS norm backward with a residual": (partial(backward, is_rms=True, has_residual=True), "f32"),
    "backward from statistics": (from_statistics, "f16"),
}
USUAL = ("layer norm with a residual", "rows"), ("layer norm backward", "rows")

each_case = pytest.mark.parametrize(
    ("norm", "shape"),
    [
        pytest.param(norm, shape, marks=[pytest.mark.full] * ((norm, shape) not in USUAL))
        for norm in NORMS
        for shape in SHAPES
    ],
)


def kernels(norm, shape, device):
    return kernels_for(*NORMS[norm], SHAPES[shape], device)


def kernels_for(describe, dtype, dims, device):
    descs = pl.MemoryDesc(dims, dtype), pl.MemoryDesc(dims[1:2], dtype)
    return kernels_of(lambda engine: describe(engine, *descs), set(), device)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("compiler", ["spirv", pytest.param("dpex", marks=pytest.mark.full)])
@each_case
def test_intel_builds_without_f64_or_spills_and_rows_load_together(ocloc, norm, shape, compiler):  # noqa: F811
    require_compiler(compiler)
    for gpu, device in INTEL_GPUS.items():
        for kernel in kernels(norm, shape, device):
            built = intel.checked_build(ocloc, gpu, replace(device, compiler=compiler), kernel)
            if gpu != "dg2" and shape == "rows" and kernel.builder.__name__ != "elementwise":
                # Both inputs, or four packs of one. A weight's loads come later, one pack at a time, and hit the cache.
                assert built.sweeps()[-1].bursts[0] >= min(4, max(2, kernel.constants.walk.tiling.packs))


@pytest.mark.parametrize(("device", "capability"), nvidia.GPUS.values(), ids=nvidia.GPUS)
@each_case
def test_nvidia_builds_without_f64_or_local_arrays(norm, shape, device, capability):
    for kernel in kernels(norm, shape, device):
        nvidia.build(kernel, capability)


@pytest.mark.parametrize(
    ("norm", "dtype", "dims"),
    [
        ("layer norm with a residual", "bf16", (2, 1000, 64)),
        ("layer norm backward", "f64", (2, 40, 64)),
        *(
            pytest.param(norm, dtype, dims, marks=pytest.mark.full)
            for norm in ("layer norm with a residual", "layer norm backward", "RMS norm backward with a residual")
            for dtype in ("f32", "f64")
            for dims in ((2, 40, 250), (2, 200, 1004), (2, 9000, 64))
        ),
    ],
    ids=str,
)
def test_the_statistics_of_many_columns_fit_in_local_memory(norm, dtype, dims):
    """A row's record has up to six numbers, where softmax has two."""
    for kernel in kernels_for(NORMS[norm][0], dtype, dims, H100):
        sizes = re.findall(r"\.shared .*\[(\d+)\];", compile_ptx(kernel, (9, 0)))
        assert sum(map(int, sizes)) <= 48 << 10


@pytest.mark.parametrize("isa", LEVELS, ids=lambda isa: isa.name)
@each_case
def test_a_cpus_kernel_calls_no_library(norm, shape, isa):
    for kernel in kernels(norm, shape, CpuRuntime(isa).device):
        code = compile_object(kernel, isa)
        assert not any(name in code for name in (b"sqrt", b"ldexp", b"rint", b"fmaf", b"__trunc", b"__extend"))
