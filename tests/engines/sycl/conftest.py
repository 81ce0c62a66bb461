"""The SYCL packages come as fixtures, so that these files can be collected where they are absent."""

import importlib

import pytest

from primlet.engines.engine import runtime_of


@pytest.fixture
def dpctl(engine):
    return importlib.import_module("dpctl")


@pytest.fixture
def dpnp(engine):
    return importlib.import_module("dpnp")


@pytest.fixture
def queue(engine):
    return runtime_of(engine).queue
