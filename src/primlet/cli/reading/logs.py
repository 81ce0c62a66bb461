"""The executions in a verbose log, oneDNN's or ours."""

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from primlet.cli.case import BINARY_ALGS, Case, Dropout, Scale, Step, Tensor
from primlet.cli.reading import fields, older_logs
from primlet.cli.reading.batch import DRIVERS
from primlet.cli.reading.files import numbered_lines, require_text
from primlet.core.errors import InvalidArgumentError
from primlet.core.fused_options import PRE_OPS
from primlet.verbose.formats import Info

# Anything may precede it, such as a logger's prefix. Before oneDNN 3.3 the lines had no "primitive" field.
_EXECUTION = re.compile(r"(?:mkldnn|dnnl|onednn|primlet)_verbose,(?:v0,|(v1,))?(?:[0-9.]+,)?(?:primitive,)?exec,")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")  # in logs saved from a terminal or a CI service
# Lines without "v1" join the name and the type with "_", and the oldest lines have no strides.
_TENSOR = re.compile(
    r"(?P<name>diff_dst|diff_src|diff|data|src|dst)[:_](?P<dtype>\w+):\w*:(?P<kind>\w+):(?P<tag>\w*)"
    r"(?::(?P<strides>[-x0-9]*))?:(?:f.*)?"
)
_PROP_KINDS = fields.one_of(("forward_training", "forward_inference", "backward_data"))
_PRE_OPS = fields.one_of(PRE_OPS)
_UNLOGGED_SCALE, _UNLOGGED_PROBABILITY = 0.5, 0.1


class LoggedProblem(NamedTuple):
    """A distinct problem."""

    device_kind: str
    case: Case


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

    def add(self, text: str, *, is_v1: bool) -> None:
        """Count one execution. `text` is what follows "exec,"."""
        info, milliseconds = _split(text, is_v1=is_v1)
        problem, assumptions = _problem_of(info, is_v1=is_v1)
        if problem is None:
            self.other_calls[info.primitive] += 1
            self.other_milliseconds += milliseconds
            return
        usage = self.problems.setdefault(problem, CallTotals())
        usage.calls += 1
        usage.milliseconds += milliseconds
        self.assumptions.update(assumptions)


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
def _problem_of(info: Info, *, is_v1: bool) -> tuple[LoggedProblem | None, list[str]]:
    """None for a primitive that is only counted."""
    assumptions: list[str] = []
    info = info if is_v1 else older_logs.upgraded(info, assumptions)
    problem = LoggedProblem(info.engine.partition(":")[0], case_of(info)) if info.primitive in DRIVERS else None
    return problem, assumptions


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
    if found > wanted and info.primitive in older_logs.REPLAYED_KINDS:
        raise InvalidArgumentError(
            f"the line has {found} fields after 'exec' but must have {wanted}; has other output run into it?"
        )
    milliseconds = fields.number(values[-1])
    if not 0 <= milliseconds < math.inf:
        raise fields.refusal(values[-1], "a time in milliseconds")
    return info, milliseconds


def case_of(info: Info) -> Case:
    prop_kind = _PROP_KINDS(info.prop_kind)
    auxiliary, attributes = fields.keyed(info.auxiliary), fields.keyed(info.attributes)
    is_softmax = info.primitive == "softmax"
    axes = auxiliary.get("axis", auxiliary.get("axes"))
    if "alg" not in auxiliary or (is_softmax and axes is None):
        raise fields.refusal(info.auxiliary, "of the form alg:NAME" + " axis:N" * is_softmax)
    *inputs, output = _tensors(info, is_forward=prop_kind != "backward_data")
    return Case(
        kind=info.primitive,
        prop_kind=prop_kind,
        alg=auxiliary["alg"].removeprefix("eltwise_"),
        dims=fields.extents(info.problem_desc),
        inputs=tuple(inputs),
        output=output,
        axes=tuple(map(fields.whole, axes.split("+"))) if axes else (),
        alpha=fields.single(auxiliary.get("alpha", "0")),
        beta=fields.single(auxiliary.get("beta", "0")),
        pre_ops=tuple(map(_pre_op, fields.items(attributes.get("attr-pre-ops", "")))),
        scales=tuple(map(_scale, fields.items(attributes.get("attr-scales", "")))),
        dropout=_dropout(attributes["attr-dropout"]) if "attr-dropout" in attributes else None,
        post_ops=tuple(map(_post_op, fields.items(attributes.get("attr-post-ops", "")))),
        accumulation_mode=fields.accumulation_mode(attributes.get("attr-acc-mode", "strict")),
        batch_invariant="attr-batch-invariant" in attributes,
    )


def _tensors(info: Info, *, is_forward: bool) -> list[Tensor]:
    """In the order of execution."""
    logged = {}
    for text in info.memory_descriptors.split():
        if not (match := _TENSOR.fullmatch(text)):
            raise fields.refusal(text, "a memory descriptor such as src:f32::blocked:ab::f0")
        if match["kind"] != "undef":
            logged[match["name"]] = _tensor(match["dtype"], match["tag"], match["strides"])
    if info.primitive == "softmax":
        names = ("src", "dst") if is_forward else ("dst", "diff_dst", "src")
    else:
        names = ("data", "data") if is_forward else ("data", "diff", "diff")
    if not logged.keys() >= set(names):
        raise fields.refusal(info.memory_descriptors, f"a list that describes {', '.join(dict.fromkeys(names))}")
    tensors = [logged[name] for name in names]
    if info.primitive == "eltwise":  # its output is not logged, and cannot repeat elements as an input can
        tensors[-1] = tensors[-1]._replace(strides=())
    return tensors


def _tensor(dtype: str, tag: str, strides: str | None) -> Tensor:
    steps = strides.split("x") if strides and tag.islower() else []  # a descriptor takes blocks or strides, not both
    return Tensor(dtype, fields.tag(tag), strides=tuple(map(fields.integer, steps)))


def _scale(text: str) -> Scale:
    name, mask, *_ = (*text.split(":"), "0")
    return Scale(name.removesuffix("0"), fields.whole(mask), _UNLOGGED_SCALE)


def _pre_op(text: str) -> Step:
    name, *operand = text.split(":")
    return Step(_PRE_OPS(name), tensors=(_operand(*operand),) if operand else ())


def _post_op(text: str) -> Step:
    name, *values = text.split(":")
    kind, _, alg = name.partition("_")
    if kind == "eltwise":  # ours has functions that benchdnn lacks
        return Step(alg, tuple(map(fields.single, (*values, "0", "0")[:2])))
    if kind == "binary" and alg in BINARY_ALGS:
        return Step(alg, tensors=(_operand(*values), Tensor("s8")) if alg == "select" else (_operand(*values),))
    return fields.post_op(text)


def _operand(dtype: str = "", mask: str = "", tag: str = "", strides: str = "", *_: str) -> Tensor:
    tag = tag if tag[:1].isalpha() else "abx"  # one that spans at most one dimension has none
    return _tensor(dtype, tag, strides if "x" in strides else "")._replace(mask=fields.whole(mask))


def _dropout(text: str) -> Dropout:
    tag = text.partition(":")[0]
    has_mask = tag not in ("", "undef", "s32", "s64")
    return Dropout(_UNLOGGED_PROBABILITY, mask_tag=fields.tag(tag) if has_mask else "undef")
