"""Packages that give second opinions. A test that needs one skips without it, except in CI."""

import importlib
import importlib.util
import os

import pytest


def absent(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must test against it", pytrace=False)
    pytest.skip(f"{what} is not installed")


def import_peer(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        absent(name)
    return importlib.import_module(name)
