"""The `gpu` fixture: a GPU engine as it is, or the SYCL CPU device with the plans of one of Intel's GPUs."""

import functools

import pytest

from tests.support.devices import ARC_A, ARC_B, MAX, configured_as

_configured_as = functools.cache(configured_as)


@pytest.fixture(params=[None, ARC_A, ARC_B, MAX], ids=lambda device: device.name if device else "own plans")
def gpu(request, engine):
    if request.param is None and engine.device.kind == "gpu":
        return engine
    if request.param and (engine.device.engine, engine.device.kind) == ("sycl", "cpu"):
        return _configured_as(engine, request.param)
    pytest.skip("this pair of engine and plans does not exist")


@pytest.fixture
def tuned(engine):
    """Any engine with wide accesses: the SYCL CPU device takes the plans of an Arc B."""
    is_stand_in = (engine.device.engine, engine.device.kind) == ("sycl", "cpu")
    return _configured_as(engine, ARC_B) if is_stand_in else engine
