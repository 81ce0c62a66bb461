"""Show which implementation takes a problem, and why each one before it declines.

It takes benchdnn's options, and compiles and runs nothing. The exit status is 1 if nothing takes a problem.

  primlet explain --softmax --engine=sycl --stag=axb --axis=2 8x64x56x56
"""

import argparse
from collections.abc import Iterator, Sequence

import primlet as pl
from primlet.cli import terminal
from primlet.cli.commands import benchdnn
from primlet.cli.reading.jobs import Job, read_jobs
from primlet.cli.running.descriptors import accepting
from primlet.pd.dispatch import same_direction

_CHOSEN = "chosen"

configure = benchdnn.configure


def run(arguments: argparse.Namespace) -> int:
    status = 0
    for place, job in enumerate(read_jobs(arguments.words).jobs):
        engine = pl.Engine(job.engine)
        if place:
            terminal.say()
        terminal.say(f"{job.command} on {engine.name} ({engine.device.name})")
        rows = list(_rows(job, engine))
        terminal.show_table(("implementation", "verdict", "why"), rows)
        if not any(verdict == _CHOSEN for _, verdict, _ in rows):
            status = 1
    return status


def _rows(job: Job, engine: pl.Engine) -> Iterator[tuple[str, str, str]]:
    shown_count, has_chosen = 0, False
    try:
        for pd in accepting(job.case, engine):
            yield from _declines(pd.rejections[shown_count:])
            shown_count = len(pd.rejections)
            if not job.wants(pd.impl_name):
                yield pd.impl_name, "accepts", "but --impl or --skip-impl passes over it"
            else:
                yield pd.impl_name, "accepts" if has_chosen else _CHOSEN, ""
                has_chosen = True
    except pl.UnimplementedError as error:
        yield from _declines(error.rejections)
        yield "", "unimplemented", "no implementation accepts" if error.rejections else str(error)
    except pl.InvalidArgumentError as error:
        yield "", "invalid", str(error)


def _declines(rejections: Sequence[pl.Rejection]) -> Iterator[tuple[str, str, str]]:
    return ((each.impl_name, "declines", f"{each.reason}: {each.detail}") for each in same_direction(rejections))
