"""Running benchdnn's jobs, here or in several processes."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import primlet as pl
from primlet.cli.reading.jobs import Job
from primlet.cli.running.check import Outcome, State, check, host_bytes_for
from primlet.cli.running.descriptors import accepting
from primlet.cli.running.workload import Workload
from primlet.pd.dispatch import same_direction

_JOBS_PER_TASK = 4
"""Neighbours in a list often share a kernel, which one process should compile once."""


def outcomes_of(jobs: Sequence[Job], process_count: int) -> Generator[Outcome, None, None]:
    """In the order of `jobs`."""
    if process_count == 1:
        yield from map(outcome_of, jobs)
        return
    context = multiprocessing.get_context("spawn")  # a GPU runtime does not survive a fork
    pool = ProcessPoolExecutor(process_count, context, _follow_parent)
    try:
        remote = pool.map(outcome_of, [job for job in jobs if _runs(job)], chunksize=_JOBS_PER_TASK)
        for job in jobs:
            try:
                yield next(remote) if _runs(job) else outcome_of(job)
            except BrokenProcessPool:
                advice = f"find the case with --jobs=1 --range={job.index}:"
                raise pl.EngineError(f"a worker process died at or after case {job.index}; {advice}") from None
    finally:
        pool.shutdown(cancel_futures=True)


def outcome_of(job: Job) -> Outcome:
    if not _runs(job):
        return Outcome(State.SKIPPED, job.skip_reason) if job.skip_reason else Outcome(State.LISTED)
    started = time.perf_counter()
    try:
        outcome = _attempt(job)
    except pl.UnimplementedError as error:
        rejections = same_direction(error.rejections)
        outcome = Outcome(State.UNIMPLEMENTED, str(rejections[-1] if rejections else error))
    except pl.InvalidArgumentError as error:
        outcome = Outcome(State.INVALID_ARGUMENTS, str(error))
    except Exception as error:  # even a compiler's own fault fails one case, and the list goes on
        outcome = Outcome(State.FAILED, str(error) if isinstance(error, pl.Error) else repr(error))
    return outcome._replace(milliseconds=1000 * (time.perf_counter() - started))


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive one that is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _runs(job: Job) -> bool:
    return job.mode != "L" and not job.skip_reason


def _attempt(job: Job) -> Outcome:
    pd = next((each for each in accepting(job.case, pl.Engine(job.engine)) if job.wants(each.impl_name)), None)
    if pd is None:
        return Outcome(State.SKIPPED, "--impl and --skip-impl leave no implementation")
    workload = Workload(job.case, pd, host_bytes_for(job.case) if "C" in job.mode else 0)
    outcome = check(job.case, workload) if "C" in job.mode else Outcome(State.PASSED)
    notes = [f"implementation: {pd.impl_name}", *outcome.notes] if job.verbosity else [*outcome.notes]
    if "P" in job.mode and outcome.state is not State.FAILED:
        timing = workload.timed(job.timing_ms)
        notes.append(f"perf,{job.engine},{pd.impl_name},{job.command},{timing.fastest:g},{timing.median:g}")
    return outcome._replace(notes=notes)
