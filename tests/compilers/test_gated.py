"""The gated kernels for an H100, on the halves of one tensor. No GPU is needed; maps.py has them for all GPUs."""

import re
from functools import partial

import pytest

import primlet as pl
from primlet.engines.cuda.compiler import compile_ptx
from tests.compilers.maps import map_kernels
from tests.support.devices import H100


@pytest.mark.parametrize(("alg", "dtype"), [("silu", "bf16"), ("gelu", "f32"), ("gelu_tanh", "bf16")])
def test_each_direction_is_one_kernel_with_wide_accesses_and_one_exponential(alg, dtype):
    dense, half = pl.MemoryDesc((4096, 11008), dtype), pl.MemoryDesc((4096, 11008), dtype, strides=(22016, 1))
    forward = partial(pl.GatedForward.pd, gate=half, up=half, dst=dense, alg=alg)
    backward = partial(pl.GatedBackward.pd, diff_gate=half, diff_dst=dense, gate=half, up=half, alg=alg, diff_up=half)
    for problem in (forward, backward):
        (kernel,) = map_kernels(problem, H100)
        ptx = compile_ptx(kernel, (9, 0))
        assert all(".v4." in access for access in re.findall(r"(?:ld|st)\.global\S*", ptx))
        assert ptx.count("ex2.") == kernel.constants.per_item * kernel.constants.width
