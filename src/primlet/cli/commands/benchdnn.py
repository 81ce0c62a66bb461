"""Check or time cases, with the options and lists of oneDNN's benchdnn.

The exit status is 1 if any case fails, is unimplemented or has invalid arguments.

  primlet benchdnn --softmax --sdt=f32,bf16 --axis=0,1 96x1000
  primlet benchdnn --reduction --alg=max,mean 96x1000:96x1
  primlet benchdnn --lnorm --engine=gpu --batch=inputs/lnorm/test_lnorm_ci
"""

import argparse
from collections import Counter
from contextlib import closing

import primlet as pl
from primlet.cli import terminal
from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.reading.jobs import read_jobs
from primlet.cli.reading.options import help_text
from primlet.cli.runner import outcomes_of
from primlet.cli.running.check import State

_FAILURES = (State.UNIMPLEMENTED, State.INVALID_ARGUMENTS, State.FAILED)


def configure(parser: argparse.ArgumentParser) -> None:
    drivers = ",".join(f"--{name}" for name in DRIVERS)
    parser.usage = f"%(prog)s {{{drivers}}} [OPTION | PROBLEM]..."
    parser.epilog = help_text()
    parser.set_defaults(words=[])


def run(arguments: argparse.Namespace) -> int:
    jobs, process_count = read_jobs(arguments.words)
    if any("P" in job.mode for job in jobs):
        if process_count > 1:
            raise pl.InvalidArgumentError(f"--jobs={process_count} would disturb the times of --mode=P; leave it out")
        terminal.say("Output template: perf,engine,implementation,command,min_ms,median_ms")
    counts = Counter[State]()
    with closing(outcomes_of(jobs, process_count)) as outcomes, terminal.progress(len(jobs), "cases") as advance:
        for job, outcome in zip(jobs, outcomes):
            counts[outcome.state] += 1
            verdict = f"{outcome.state.name} ({outcome.reason})" if outcome.reason else outcome.state.name
            terminal.say(f"{job.index}:{verdict} ({outcome.milliseconds:.0f} ms) __REPRO: {job.command}")
            for note in outcome.notes:
                terminal.say(note)
            advance()
    counts[State.FAILED] = sum(counts[state] for state in _FAILURES)
    terminal.say(" ".join([f"tests:{len(jobs)}", *(f"{state}:{counts[state]}" for state in State)]))
    return 1 if counts[State.FAILED] else 0
