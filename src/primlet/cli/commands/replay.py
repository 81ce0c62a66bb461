"""Run the softmax and eltwise problems of a verbose log here, and compare the times.

The log may be oneDNN's or primlet's, among any other output. The exit status is 1 if a line cannot be read or a
problem cannot run; the rest is still reported.

  ONEDNN_VERBOSE=1 ./program > log
  primlet replay log
"""

import argparse
from typing import NamedTuple

import primlet as pl
from primlet.cli import terminal
from primlet.cli.case import Case
from primlet.cli.reading import fields
from primlet.cli.reading.logs import CallTotals, Log, read_log
from primlet.cli.running.descriptors import accepting, engine_named, gpus
from primlet.cli.running.workload import Workload
from primlet.verbose.formats import format_dims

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

    engines = {kind: chosen or _engine_like(kind) for kind in dict.fromkeys(kind for kind, _ in log.problems)}
    results = []
    with terminal.progress(len(log.problems), "problems") as advance:
        for (kind, case), usage in sorted(log.problems.items(), key=lambda entry: -entry[1].milliseconds):
            results.append(_replayed(case, usage, engines[kind], arguments.max_ms_per_prb))
            advance()
    _report(log, results)
    return 1 if log.errors or any(each.milliseconds is None for each in results) else 0


def _engine_like(device_kind: str) -> pl.Engine:
    found = gpus() if device_kind == "gpu" else [pl.Engine("cpu")]
    if not found:
        terminal.complain("there is no GPU here, so the log's gpu lines run on the cpu engine")
    return found[0] if found else pl.Engine("cpu")


def _replayed(case: Case, usage: CallTotals, engine: pl.Engine, budget_ms: int) -> _Result:
    try:
        pd = next(accepting(case, engine))
        timing = Workload(case, pd).timed(budget_ms)
    except (pl.Error, MemoryError) as error:
        return _Result(usage, f"{_described(case)} (not run: {' '.join(str(error).split())})")
    return _Result(usage, _described(case), usage.calls * timing.median, f"{engine.name} {pd.impl_name}")


def _report(log: Log, results: list[_Result]) -> None:
    ran = [(each.usage, each.milliseconds) for each in results if each.milliseconds is not None]
    rows = [(*_figures(each.usage, each.milliseconds), each.runner, each.problem) for each in results]
    if ran:
        total = CallTotals(sum(usage.calls for usage, _ in ran), sum(usage.milliseconds for usage, _ in ran))
        rows.append((*_figures(total, sum(milliseconds for _, milliseconds in ran)), "", "total of those that ran"))
    if rows:
        terminal.show_table(("calls", "logged ms", "our ms", "speed-up", "ran on", "problem"), rows, numeric=4)
    else:
        terminal.say("The log holds no softmax or eltwise call.")
    if others := log.other_calls:
        kinds = ", ".join(f"{kind} {count}" for kind, count in others.most_common())
        terminal.say(f"Other primitives: {others.total()} calls, {log.other_milliseconds:.3f} ms logged ({kinds})")


def _figures(usage: CallTotals, ours: float | None) -> tuple[str, ...]:
    speed_up = f"{usage.milliseconds / ours:.2f}x" if ours and usage.milliseconds else "-"
    return str(usage.calls), f"{usage.milliseconds:.3f}", "-" if ours is None else f"{ours:.3f}", speed_up


def _described(case: Case) -> str:
    parameters = {"axis": "+".join(map(str, case.axes)), "alpha": f"{case.alpha:g}", "beta": f"{case.beta:g}"}
    steps = [
        *(step.name for step in case.pre_ops),
        *(f"{scale.argument}_scale" for scale in case.scales),
        *["dropout"] * bool(case.dropout),
        *(step.name for step in case.post_ops),
        *["batch_invariant"] * case.batch_invariant,
    ]
    tensors = (f"{each.dtype}:{format_dims(each.strides) or each.tag}" for each in (case.inputs[0], case.output))
    words = [
        case.alg,
        case.prop_kind.removeprefix("forward_").removesuffix("_data"),
        format_dims(case.dims),
        ">".join(dict.fromkeys(tensors)),
        *(f"{name}:{value}" for name, value in parameters.items() if value and (name == "axis" or value != "0")),
        *(f"+{name}" for name in steps),
    ]
    return " ".join(words)
