"""Every instruction set compiles, on any machine."""

import pytest

import primlet as pl
from primlet.engines.cpu.compiler import compile_object
from primlet.engines.cpu.isa import LEVELS
from primlet.engines.cpu.runtime import CpuRuntime
from tests.support.runner import descriptor, plan_of

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
CHAIN = pl.Attr(scales=("dst",), post_ops=[pl.EltwiseOp("gelu_tanh"), pl.EltwiseOp("round"), pl.SumOp()])
PROBLEMS = {
    "dense rows": ((64, 3), "f32", "ab", 1, 1, None),
    "short rows": ((64, 21), "bf16", "ab", 1, 1, None),
    "few lanes": ((1, 2), "bf16", "ab", 1, 1, None),
    "long rows": ((4, 50000), "f16", "ab", 1, 1, None),
    "columns, backward": ((100, 100), "f64", "ab", 0, 2, None),
    "blocked, with post-ops": ((4, 19), "f8_e4m3", "aB16b", 1, 1, CHAIN),
}


@pytest.mark.parametrize("isa", LEVELS, ids=lambda isa: isa.name)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_kernel_compiles_to_an_object_that_calls_no_library(isa, problem):
    dims, dtype, tag, axis, input_count, attr = PROBLEMS[problem]
    desc = pl.MemoryDesc(dims, dtype, tag)
    pd = descriptor(pl.Engine(CpuRuntime(isa)), "jit", [desc] * input_count, desc, axis, attr=attr)
    code = compile_object(plan_of(pd).launches[0].kernel, isa)
    if code.startswith(b"\x7fELF"):
        assert int.from_bytes(code[18:20], "little") == ELF_MACHINES[isa.architecture]
    assert not any(name in code for name in (b"rint", b"fmaf", b"__trunc", b"__extend", b"__gnu_"))
