"""Measure each eltwise function's worst f32 error against float64, over the whole range of bit patterns."""

from __future__ import annotations

import argparse
import functools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import primlet as pl
from tests.support.functions import EVERY_ELTWISE, WELL_CONDITIONED, ulp_errors

PATTERNS_PER_CALL, BINADE = 1 << 17, 1 << 23
FLOOR = 2.0**-120
"""Smaller results may be made from denormals, which have fewer bits."""

FUNCTIONS = [
    *((name, each.parameters) for name, each in EVERY_ELTWISE.items() if name not in ("pow", "powi", "swish")),
    ("soft_relu", (-1.7,)),
    *(("swish", (alpha,)) for alpha in (1, 1.702)),
    *(("pow", (1, beta)) for beta in (0.5, 3, 1 / 3, 2.7, -7.9)),
    *(("powi", (n,)) for n in (3, -2)),
]


class Worst(NamedTuple):
    """Errors in ulp."""

    well_conditioned: float
    above_floor: float
    anywhere: float


def runs_of_patterns(stride: int) -> list[range]:
    """Every so many bit patterns, then the first and last two of each binade, which include both infinities and NaN."""
    every = range(0, 1 << 32, stride)
    runs = [every[start : start + PATTERNS_PER_CALL] for start in range(0, len(every), PATTERNS_PER_CALL)]
    return [*runs, *(range(place, 1 << 32, BINADE) for place in (0, 1, BINADE - 2, BINADE - 1))]


def worst_errors(name: str, parameters: tuple[float, ...], x: Any, **options: Any) -> Worst:
    """`options` go to `pl.eltwise`."""
    function, given = EVERY_ELTWISE[name], [float(np.float32(each)) for each in (*parameters, 0, 0)[:2]]
    actual = pl.eltwise(x, name, **dict(zip(("alpha", "beta"), parameters)), **options)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        exact = function.value(wide, *given)
        errors = ulp_errors(actual, exact)
        counted = np.where(abs(exact) < FLOOR, 0, errors)
        inexact = counted > 0.01  # which spares most patterns the condition number
        conditioned = counted[inexact][function.condition(wide[inexact], *given) <= WELL_CONDITIONED]
    return Worst(*(float(each.max(initial=0)) for each in (conditioned, counted, errors)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--engine", default="cpu", help="such as cpu, sycl, sycl:gpu or cuda")
    parser.add_argument("--impl", help="keep the implementations whose names contain this")
    parser.add_argument("--stride", type=int, default=127, help="try every so many bit patterns; odd ones are best")
    parser.add_argument("--match", default="", help="keep the functions whose names match this regular expression")
    parser.add_argument("--jobs", type=int, default=1, help="how many threads work out the float64 results")
    arguments = parser.parse_args()
    if min(arguments.stride, arguments.jobs) < 1:
        parser.error("--stride and --jobs must be at least 1")
    try:
        engine = pl.Engine(arguments.engine)
    except pl.Error as error:
        parser.error(str(error))

    def measure(name: str, parameters: tuple[float, ...], run: range) -> Worst:
        x = np.arange(run.start, run.stop, run.step).astype(np.uint32).view(np.float32)
        return worst_errors(name, parameters, x, engine=engine, impl=arguments.impl)

    print(f"{engine.name} on {engine.device.name}, stride {arguments.stride}. Worst errors in ulp:\n")
    print("| function | alpha, beta | well conditioned | results from 2^-120 | anywhere |\n|---|---|---|---|---|")
    beyond = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name, parameters in sorted(each for each in FUNCTIONS if re.search(arguments.match, each[0])):
            results = pool.map(functools.partial(measure, name, parameters), runs_of_patterns(arguments.stride))
            worst = Worst(*np.max(list(results), axis=0))
            cells = [name, ", ".join(f"{each:.4g}" for each in parameters), *(f"{each:.1f}" for each in worst)]
            print(f"| {' | '.join(cells)} |", flush=True)
            beyond += [name] * int(worst.well_conditioned > WELL_CONDITIONED)
    if beyond:
        sys.exit(f"more than {WELL_CONDITIONED} ulp off where well conditioned: {', '.join(beyond)}")


if __name__ == "__main__":
    main()
