"""Time seeded random problems beside a copy and the peers, to find the shapes on which primlet is slow."""

import argparse
import math
import random
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import primlet as pl
from benchmarks.cases import FUNCTIONS
from benchmarks.operations.binary import Binary
from benchmarks.operations.cross_entropy import CrossEntropy
from benchmarks.operations.gated import Gated
from benchmarks.operations.norms import Norm
from benchmarks.operations.reduction import Reduction
from benchmarks.operations.reorder import Reorder
from benchmarks.operations.rows import Rows
from benchmarks.running import measure, row
from primlet.bench import clocks
from primlet.bench.benchmark import Benchmark
from primlet.bench.report import machine_of
from primlet.bench.softmax import Softmax
from primlet.bench.timing import Timing, WrongResultError

ELEMENTS = {"cpu": (1 << 17, 1 << 23), "gpu": (1 << 25, 1 << 27)}
"""On a CPU from within the second cache to beyond the last, and on a GPU always beyond."""
LONGEST_ROW, SHOWN = 200_000, 10
TYPES = {"f32": 4, "bf16": 3, "f16": 2, "f64": 1}
FAMILIES = {"plain": 8, "layout": 4, "fused": 4, "loss": 1, "eltwise": 1, "binary": 1, "reorder": 1}
FAMILIES |= {"norm": 6, "reduction": 3, "gated": 1}
REDUCTIONS = ("sum", "mean", "max", "min", "mul", "norm_lp_sum")


def draw_case(draws: random.Random, device: pl.DeviceInfo) -> Benchmark:
    """A quarter are plain softmaxes and a fifth are norms, each as likely to go backward as forward."""
    (family,) = draws.choices(list(FAMILIES), list(FAMILIES.values()))
    (dtype,) = draws.choices(
        list(TYPES), [weight * (name != "f64" or device.has_f64) for name, weight in TYPES.items()]
    )
    elements, backward = _log_uniform(draws, *ELEMENTS[device.kind]) // (1 + (dtype == "f64")), draws.random() < 0.5
    rank = 2 if family == "loss" else draws.choice((2, 2, 3, 3, 4, 5))
    axis = rank - 1 if family == "loss" or draws.random() < 0.5 else draws.randrange(rank - 1)
    shape = _draw_shape(draws, rank, axis, elements)
    match family:
        case "plain":
            return Softmax(shape, axis if axis < rank - 1 else -1, dtype, backward)
        case "loss":
            return CrossEntropy((shape[0], shape[1]), "bf16" if dtype == "f16" else dtype)  # f16 would underflow
        case "eltwise":
            return replace(draws.choice(FUNCTIONS[:11]), shape=shape, dtype=dtype, backward=backward)
        case "binary":
            return Binary(draws.choice(("add", "mul", "max")), shape, tuple(draws.choice((1, n)) for n in shape), dtype)
        case "reorder":
            return Reorder(shape, dtype, draws.choice(("f32", "bf16")), to_channels_last=rank == 4)
        case "norm":
            function, has_residual = draws.choice(("layer_norm", "rms_norm")), draws.random() < 0.5
            return Norm(function, shape, dtype, backward, has_residual, axis if axis < rank - 1 else -1)
        case "reduction":
            axes = (0, rank - 1) if rank > 2 and draws.random() < 0.25 else (axis,)
            return Reduction(draws.choice(REDUCTIONS), shape, axes, dtype)
        case "gated":
            return Gated(draws.choice(("silu", "gelu", "gelu_tanh")), shape, dtype, backward)
    function = draws.choice(("softmax", "log_softmax", "logsumexp"))
    case = Rows(function, shape, (axis,), dtype, backward and function != "logsumexp" and family == "layout")
    if family == "fused":
        return replace(case, option=draws.choice(("bias", "softcap", *("mask", "dropout") * (function == "softmax"))))
    layouts = [
        replace(case, order=tuple(draws.sample(range(rank), rank))),
        replace(case, order=tuple(range(rank))[::-1]),
    ]
    layouts += [replace(case, axes=(0, rank - 1))] * 2 * (rank > 2)
    if device.engine != "sycl":  # its operands are `Memory`, which cannot be sliced
        layouts += [replace(case, gap=draws.choice((1, 3, 8))), replace(case, step=2)]
    return draws.choice(layouts)


def _draw_shape(draws: random.Random, rank: int, axis: int, elements: int) -> tuple[int, ...]:
    """Half of the extents are round, as in most models. One dimension takes what the others leave."""

    def extent(most: int) -> int:
        count = _log_uniform(draws, 2, max(2, most))
        return count - count % 8 if count > 8 and draws.random() < 0.5 else count

    shape = [1] * rank
    shape[axis] = extent(min(LONGEST_ROW, elements // 2 ** (rank - 1)))
    last, *others = draws.sample([dim for dim in range(rank) if dim != axis], rank - 1)
    for left, dim in enumerate(others):
        shape[dim] = extent(elements // math.prod(shape) // 2 ** (len(others) - left))
    shape[last] = max(1, elements // math.prod(shape))
    return tuple(shape)


def _log_uniform(draws: random.Random, least: int, most: int) -> int:
    return int(math.exp(draws.uniform(math.log(least), math.log(most + 1))))


def summary(timings: Sequence[Timing]) -> list[str]:
    directions = {"all": timings}
    for name, backward in ("softmax forward", False), ("softmax backward", True):
        directions[name] = [each for each in timings if type(each.case) is Softmax and each.case.backward == backward]
    for name, backward in ("norms forward", False), ("norms backward", True):
        directions[name] = [each for each in timings if type(each.case) is Norm and each.case.backward == backward]
    directions["reductions"] = [each for each in timings if type(each.case) is Reduction]
    lines = [f"{'':24}{'of a copy':>26}{'against the best peer':>30}", f"{'':24}" + "    median  10th pct   worst" * 2]
    for name, own in directions.items():
        shares, leads = [each.share_of_copy for each in own], [each.speed_up for each in own if each.peers]
        cells = (
            f"{np.percentile(values, percent):10{form}}" if values else f"{'-':>10}"
            for values, form in ((shares, ".0%"), (leads, ".2f"))
            for percent in (50, 10, 0)
        )
        lines.append(f"{f'{name} ({len(own)})':22}{''.join(cells)}")
    lines += ["", "the worst against a copy", *map(row, sorted(timings, key=lambda each: each.share_of_copy)[:SHOWN])]
    contested = sorted((each for each in timings if each.peers), key=lambda each: each.speed_up)
    return [*lines, "", "the worst against the best peer", *map(row, contested[:SHOWN])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--engine", default="cpu", help="such as cpu, sycl, sycl:gpu or cuda")
    parser.add_argument("--seed", type=int, default=0, help="another one gives other problems")
    parser.add_argument("--count", type=int, default=120, help="how many problems to draw")
    parser.add_argument("--match", default="", help="keep the cases whose names match this regular expression")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each contender takes")
    parser.add_argument("--pace", type=float, default=3.0, help="shorten each turn by this factor")
    parser.add_argument("--without", action="append", default=[], help="leave out this peer; repeatable")
    parser.add_argument("--torch-compile", action="store_true", help="add it as a peer; each case then takes seconds")
    arguments = parser.parse_args()
    engine, draws, timings = pl.Engine(arguments.engine), random.Random(arguments.seed), []
    without = arguments.without + ["torch.compile"] * (not arguments.torch_compile)
    print(machine_of(engine))
    for case in [draw_case(draws, engine.device) for _ in range(arguments.count)]:
        if not re.search(arguments.match, str(case)):
            continue
        clocks.require_room(case, engine, without)
        timings.append(measure(case, engine, arguments.rounds, arguments.pace, without))
        print(row(timings[-1]), flush=True)
    print("", *summary(timings), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (pl.Error, WrongResultError) as error:
        sys.exit(f"the survey stops: {error}")
