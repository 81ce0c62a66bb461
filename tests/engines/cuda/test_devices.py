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
