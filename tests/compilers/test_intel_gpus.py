"""Intel's own GPU compiler builds every kernel family. `OCLOC` names that program; nothing here runs on a GPU."""

import os
import re
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from tests.compilers.families import FAMILIES, GELU, kernels_of
from tests.compilers.maps import HEAVY, each_map, map_kernels
from tests.support.devices import ARC_A, ARC_B, MAX

pytestmark = pytest.mark.engines("sycl")

GPUS = {"dg2": ARC_A, "pvc": MAX, "bmg": ARC_B}
LEVEL_ZERO_GPU = SimpleNamespace(is_gpu=True, backend=SimpleNamespace(name="level_zero"))
OP_CAPABILITY, CAPABILITY_FLOAT64, ATOMIC_OPS = 17, 10, range(227, 243)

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
def ocloc(engine, tmp_path):
    program = os.environ.get("OCLOC")
    if not program:  # one found on the PATH may be too old to know bmg
        (pytest.fail if os.environ.get("CI") else pytest.skip)("OCLOC is not set; .ci/get-ocloc fetches it")

    def build(gpu, spirv, options):
        (tmp_path / "kernel.spv").write_bytes(spirv)
        command = [program, "compile", "-spirv_input", "-file", "kernel.spv", "-device", gpu, "-output_no_suffix"]
        finished = subprocess.run([*command, "-options", options], cwd=tmp_path, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return (tmp_path / "kernel.bin").read_bytes()

    return build


def instructions(spirv):
    """The opcode and first operand of each."""
    words, position = np.frombuffer(spirv, np.uint32).tolist(), 5
    while position < len(words):
        length, opcode = divmod(words[position], 1 << 16)
        yield opcode, words[position + 1] if length > 1 else None
        position += length


def field(binary, name):
    """A number from the text that the compiler leaves in a binary's .ze_info section, or 0."""
    return max(map(int, re.findall(rb"\b%b:\s+(\d+)" % name, binary)), default=0)


def assert_fits_registers(ocloc, kernels_for):
    from primlet.engines.sycl.programs import build_options, spirv_of

    for gpu, device in GPUS.items():
        for kernel in kernels_for(device):
            spirv = spirv_of(kernel, device)
            assert (OP_CAPABILITY, CAPABILITY_FLOAT64) not in instructions(spirv)
            assert not any(opcode in ATOMIC_OPS for opcode, _ in instructions(spirv))
            binary = ocloc(gpu, spirv, build_options(LEVEL_ZERO_GPU))
            assert field(binary, b"simd_size") == kernel.sub_group_size
            assert (gpu, field(binary, b"spill_size"), field(binary, b"private_size")) == (gpu, 0, 0)
            assert field(binary, b"grf_count") == 128
            assert field(binary, b"slm_size") <= 64 << 10


@pytest.mark.parametrize("options", WITH_TWO_POST_OPS.values(), ids=WITH_TWO_POST_OPS)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_no_spill_and_no_f64_with_two_post_ops(ocloc, family, options):
    assert_fits_registers(ocloc, partial(kernels_of, family=family, **options))


@pytest.mark.full
@pytest.mark.parametrize("options", MORE.values(), ids=MORE)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_no_spill_and_no_f64_for_other_types_and_chains(ocloc, family, options):
    assert_fits_registers(ocloc, partial(kernels_of, family=family, **options))


@each_map
def test_no_spill_and_no_f64_in_an_elementwise_kernel(ocloc, problem):
    assert_fits_registers(ocloc, partial(map_kernels, problem))


def test_f64_kernel_declares_f64_and_builds_only_where_the_device_has_it(ocloc):
    from primlet.engines.sycl.programs import spirv_of

    (kernel,) = kernels_of(MAX, FAMILIES["rows"], forward=True, dtype="f64")
    assert (OP_CAPABILITY, CAPABILITY_FLOAT64) in instructions(spirv_of(kernel, MAX))
    assert field(ocloc("pvc", spirv_of(kernel, MAX), ""), b"simd_size") == 16
    with pytest.raises(AssertionError, match=r"(?i)double"):
        ocloc("dg2", spirv_of(kernel, MAX), "")


def test_our_build_option_gives_arc_a_buffers_over_4_gb(ocloc):
    from primlet.engines.sycl.programs import build_options, spirv_of

    (kernel,) = kernels_of(ARC_A, FAMILIES["rows"], **WITH_TWO_POST_OPS["forward"])
    marker = re.compile(rb"has_4gb_buffers:\s+true")
    assert marker.search(ocloc("dg2", spirv_of(kernel, ARC_A), build_options(LEVEL_ZERO_GPU)))
    assert not marker.search(ocloc("dg2", spirv_of(kernel, ARC_A), ""))
