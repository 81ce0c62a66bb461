"""What the cpu engine costs a process once: the import, and the first call of each size class."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile

import primlet

_SCRIPT = """
import time
import numpy as np

def timed(action):
    started = time.perf_counter()
    action()
    print(1e6 * (time.perf_counter() - started))

timed(lambda: __import__("primlet"))
import primlet as pl
for shape, axis in [((64, length), 1) for length in (1000, 2, 7, 20, 61, 91, 128, 197, 256, 32000)] + [((150, 512), 0)]:
    x = np.zeros(shape, np.float32)
    timed(lambda: pl.softmax(x, axis))
"""


def microseconds() -> dict[str, float]:
    compileall.compile_dir(os.path.dirname(primlet.__file__), quiet=2)  # as an install does
    with tempfile.TemporaryDirectory() as folder:
        cold, *warm = (_run(folder) for _ in range(4))
    return {
        "import, after NumPy's": statistics.median(run[0] for run in warm),
        "first call of all": cold[1],
        "  from the disk cache": statistics.median(run[1] for run in warm),
        "new size class, median": statistics.median(cold[2:]),
        "  longest": max(cold[2:]),
        "  from the disk cache ": statistics.median(warm[-1][2:]),
    }


def _run(cache_folder: str) -> list[float]:
    environment = os.environ | {"PRIMLET_CACHE_DIR": cache_folder}
    return list(map(float, subprocess.check_output([sys.executable, "-c", _SCRIPT], env=environment).split()))
