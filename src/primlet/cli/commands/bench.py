"""Compare softmax's speed here with a plain copy and with whichever peers are installed.

Every contender's output is checked first. The exit status is 1 if one is wrong or cannot run.

  primlet bench --plot bandwidth.png
  primlet bench --engine cuda --dtype bf16 --json figures.json
  primlet bench --load figures.json --plot bandwidth.svg
"""

import argparse
import importlib
import importlib.util
import os
import re
import tempfile
from pathlib import Path

import primlet as pl
from primlet.bench import clocks, host_clock
from primlet.bench.report import DTYPES, Report, cells, machine_of, summary, versions_of
from primlet.bench.softmax import rows
from primlet.bench.timing import OURS, WrongResultError
from primlet.cli import terminal
from primlet.cli.grammar.fields import quoted
from primlet.cli.reading.files import file_errors
from primlet.cli.running.descriptors import engine_named

_LENGTHS = [4**power for power in range(1, 10)]
_CPU_ELEMENTS, _GPU_ELEMENTS = 1 << 24, 1 << 26
"""Past most CPUs' caches, yet small enough for a laptop. On a GPU, calls also rotate over several sets of tensors."""
_ADVICE = "--without leaves a peer out, and --elements makes the tensors smaller"
_MOST_COPY_SPREAD = 1.5
"""A quiet virtual machine gives about 1.2."""
_PLOT_FORMATS = ("png", "svg")
_MOST_FILE_BYTES = 1 << 24


def configure(parser: argparse.ArgumentParser) -> None:
    add, peers = parser.add_argument_group("what is measured").add_argument, [*host_clock.PEERS, "cuDNN"]
    add("--engine", default="cpu", help="cpu (the default), gpu, sycl:gpu, cuda and so on")
    add("--dtype", choices=DTYPES, default="f32", help="f32 by default")
    add("--backward", action="store_true", help="time the gradient")
    add("--lengths", type=_counts, default=_LENGTHS, metavar="N,N", help="the row lengths (4,16,...,262144)")
    add("--elements", type=_count, metavar="N", help="the size of each tensor (2^24; on a GPU 2^26)")
    add("--rounds", type=_count, default=5, metavar="N", help="how many turns each contender takes (5)")
    add("--without", action="append", choices=peers, default=[], metavar="PEER", help="any of %(choices)s")
    add("--torch-compile", action="store_true", help="on a GPU, add torch.compile, which takes seconds a length")
    parser.set_defaults(untouched=vars(parser.parse_args([])))  # --load wants the options so far at their defaults
    add = parser.add_argument_group("files").add_argument
    add("--json", type=Path, metavar="FILE", help="save the figures")
    add("--plot", type=Path, action="append", default=[], metavar="FILE", help="save a .png or .svg plot; repeatable")
    add("--load", type=Path, metavar="FILE", help="take the figures that --json saved, and measure nothing")


def run(arguments: argparse.Namespace) -> int:
    _require_outputs(arguments.json, arguments.plot)
    report = _loaded(arguments) if arguments.load else _measured(arguments)
    if report is None:
        return 1
    if arguments.json:  # before printing, so that a closed pipe does not lose the figures
        _save(arguments.json, report.to_json().encode())
    for path in arguments.plot:
        from primlet.bench import plot

        _save(path, plot.rendered(report, _format_of(path)))
    headings, *lines = cells(report)
    terminal.say(f"{report.title}, in GB/s. {report.machine}")
    terminal.show_table(headings, lines, numeric=len(headings))
    terminal.say(summary(report.timings))
    terminal.say(report.credits)
    if report.copy_spread > _MOST_COPY_SPREAD:
        terminal.say(f"The copy's speed varied {report.copy_spread:.1f}-fold. Is something else using this machine?")
    return 0


def _measured(arguments: argparse.Namespace) -> Report | None:
    engine = engine_named(arguments.engine)
    elements = arguments.elements or (_GPU_ELEMENTS if engine.device.kind == "gpu" else _CPU_ELEMENTS)
    cases = rows(arguments.lengths, elements, arguments.dtype, backward=arguments.backward)
    if engine.device.engine == "cuda" and not _has_torch_for_cuda():
        raise pl.EngineError("bench on cuda needs a CUDA build of torch for its tensors and clock: pip install torch")
    without = [*arguments.without, *["torch.compile"] * (not arguments.torch_compile)]
    for case in cases:
        try:
            clocks.require_room(case, engine, without)
        except pl.EngineError as error:
            raise pl.EngineError(f"cannot time {case}: {error}; {_ADVICE}") from None
    timings = []
    with terminal.progress(len(cases), "row lengths") as advance:
        for case in cases:
            try:
                timings.append(clocks.measure(case, engine, arguments.rounds, 1.0, without))
            except Exception as error:  # a wrong result, or whatever a broken peer or a full device raises
                terminal.complain(f"cannot time {case}: {' '.join(str(error).split()) or repr(error)}")
                terminal.complain(_advice(engine, error))
                return None
            advance()
    direction = "backward" if arguments.backward else "forward"
    return Report(machine_of(engine), versions_of(timings), direction, arguments.dtype, timings)


def _advice(engine: pl.Engine, error: Exception) -> str:
    if isinstance(error, WrongResultError) and error.contender == OURS:
        tests = f"in primlet's source folder, 'pytest --engine {engine.name}' shows which kernels are wrong"
        return f"no figure is given for a wrong result. The fault is primlet's or the driver's; {tests}"
    return _ADVICE


def _has_torch_for_cuda() -> bool:
    return bool(importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available())


def _loaded(arguments: argparse.Namespace) -> Report:
    for name, default in arguments.untouched.items():
        if getattr(arguments, name) != default:
            raise pl.InvalidArgumentError(f"--load measures nothing, so leave out --{name.replace('_', '-')}")
    with file_errors("read", arguments.load), arguments.load.open("rb") as file:
        data = file.read(_MOST_FILE_BYTES)
    try:
        return Report.from_json(data)
    except ValueError as error:
        raise pl.InvalidArgumentError(f"{arguments.load} is not what 'primlet bench --json' saves: {error}") from None


def _require_outputs(json_path: Path | None, plot_paths: list[Path]) -> None:
    """Whatever would stop the files from being saved is found before the measuring."""
    for path in plot_paths:
        if _format_of(path) not in _PLOT_FORMATS:
            raise pl.InvalidArgumentError(f"the plot is {path} but its name must end in .png or .svg")
        if path == json_path:
            raise pl.InvalidArgumentError(f"--json and --plot both name {path}")
    for path in filter(None, [json_path, *plot_paths]):
        with file_errors("write", path):
            if path.exists():
                os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
            else:
                tempfile.TemporaryFile(dir=path.parent).close()
    if plot_paths:
        try:
            importlib.import_module("primlet.bench.plot")
        except ImportError as error:
            advice = "in primlet's source folder, run: pip install '.[plot]'. Or save --json to --load elsewhere"
            raise pl.InvalidArgumentError(f"--plot needs matplotlib ({error}); {advice}") from None


def _save(path: Path, data: bytes) -> None:
    with file_errors("write", path):
        path.write_bytes(data)


def _format_of(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _count(text: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,14}", text):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a whole number of 1 or more, with at most 15 digits")
    return int(text)


def _counts(text: str) -> list[int]:
    return sorted(set(map(_count, text.split(","))))
