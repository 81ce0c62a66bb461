"""On one CPU thread: each awkward layout beside a plain softmax of the same bytes, and f16 beside bf16."""

import functools
from dataclasses import replace

import primlet as pl
from benchmarks.cases import FUNCTIONS, SUITES
from benchmarks.operations.binary import Binary
from primlet.bench.benchmark import Benchmark
from primlet.bench.host_arrays import new_output, random_inputs
from primlet.bench.host_clock import HostContender, interleaved
from primlet.bench.softmax import rows
from primlet.bench.timing import OURS, check

ROUNDS, MATRIX = 15, (256, 1024)


def checked(case: Benchmark) -> HostContender:
    *inputs, output = operands = [*random_inputs(case), new_output(case)]
    run = functools.partial(case.ours(pl.Engine("cpu"), operands)[0], *operands)
    run()
    check(case, OURS, [case.sample(each) for each in inputs], case.sample(output))
    return HostContender(run)


def ratio(case: Benchmark, baseline: Benchmark) -> float:
    seconds = interleaved({OURS: checked(case), "baseline": checked(baseline)}, ROUNDS, pace=4)
    return seconds[OURS] / seconds["baseline"]


def main() -> None:
    pl.set_num_threads(1)
    for case in SUITES["cpu-corners"]:
        (plain,) = rows([1024], case.tensors[0].element_count)
        print(f"{case!s:68} {ratio(case, plain):5.2f} times a softmax of rows of 1024", flush=True)
    for case in *(replace(each, shape=MATRIX) for each in FUNCTIONS), Binary("max", MATRIX, MATRIX):
        half = replace(case, dtype="f16")
        print(f"{half!s:68} {ratio(half, replace(case, dtype='bf16')):5.2f} times bf16", flush=True)


if __name__ == "__main__":
    main()
