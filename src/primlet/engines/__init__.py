"""Devices: each engine compiles plans, moves bytes and launches. None of them knows what a kernel computes."""

import importlib

try:
    importlib.import_module("primlet.engines._launcher")
except ImportError as error:
    if "libgomp" in str(error):  # wheels leave it out, so that a process has one OpenMP runtime
        error.add_note("primlet needs the system's OpenMP runtime: apt install libgomp1, or dnf install libgomp")
    elif isinstance(error, ModuleNotFoundError):
        error.add_note("primlet's C launcher is not built here; in primlet's source folder, run: pip install -e .")
    raise
