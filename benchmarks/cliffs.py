"""The largest steps in time per element between neighbouring row lengths, on one thread and within the caches."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable

import numpy as np

import primlet as pl

LENGTHS, ELEMENTS, SHOWN = range(2, 4097), 1 << 15, 6


def seconds_per_element(function: Callable[..., object], operands: list[np.ndarray], length: int) -> float:
    *inputs, out = (each[: ELEMENTS // length * length].reshape(-1, length) for each in operands)
    return min(timeit.repeat(functools.partial(function, *inputs, out=out), number=5, repeat=5)) / 5 / out.size


def main() -> None:
    pl.set_num_threads(1)
    for function, count in (pl.softmax, 2), (pl.softmax_backward, 3):
        operands = list(np.random.default_rng(0).standard_normal((count, ELEMENTS), np.float32))
        sweeps = [[seconds_per_element(function, operands, length) for length in LENGTHS] for _ in range(3)]
        times = np.min(sweeps, axis=0)
        steps = np.maximum(times[1:] / times[:-1], times[:-1] / times[1:])
        largest = (f"{LENGTHS[at]} to {LENGTHS[at + 1]}: {steps[at]:.2f}" for at in np.argsort(-steps)[:SHOWN])
        print(f"{function.__name__}: {', '.join(largest)}; {(steps > 1.25).sum()} steps are over 1.25")


if __name__ == "__main__":
    main()
