"""Finding NVIDIA GPUs."""

import pytest

import primlet as pl
from tests.support import oracle
from tests.support.processes import run_script
from tests.support.samples import noise

pytestmark = pytest.mark.engines("cuda")


def nvidia_engines():
    return [each for each in pl.list_engines() if each.device.engine == "cuda"]


def test_every_gpu_runs_under_its_own_index(engine):
    x = noise((37, 77))
    for index, listed in enumerate(nvidia_engines()):
        assert listed == pl.Engine(f"cuda:{index}")
        oracle.assert_softmax(pl.softmax(x, engine=f"cuda:{index}"), x)
    assert pl.Engine("cuda") == pl.Engine("cuda:0")


def test_an_index_past_the_last_gpu_is_an_engine_error(engine):
    with pytest.raises(pl.EngineError, match=f"has {len(nvidia_engines())} NVIDIA GPU"):
        pl.Engine(f"cuda:{len(nvidia_engines())}")


def test_importing_and_listing_engines_creates_no_context(engine):
    program = """
import sys, primlet
assert "cuda.bindings" not in sys.modules
primlet.list_engines()
from cuda.bindings import driver
print(driver.cuDevicePrimaryCtxGetState(0)[2])
"""
    assert run_script(program).strip() == "0"


def test_a_kernel_that_does_not_compile_is_an_engine_error_with_the_drivers_log(engine, monkeypatch):
    from primlet.engines.cuda import context

    ptx_of, x = context.ptx_of, noise((3, 77))
    options = {"post_ops": [pl.EltwiseOp("abs")] * 4, "engine": engine}  # no other test has loaded this kernel
    with monkeypatch.context() as patch:
        patch.setattr(context, "ptx_of", lambda *arguments: ptx_of(*arguments).replace(b"ret;", b"retire;"))
        with pytest.raises(pl.EngineError, match=r"(?s)did not compile.*INVALID_PTX.*retire"):
            pl.softmax(x, **options)
    oracle.assert_softmax(pl.softmax(x, **options), x)
