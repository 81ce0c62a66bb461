"""Run the problems of a verbose log here, compare the times, and say what share of the log that is.

It runs softmax, eltwise, layer normalization, reduction, binary and reorder, and counts other primitives. The log may
be oneDNN's or primlet's, among any other output. The exit status is 1 if a line cannot be read or a problem cannot
run; the rest is still reported.

  ONEDNN_VERBOSE=1 ./program > log
  primlet replay log
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import primlet as pl
from primlet.cli import terminal
from primlet.cli.drivers.registry import REPLAYED
from primlet.cli.grammar import fields
from primlet.cli.reading.logs import CallTotals, Log, LoggedProblem, read_log
from primlet.cli.running.descriptors import accepting, engine_named, gpus
from primlet.cli.running.workload import Workload

_MOST_ERRORS_SHOWN = 10
_SWITCHES = "ONEDNN_VERBOSE=1 (DNNL_VERBOSE=1 before oneDNN 2.5) or PRIMLET_VERBOSE=1"


class _Result(NamedTuple):
    usage: CallTotals
    problem: str
    milliseconds: float | None = None
    """For all its calls. None if it cannot run."""
    runner: str = "-"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", metavar="LOG", help="a file, or - for standard input")
    add("--engine", help="cpu, gpu, sycl, cuda and so on; by default a GPU for the log's gpu lines")
    add("--max-ms-per-prb", type=fields.whole, default=100, metavar="MS", help="how long to repeat each problem (100)")


def run(arguments: argparse.Namespace) -> int:
    chosen = engine_named(arguments.engine) if arguments.engine else None
    log = read_log(arguments.log)
    for error in log.errors[:_MOST_ERRORS_SHOWN]:
        terminal.complain(error)
    if len(log.errors) > _MOST_ERRORS_SHOWN:
        terminal.complain(f"{len(log.errors) - _MOST_ERRORS_SHOWN} more lines cannot be read")
    if not log.problems and not log.other_calls:
        advice = " that can be read" if log.errors else f"; record it with {_SWITCHES}"
        raise pl.InvalidArgumentError(f"{arguments.log} holds no execution{advice}")
    if log.assumptions:
        assumed = "; ".join(sorted(log.assumptions))
        terminal.complain(f"this oneDNN logged only part of each problem, so the replay assumes {assumed}")
    if log.unknown_attributes:
        terminal.complain(
            f"the replay leaves out attributes that it does not know: {', '.join(sorted(log.unknown_attributes))}"
        )

    engines = {kind: chosen or _engine_like(kind) for kind in dict.fromkeys(each.device_kind for each in log.problems)}
    results = []
    with terminal.progress(len(log.problems), "problems") as advance:
        for problem, usage in sorted(log.problems.items(), key=lambda entry: -entry[1].milliseconds):
            results.append(_replayed(problem, usage, engines[problem.device_kind], arguments.max_ms_per_prb))
            advance()
    _report(log, results)
    return 1 if log.errors or any(each.milliseconds is None for each in results) else 0


def _engine_like(device_kind: str) -> pl.Engine:
    found = gpus() if device_kind == "gpu" else [pl.Engine("cpu")]
    if not found:
        terminal.complain("there is no GPU here, so the log's gpu lines run on the cpu engine")
    return found[0] if found else pl.Engine("cpu")


def _replayed(problem: LoggedProblem, usage: CallTotals, engine: pl.Engine, budget_ms: int) -> _Result:
    case = problem.case
    if problem.lacks:
        return _Result(usage, f"{case.described()} (not run: primlet has no {' and no '.join(problem.lacks)})")
    try:
        pd = next(accepting(case, engine))
        timing = Workload(case, pd).timed(budget_ms)
    except (pl.Error, MemoryError) as error:
        return _Result(usage, f"{case.described()} (not run: {' '.join(str(error).split())})")
    return _Result(usage, case.described(), usage.calls * timing.median, f"{engine.name} {pd.impl_name}")


def _report(log: Log, results: list[_Result]) -> None:
    ran = _total([each.usage for each in results if each.milliseconds is not None])
    not_run = _total([each.usage for each in results if each.milliseconds is None])
    others = CallTotals(log.other_calls.total(), log.other_milliseconds)
    rows = [(*_figures(each.usage, each.milliseconds), each.runner, each.problem) for each in results]
    if ran.calls:
        rows.append((*_figures(ran, sum(each.milliseconds or 0 for each in results)), "", "total of those that ran"))
    if rows:
        terminal.show_table(("calls", "logged ms", "our ms", "speed-up", "ran on", "problem"), rows, numeric=4)
    else:
        terminal.say(f"The log holds none of the primitives that are replayed: {', '.join(REPLAYED)}.")
    if not_run.calls:
        terminal.say(f"Not run, for the reasons above: {not_run.calls} calls, {not_run.milliseconds:.3f} ms logged")
    if others.calls:
        kinds = ", ".join(f"{kind} {count}" for kind, count in log.other_calls.most_common())
        terminal.say(f"Other primitives: {others.calls} calls, {others.milliseconds:.3f} ms logged ({kinds})")
    whole = _total([ran, not_run, others])
    calls, times = f"{ran.calls} of {whole.calls} calls", f"{ran.milliseconds:.3f} of {whole.milliseconds:.3f} ms"
    share = f", which is {ran.milliseconds / whole.milliseconds:.1%} of the logged time" if whole.milliseconds else ""
    terminal.say(f"Replayed: {calls}, {times}{share}")


def _total(parts: Sequence[CallTotals]) -> CallTotals:
    return CallTotals(sum(each.calls for each in parts), sum(each.milliseconds for each in parts))


def _figures(usage: CallTotals, ours: float | None) -> tuple[str, ...]:
    speed_up = f"{usage.milliseconds / ours:.2f}x" if ours and usage.milliseconds else "-"
    return str(usage.calls), f"{usage.milliseconds:.3f}", "-" if ours is None else f"{ours:.3f}", speed_up
