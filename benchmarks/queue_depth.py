"""What a SYCL launch costs the host behind unfinished ones, in the calling thread's CPU time."""

from __future__ import annotations

import argparse
import statistics
import time

import primlet as pl

DEPTHS = 0, 8, 32, 128, 512
ROUNDS, SAMPLES = 9, 3
_SHAPES = {"cpu": (4096, 1024), "gpu": (1 << 16, 1024)}
"""Each launch takes the device far longer than the host, so nearly all the earlier ones are unfinished."""


def microseconds(engine: pl.Engine) -> dict[int, float]:
    """The median for each number of earlier launches."""
    x, y = (pl.Memory(pl.MemoryDesc(_SHAPES[engine.device.kind], "f32"), engine) for _ in range(2))
    pl.softmax(x, out=y)
    samples: dict[int, list[int]] = {depth: [] for depth in DEPTHS}
    for _ in range(ROUNDS):
        engine.wait()
        times = []
        for _ in range(DEPTHS[-1] + SAMPLES):
            started = time.thread_time_ns()
            pl.softmax(x, out=y)
            times.append(time.thread_time_ns() - started)
        for depth in DEPTHS:
            samples[depth] += times[depth : depth + SAMPLES]
    return {depth: statistics.median(each) / 1e3 for depth, each in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queue_depth", description=__doc__)
    parser.add_argument("--engine", default="sycl", help="such as sycl:cpu or sycl:gpu")
    try:
        engine = pl.Engine(parser.parse_args().engine)
    except pl.Error as error:
        parser.error(str(error))

    print(f"{engine.name} on {engine.device.name}")
    times = microseconds(engine)
    for depth, each in times.items():
        print(f"behind {depth:3} launches {each:7.1f} us, {each / times[0]:5.2f} times")


if __name__ == "__main__":
    main()
