"""Tests for `.ci/check-intel-driver`. The driver takes every command and runs none, so no test here reads a value."""

import os
from pathlib import Path

import pytest

import primlet as pl
from tests.support.optional import import_peer

FAMILY = os.environ.get("INTEL_FAMILY")
collect_ignore_glob = [] if FAMILY else ["*"]


@pytest.fixture(autouse=True)
def family():
    return FAMILY or pytest.skip("this runs under .ci/check-intel-driver")


@pytest.fixture
def download(family):
    return Path(os.environ["INTEL_DRIVER"])


@pytest.fixture
def dpctl():
    return import_peer("dpctl")


@pytest.fixture
def submitted(monkeypatch):
    """Each kernel that the driver has accepted a launch of, as its builder's name."""
    from primlet.engines.sycl.launcher import _Kernel

    names, create, submit = [], _Kernel.__init__, _Kernel.submit

    def create_named(kernel, queue, device, plan, launch):
        create(kernel, queue, device, plan, launch)
        kernel.name = launch.kernel.builder.__name__

    def submit_watched(kernel, *arguments):
        events = submit(kernel, *arguments)
        names.extend(kernel.name for _ in events)
        return events

    monkeypatch.setattr(_Kernel, "__init__", create_named)
    monkeypatch.setattr(_Kernel, "submit", submit_watched)
    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(0)  # which drops the launches that have no name
    pl.set_primitive_cache_capacity(capacity)
    return names
