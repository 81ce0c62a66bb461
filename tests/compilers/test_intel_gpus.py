"""Intel's own GPU compiler builds every kernel family. `OCLOC` names that program; nothing here runs on a GPU."""

import os
import re
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from primlet.engines.sycl.compilers import spirv_of
from tests.compilers.families import FAMILIES, GELU, kernels_of
from tests.compilers.maps import HEAVY, each_map, map_kernels
from tests.support import xe
from tests.support.devices import ARC_A, ARC_B, IRIS_XE, MAX
from tests.support.optional import absent, require_compiler

pytestmark = pytest.mark.engines("sycl")

OP_CAPABILITY, CAPABILITY_FLOAT64, ATOMIC_OPS = 17, 10, range(227, 243)

each_direction = pytest.mark.parametrize("forward", [True, False], ids=["forward", "backward"])
each_type = pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])

WITH_TWO_POST_OPS = {
    "forward": {"forward": True, "dtype": "bf16", "result_type": "u8", "chain": ("mul", GELU)},
    "backward": {"forward": False, "dtype": "f32", "alg": "softmax_log", "chain": (GELU, "add")},
}
MORE = {
    "f32": {"forward": True, "dtype": "f32"},
    "f16 log": {"forward": True, "dtype": "f16", "alg": "softmax_log"},
    "bf16 backward": {"forward": False, "dtype": "bf16"},
    "s8 to f8": {"forward": True, "dtype": "s8", "result_type": "f8_e4m3", "chain": HEAVY},
    "two operands": {"forward": True, "dtype": "f32", "chain": ("mul", "div")},
    "bf16 backward, heavy": {"forward": False, "dtype": "bf16", "chain": HEAVY},
}


@pytest.fixture
def ocloc(engine):
    if not os.environ.get("OCLOC"):  # one found on the PATH may be too old to know bmg
        absent("ocloc (.ci/get-ocloc fetches it, and OCLOC names it)")
    return os.environ["OCLOC"]


@pytest.fixture(params=["spirv", "dpex"])
def gpus(request):
    """Each of the three, with one compiler."""
    require_compiler(request.param)
    return {name: replace(device, compiler=request.param) for name, device in xe.GPUS.items()}


def instructions(spirv):
    """The opcode and first operand of each."""
    words, position = np.frombuffer(spirv, np.uint32).tolist(), 5
    while position < len(words):
        length, opcode = divmod(words[position], 1 << 16)
        yield opcode, words[position + 1] if length > 1 else None
        position += length


def checked_build(ocloc, gpu, device, kernel):
    """Valid SPIR-V without f64 or atomics, whose machine code stays within the registers."""
    spirv = spirv_of(kernel, device)
    validation = subprocess.run([Path(ocloc).with_name("spirv-val"), "-"], input=spirv, capture_output=True)
    assert validation.returncode == 0, validation.stderr.decode()
    assert (OP_CAPABILITY, CAPABILITY_FLOAT64) not in instructions(spirv)
    assert not any(opcode in ATOMIC_OPS for opcode, _ in instructions(spirv))
    built = xe.build(ocloc, gpu, spirv)
    assert built.field("simd_size") == kernel.sub_group_size
    assert (gpu, built.field("spill_size"), built.field("private_size")) == (gpu, 0, 0)
    assert built.field("grf_count") == 128
    assert built.field("slm_size") <= 64 << 10
    return built


def assert_fits_registers(ocloc, gpus, kernels_for):
    for gpu, device in gpus.items():
        for kernel in kernels_for(device):
            checked_build(ocloc, gpu, device, kernel)


@pytest.mark.parametrize("options", WITH_TWO_POST_OPS.values(), ids=WITH_TWO_POST_OPS)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_no_spill_and_no_f64_with_two_post_ops(ocloc, gpus, family, options):
    assert_fits_registers(ocloc, gpus, partial(kernels_of, family=family, **options))


@pytest.mark.full
@pytest.mark.parametrize("options", MORE.values(), ids=MORE)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_no_spill_and_no_f64_for_other_types_and_chains(ocloc, gpus, family, options):
    assert_fits_registers(ocloc, gpus, partial(kernels_of, family=family, **options))


@each_map
def test_no_spill_and_no_f64_in_an_elementwise_kernel(ocloc, gpus, problem):
    assert_fits_registers(ocloc, gpus, partial(map_kernels, problem))


def assert_loads_stay_in_flight(ocloc, gpu, device, shapes, dtype, forward):
    """And that bf16 rows take at most 16 instructions an element, going forward."""
    kernels = {each: dims for dims in shapes for each in xe.softmax_kernels(device, dims, dtype, forward=forward)}
    for kernel, dims in kernels.items():
        built = checked_build(ocloc, gpu, device, kernel)
        for sweep in built.sweeps():
            assert sweep.bursts[0] >= min(4, sum(sweep.bursts)), (gpu, dims)
        is_row = kernel.builder.__name__ == "resident" and len(dims) == 2
        if forward and dtype == "bf16" and is_row and (dims[1] == 128 or dims[1] >= 136):  # short ones cost more
            assert xe.instructions_per_element(kernel, built) <= 16, (gpu, dims)


@each_direction
@each_type
@pytest.mark.parametrize("shape", xe.SHAPES)
def test_loads_stay_in_flight_and_bf16_rows_take_few_instructions(ocloc, gpus, shape, dtype, forward):
    for gpu in ("pvc", "bmg"):
        assert_loads_stay_in_flight(ocloc, gpu, gpus[gpu], [xe.SHAPES[shape]], dtype, forward)


@pytest.mark.full
@each_direction
@each_type
@pytest.mark.parametrize("gpu", ["pvc", "bmg"])
def test_loads_stay_in_flight_at_every_length(ocloc, gpu, dtype, forward):
    lengths = [*range(1, 300), *(length + odd for length in range(320, 25000, 64) for odd in (0, 1))]
    shapes = [(65536, length) for length in lengths] + [(64, length, 4096) for length in (2, 3, 21, 48, 100, 256, 500)]
    assert_loads_stay_in_flight(ocloc, gpu, replace(xe.GPUS[gpu], compiler="spirv"), shapes, dtype, forward)


@each_direction
@pytest.mark.parametrize("shape", xe.SHAPES)
def test_arc_a_holds_the_larger_tiles_of_a_plain_softmax(ocloc, shape, forward):
    device = replace(ARC_A, compiler="spirv")
    assert_fits_registers(
        ocloc, {"dg2": device}, partial(xe.softmax_kernels, dims=xe.SHAPES[shape], dtype="bf16", forward=forward)
    )


@pytest.mark.full
@pytest.mark.parametrize("options", MORE.values(), ids=MORE)
@pytest.mark.parametrize("gpu", xe.GPUS)
def test_no_row_length_spills(ocloc, gpu, options):
    device = replace(xe.GPUS[gpu], compiler="spirv")
    lengths = [*range(1, 200), *(length + odd for length in range(256, 2048, 128) for odd in (0, 1))]
    families = (FAMILIES["rows"]._replace(dims=(4096, length)) for length in lengths)
    kernels = dict.fromkeys(kernel for family in families for kernel in kernels_of(device, family, **options))
    assert_fits_registers(ocloc, {gpu: device}, lambda device: kernels)


def test_the_count_sees_loads_that_wait_in_their_branches(ocloc):
    """As the CPU device's code has them."""
    (kernel,) = xe.softmax_kernels(MAX, xe.SHAPES["rows of 1024"], "f32", forward=True)
    with_branches = spirv_of(kernel, replace(MAX, compiler="spirv", kind="cpu"))
    assert [sweep.bursts for sweep in xe.build(ocloc, "pvc", with_branches).sweeps()] == [[1] * 8]


def test_only_the_second_sweep_of_a_long_row_streams_through_the_first_cache(ocloc, gpus):
    (kernel,) = xe.softmax_kernels(ARC_B, xe.SHAPES["long rows"], "bf16", forward=True)
    sweeps = checked_build(ocloc, "bmg", gpus["bmg"], kernel).sweeps()
    policies = [{each.name.partition(".a64")[2] for each in sweep.instructions if each.is_access} for sweep in sweeps]
    assert policies == [{""}, {".st.ca", ".st.wb"}]


def test_an_older_driver_gets_no_extension_but_the_shuffles(ocloc, gpus):
    device = replace(IRIS_XE, compiler=gpus["dg2"].compiler)
    (kernel,) = xe.softmax_kernels(device, xe.SHAPES["long rows"], "bf16", forward=True)
    assert re.findall(rb"SPV_\w+", spirv_of(kernel, device)) == [b"SPV_INTEL_subgroups"]
    checked_build(ocloc, "tgllp", device, kernel)


def test_f64_kernel_declares_f64_and_builds_only_where_the_device_has_it(ocloc, gpus):
    (kernel,) = kernels_of(MAX, FAMILIES["rows"], forward=True, dtype="f64")
    spirv = spirv_of(kernel, gpus["pvc"])
    assert (OP_CAPABILITY, CAPABILITY_FLOAT64) in instructions(spirv)
    assert xe.build(ocloc, "pvc", spirv).field("simd_size") == 16
    with pytest.raises(xe.BuildError, match=r"(?i)double"):
        xe.build(ocloc, "dg2", spirv)


def test_our_build_option_gives_arc_a_buffers_over_4_gb(ocloc, gpus):
    from primlet.engines.sycl.programs import build_options

    assert build_options(SimpleNamespace(is_gpu=True, backend=SimpleNamespace(name="level_zero"))) == xe.LARGE_BUFFERS
    (kernel,) = kernels_of(ARC_A, FAMILIES["rows"], **WITH_TWO_POST_OPS["forward"])
    spirv, marker = spirv_of(kernel, gpus["dg2"]), re.compile(rb"has_4gb_buffers:\s+true")
    assert marker.search(xe.build(ocloc, "dg2", spirv).binary)
    assert not marker.search(xe.build(ocloc, "dg2", spirv, options="").binary)
