"""How time and memory grow: over a million calls, and with a tensor ten times as large. It needs Linux."""

from __future__ import annotations

import argparse
import random
import re
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import primlet as pl

_LENGTHS = (3, 7, 10, 20, 35, 64, 77, 100, 128, 197)
_MOST_ROWS, _PASSES, _CALLS_IN_A_ROW = 1000, 4, 25

_GROWN = {
    "more rows": ((16384, 1000), (163840, 1000), 1),
    "longer rows": ((128, 128_000), (128, 1_280_000), 1),
    "one longer row": ((1, 16_000_000), (1, 160_000_000), 1),
    "more columns": ((1000, 16384), (1000, 163840), 0),
    "longer columns": ((16384, 1000), (163840, 1000), 0),
}
"""The smaller of each pair is 64 MB, which is more than most processors' last cache holds."""


class Pass(NamedTuple):
    calls: int
    seconds: float
    resident_bytes: int


def many_calls(engine: pl.Engine) -> Iterator[Pass]:
    """Each pass goes through all shapes in a new order. They are ten times as many as the primitive cache holds."""
    shapes = [(rows, length) for rows in range(1, _MOST_ROWS + 1) for length in _LENGTHS]
    zeros = _zeros((_MOST_ROWS * max(_LENGTHS),), engine)
    for number in range(1, _PASSES + 1):
        random.Random(number).shuffle(shapes)
        started = time.perf_counter()
        for shape in shapes:
            x = pl.Memory(pl.MemoryDesc(shape, "f32"), engine, buffer=zeros)
            y = pl.softmax(x)
            for _ in range(_CALLS_IN_A_ROW - 1):
                pl.softmax(x, out=y)
            _require_uniform(y, 1)
        yield Pass(number * len(shapes) * _CALLS_IN_A_ROW, time.perf_counter() - started, _status_bytes("VmRSS"))


def one_call(engine: pl.Engine, shape: tuple[int, ...], axis: int) -> tuple[float, int]:
    """The best time in seconds, and the peak of the host's memory beyond the operands."""
    x, y = _zeros(shape, engine), _zeros(shape, engine)
    softmax, seconds = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, x.desc, y.desc, axis)), []
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    for _ in range(5):
        started = time.perf_counter()
        softmax(x, y)
        engine.wait()
        seconds.append(time.perf_counter() - started)
    extra_bytes = _status_bytes("VmHWM") - before
    _require_uniform(y, axis)
    return min(seconds), max(extra_bytes, 0)


def copy_seconds(count: int) -> float:
    x, y = np.ones((2, count), np.float32)
    return min(timeit.repeat(lambda: np.copyto(y, x), number=1, repeat=5))


def _zeros(shape: tuple[int, ...], engine: pl.Engine) -> pl.Memory:
    memory = pl.Memory(pl.MemoryDesc(shape, "f32"), engine)
    memory.copy_from(np.broadcast_to(np.float32(0), shape))
    return memory


def _require_uniform(result: pl.Memory, axis: int) -> None:
    values = result.numpy()
    if not all(abs(float(each) * values.shape[axis] - 1) < 1e-5 for each in (values.min(), values.max())):
        raise SystemExit(f"wrong result for {result.desc}")


def _status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) << 10


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("what", choices=["calls", "size"])
    parser.add_argument("--engine", default="cpu", help="such as cpu, sycl, sycl:gpu or cuda")
    arguments = parser.parse_args()
    try:
        engine = pl.Engine(arguments.engine)
    except pl.Error as error:
        parser.error(str(error))

    print(f"{engine.name} on {engine.device.name}")
    if arguments.what == "calls":
        for calls, seconds, resident_bytes in many_calls(engine):
            print(f"{calls:9} calls {seconds:7.1f} s {resident_bytes / 2**20:8.1f} MB resident", flush=True)
        return
    print(f"{'a NumPy copy':15} {copy_seconds(160_000_000) / copy_seconds(16_000_000):4.1f} times")
    for name, (*shapes, axis) in _GROWN.items():
        (small, small_bytes), (large, large_bytes) = (one_call(engine, shape, axis) for shape in shapes)
        print(
            f"{name:15} {1e3 * small:7.1f} ms to {1e3 * large:7.1f} ms, {large / small:4.1f} times;"
            f" extra memory {small_bytes / 2**20:.1f} MB to {large_bytes / 2**20:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
