"""Packages that give second opinions. A test that needs one skips without it, except in CI."""

import importlib
import importlib.util
import os
import sys

import pytest


def absent(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must test against it", pytrace=False)
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def import_peer(name):
    parts = name.split(".")
    if not all(importlib.util.find_spec(".".join(parts[:count])) for count in range(1, len(parts) + 1)):
        absent(name)
    return importlib.import_module(name)


def require_compiler(name):
    """numba-dpex has no wheel after Python 3.11, so there not even CI can have it."""
    if name == "dpex" and importlib.util.find_spec("numba_dpex") is None:
        if sys.version_info >= (3, 12):
            pytest.skip("numba-dpex needs Python 3.11")
        absent("numba-dpex")


def slow_on_gpus(*values):
    """A case whose kernels take Intel's CPU runtime seconds to build."""
    return pytest.param(*values, marks=pytest.mark.full_on_gpus)
