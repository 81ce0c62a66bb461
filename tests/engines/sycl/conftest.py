"""The SYCL packages come as fixtures, so that these files can be collected where they are absent."""

import importlib

import pytest

from primlet.engines.engine import runtime_of
from tests.support.foreign_work import ForeignWork, build_library
from tests.support.optional import import_peer


@pytest.fixture
def dpctl(engine):
    return importlib.import_module("dpctl")


@pytest.fixture
def dpnp(engine):
    return import_peer("dpnp")


@pytest.fixture
def queue(engine):
    return runtime_of(engine).queue


@pytest.fixture
def in_order(dpctl, queue):
    """Makes in-order queues in the engine's context."""
    return lambda: dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, property="in_order")


@pytest.fixture(scope="session")
def foreign_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("foreign"))


@pytest.fixture
def foreign(engine, dpctl, foreign_library):
    work = ForeignWork(foreign_library)
    yield work
    work.let_go()
    engine.wait()
