"""Time primlet beside a copy and whichever peers are installed, on random data, with every output checked."""

from __future__ import annotations

import argparse
import re
import sys

import primlet as pl
from benchmarks import overheads
from benchmarks.cases import SUITES
from benchmarks.running import measure, row
from primlet.bench import clocks
from primlet.bench.peers import onednn
from primlet.bench.report import machine_of, summary
from primlet.bench.timing import WrongResultError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=["rows"], help=f"calls, or any of: {', '.join(SUITES)}")
    parser.add_argument("--engine", default="cpu", help="such as cpu, sycl, sycl:gpu or cuda")
    parser.add_argument("--match", default="", help="keep the cases whose names match this regular expression")
    parser.add_argument("--rounds", type=int, default=7, help="how many turns each contender takes")
    parser.add_argument("--pace", type=float, default=1.0, help="shorten each turn by this factor")
    parser.add_argument("--every", type=int, default=1, help="keep only every so many of a suite's cases")
    parser.add_argument("--without", action="append", default=[], help="leave out this peer; repeatable")
    parser.add_argument("--torch-compile", action="store_true", help="add it on an Intel GPU; elsewhere it is a peer")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {"calls", *SUITES}:
        parser.error(f"there is no suite named {', '.join(unknown)}")
    try:
        engine = pl.Engine(arguments.engine)
    except pl.Error as error:
        parser.error(str(error))

    print(machine_of(engine))
    without, refused = arguments.without, 0
    if clocks.is_sycl_gpu(engine) and not arguments.torch_compile:  # it needs Triton for XPU and a C++ compiler
        without = [*without, "torch.compile"]
    for suite in arguments.suites:
        print(f"\n{suite}")
        if suite == "calls":
            for name, microseconds in overheads.BY_ENGINE[engine.device.engine](engine).items():
                print(f"{name:28} {microseconds:9.2f} us")
            if engine.device.engine != "sycl":
                print("\ncalls with options, on 8x64")
                print(*overheads.comparisons(engine, with_compile="torch.compile" not in without), sep="\n")
            continue
        timings = []
        for case in SUITES[suite][:: arguments.every]:
            if not re.search(arguments.match, str(case)):
                continue
            try:
                clocks.require_room(case, engine, without)
            except pl.EngineError as error:
                print(f"{case!s:46} not timed: {error}", flush=True)
                refused += 1
                continue
            timings.append(measure(case, engine, arguments.rounds, arguments.pace, without))
            print(row(timings[-1]), flush=True)
        print(summary(timings))
        if any("oneDNN" in timing.peers for timing in timings):
            print(f"oneDNN is version {onednn.version()}")
    if refused:
        sys.exit(f"{refused} cases were not timed")


if __name__ == "__main__":
    try:
        main()
    except (pl.Error, WrongResultError) as error:
        sys.exit(f"the benchmark stops: {error}")
