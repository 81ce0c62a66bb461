"""The executions in a verbose log, oneDNN's or ours."""

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from primlet.cli.drivers.base import ReplayCase
from primlet.cli.drivers.registry import REPLAYED
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line
from primlet.cli.reading import older_logs
from primlet.cli.reading.files import numbered_lines, require_text
from primlet.core.errors import InvalidArgumentError
from primlet.verbose.formats import Info

# Anything may precede it, such as a logger's prefix. Before oneDNN 3.3 the lines had no "primitive" field.
_EXECUTION = re.compile(r"(?:mkldnn|dnnl|onednn|primlet)_verbose,(?:v0,|(v1,))?(?:[0-9.]+,)?(?:primitive,)?exec,")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")  # in logs saved from a terminal or a CI service


class LoggedProblem(NamedTuple):
    """A distinct problem."""

    device_kind: str
    case: ReplayCase
    lacks: tuple[str, ...] = ()
    """What the line asks for that primlet cannot describe, so that `case` is only a part of it."""


@dataclass
class CallTotals:
    calls: int = 0
    milliseconds: float = 0.0


@dataclass
class Log:
    problems: dict[LoggedProblem, CallTotals] = field(default_factory=dict)
    other_calls: Counter[str] = field(default_factory=Counter)
    """By the kind of primitive."""
    other_milliseconds: float = 0.0
    errors: list[str] = field(default_factory=list)
    """For each execution or line that could not be read, its place and the cause."""
    assumptions: set[str] = field(default_factory=set)
    """What stands in for the parts of problems that oneDNN's first versions did not log."""
    unknown_attributes: set[str] = field(default_factory=set)

    def add(self, text: str, *, is_v1: bool) -> None:
        """Count one execution. `text` is what follows "exec,"."""
        info, milliseconds = _split(text, is_v1=is_v1)
        problem, assumptions, unknown_attributes = _problem_of(info, is_v1=is_v1)
        if problem is None:
            self.other_calls[info.primitive] += 1
            self.other_milliseconds += milliseconds
            return
        usage = self.problems.setdefault(problem, CallTotals())
        usage.calls += 1
        usage.milliseconds += milliseconds
        self.assumptions.update(assumptions)
        self.unknown_attributes.update(unknown_attributes)


def read_log(path: str) -> Log:
    log = Log()
    for place, line in numbered_lines(path):
        try:
            require_text(line)
            _require_one_encoding(line)
        except InvalidArgumentError as error:
            log.errors.append(f"{place}: {error}")
            continue
        _, *pieces = _EXECUTION.split(_COLOUR.sub("", line))
        for version, text in zip(pieces[::2], pieces[1::2]):
            try:
                log.add(text, is_v1=bool(version))
            except InvalidArgumentError as error:
                log.errors.append(f"{place}: {error}")
    return log


def _require_one_encoding(line: str) -> None:
    """UTF-8 that was appended to UTF-16 reads as one long line of Chinese characters, which holds no NUL."""
    if not line.isascii() and any(b"_verbose," in line.encode(name) for name in ("utf-16-le", "utf-16-be")):
        raise InvalidArgumentError("the file begins as UTF-16 and goes on here as UTF-8; save all of it as UTF-8")


@functools.lru_cache(4096)  # a log repeats a few problems many times
def _problem_of(info: Info, *, is_v1: bool) -> tuple[LoggedProblem | None, list[str], list[str]]:
    """With its assumptions and unknown attributes. None for a primitive that is only counted."""
    assumptions: list[str] = []
    info = info if is_v1 else older_logs.upgraded(info, assumptions)
    if info.primitive not in REPLAYED:
        return None, [], []
    line = Line(info)
    case = REPLAYED[info.primitive].from_line(line)
    problem = LoggedProblem("gpu" if "gpu" in info.engine else "cpu", case, tuple(dict.fromkeys(line.lacks)))
    return problem, assumptions, line.unknown_attributes


def _split(text: str, *, is_v1: bool) -> tuple[Info, float]:
    values, count = text.strip().split(","), len(Info._fields)
    if not is_v1:
        values = older_logs.with_every_field(values)
    if len(values) == count and text.endswith("\n"):  # with no line ending, its shape may be cut short
        values.append("0")
    found, wanted = len(values), count + 1
    if found < wanted or not values[-1]:
        raise InvalidArgumentError(f"the line stops in field {found} of the {wanted} after 'exec'; is it cut off?")
    info = Info(*values[:count])
    if found > wanted and info.primitive in (*REPLAYED, *older_logs.SOFTMAX_KINDS):
        raise InvalidArgumentError(
            f"the line has {found} fields after 'exec' but must have {wanted}; has other output run into it?"
        )
    milliseconds = fields.number(values[-1])
    if not 0 <= milliseconds < math.inf:
        raise fields.refusal(values[-1], "a time in milliseconds")
    return info, milliseconds
