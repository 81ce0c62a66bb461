"""Timing one case, and its line of output."""

from collections.abc import Collection

import primlet as pl
from primlet.bench import clocks
from primlet.bench.benchmark import Benchmark
from primlet.bench.timing import OURS, Timing, WrongResultError


def measure(case: Benchmark, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    """A peer whose result is too far off stays out."""
    try:
        return clocks.measure(case, engine, rounds, pace, without)
    except WrongResultError as error:
        if error.contender == OURS:
            raise
        print(f"{error}, and is left out")
        return measure(case, engine, rounds, pace, [*without, error.contender])


def row(timing: Timing) -> str:
    bandwidths = ", ".join(f"{name} {timing.bandwidth(name):.4g}" for name in timing.seconds)
    return (
        f"{timing.case!s:46} {timing.impl_name:12} {1e6 * timing.seconds[OURS]:9.1f} us"
        f" {timing.share_of_copy:5.0%} of copy {timing.speed_up:5.2f}x best peer   GB/s: {bandwidths}"
    )
