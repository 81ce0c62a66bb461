"""Every kernel family becomes PTX, which the assembler of the oldest CUDA that we serve takes. No GPU is needed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from primlet.engines.cuda.compiler import compile_ptx
from tests.compilers.families import FAMILIES, GELU, Family, kernels_of
from tests.compilers.maps import MAPS, each_map, map_kernels
from tests.support.devices import A100, H100
from tests.support.optional import import_peer

GPUS = {"sm_80": (A100, (8, 0)), "sm_90": (H100, (9, 0))}
DIRECTIONS = {
    "forward": {"forward": True, "dtype": "bf16", "result_type": "f8_e4m3", "chain": ("mul", GELU)},
    "backward": {"forward": False, "dtype": "f16", "alg": "softmax_log"},
}


def build(kernel, capability):
    (folder,) = import_peer("nvidia.cuda_nvcc").__path__
    ptx = compile_ptx(kernel, capability)
    command = [Path(folder, "bin", "ptxas"), "--gpu-name=sm_{}{}".format(*capability), "--output-file", os.devnull]
    assembled = subprocess.run([*command, "-"], input=ptx, capture_output=True, text=True)
    assert assembled.returncode == 0, assembled.stderr
    assert ".target sm_{}{}".format(*capability) in ptx
    assert ".local" not in ptx  # the tile is in registers
    assert not re.search(r"\.f64|atom\.", ptx)
    assert not re.search(r"\bst\.\w+\.[bu](8|16)\s.*, \{?%rd?\d", ptx)  # the assembler would convert a float's bits
    return ptx


@pytest.mark.parametrize(("device", "capability"), GPUS.values(), ids=GPUS)
@pytest.mark.parametrize("options", DIRECTIONS.values(), ids=DIRECTIONS)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_family_compiles_without_f64_or_local_arrays(family, options, device, capability):
    for kernel in kernels_of(device, family, **options):
        has_wide_loads = re.search(r"ld\.global\S*\.v4\.b32", build(kernel, capability))
        assert has_wide_loads or family.strategy in (":ref", ":columns")


@pytest.mark.parametrize("options", DIRECTIONS.values(), ids=DIRECTIONS)
def test_a_vocabulary_row_spans_a_cluster_only_where_the_device_has_them(options):
    (kernel,) = kernels_of(H100, Family(":rows", ("resident",), (4096, 128256)), **options)
    assert "barrier.cluster" in build(kernel, (9, 0))
    (kernel,) = kernels_of(A100, Family("cuda", ("streaming",), (4096, 128256)), **options)
    assert "cluster" not in build(kernel, (8, 0))


def test_a_long_backward_row_has_one_cached_sweep_and_shuffles_no_peak():
    (kernel,) = kernels_of(A100, FAMILIES["long"], forward=False, dtype="f32")
    ptx = build(kernel, (7, 5))  # the oldest GPUs take the hint too
    accesses = set(re.findall(r"(?:ld|st)\.global\S*(?=\.v4)", ptx))
    assert accesses == {"ld.global", "ld.global.L1::no_allocate", "st.global.L1::no_allocate"}
    assert ptx.count("shfl") == 2 * 5  # the total alone, over 32 lanes and then over 32 warps


def test_the_oldest_gpus_get_the_conversion_formulas():
    (kernel,) = kernels_of(A100, FAMILIES["rows"], forward=True, dtype="bf16")
    assert "bf16x2" in build(kernel, (8, 0))
    assert "bf16x2" not in build(kernel, (7, 5))


@pytest.mark.parametrize(("device", "capability"), GPUS.values(), ids=GPUS)
@each_map
def test_an_elementwise_kernel_compiles_without_f64_or_local_arrays(problem, device, capability):
    for kernel in map_kernels(problem, device):
        build(kernel, capability)


@pytest.mark.parametrize(("capability", "target"), [((7, 5), 75), ((8, 6), 80), ((8, 9), 89), ((12, 0), 90)])
def test_a_gpu_gets_the_ptx_of_the_latest_generation_that_it_can_run(capability, target):
    (kernel,) = kernels_of(A100, FAMILIES["rows"], **DIRECTIONS["forward"])
    assert compile_ptx(kernel, capability) == build(kernel, divmod(target, 10))


def test_a_kernel_waits_for_the_last_before_it_lets_the_next_start():
    (kernel,) = kernels_of(H100, FAMILIES["rows"], forward=True, dtype="f32")
    steps = re.findall(r"griddepcontrol\.\w+|ld\.global", build(kernel, (9, 0)))
    assert steps[:3] == ["griddepcontrol.wait", "griddepcontrol.launch_dependents", "ld.global"]


def test_a_transposition_loads_and_stores_only_whole_packs():
    (kernel,) = map_kernels(MAPS["transposition"], H100)
    assert set(re.findall(r"(?:ld|st)\.global\.\w+", build(kernel, (9, 0)))) == {"ld.global.v4", "st.global.v2"}
