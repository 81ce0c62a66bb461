"""A problem and its dispatch in a few words, for people. Unlike a verbose line, it leaves the defaults out."""

from __future__ import annotations

from collections.abc import Iterable

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.attr import Attr
from primlet.core.errors import Rejection
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp, PreluOp, SumOp
from primlet.engines.engine import Engine
from primlet.pd.problems.cross_entropy import CrossEntropyProblem, Loss
from primlet.pd.problems.elementwise import BinaryProblem, EltwiseProblem
from primlet.pd.problems.problem import Problem
from primlet.pd.problems.rows import RowProblem
from primlet.pd.problems.softmax import SoftmaxProblem
from primlet.verbose.formats import format_dims

_USUAL_LOSS = Loss(ignore_index=-100, label_smoothing=0.0, z_loss=0.0, reduction="mean")


def summary(problem: Problem) -> str:
    """The operation, its shape and options, each tensor's type and any unusual layout, and the attributes."""
    options = (f"{name}:{value:{'g' * isinstance(value, float)}}" for name, value in _options(problem).items())
    tensors = (f"{name}:{_type_and_layout(problem.tensors[name])}" for name, _ in problem.given)
    return " ".join([_operation(problem), format_dims(problem.dims), *options, *tensors, *_attributes(problem.attr)])


def heading(problem: str, engine: Engine) -> str:
    return f"{problem} on {engine.name} ({engine.device.name})"


def verdicts(rejections: Iterable[Rejection], impl_name: str | None) -> list[tuple[str, str]]:
    """What each implementation said, in the order tried."""
    declined = [(each.impl_name, f"{each.reason}: {each.detail}") for each in rejections]
    return [*declined, (impl_name, "accepts") if impl_name else ("", "no implementation accepts")]


def _operation(problem: Problem) -> str:
    is_log = isinstance(problem, SoftmaxProblem) and problem.alg is SoftmaxAlg.LOG
    return "log_" * is_log + problem.kind + "_backward" * (not problem.is_forward)


def _options(problem: Problem) -> dict[str, object]:
    options: dict[str, object] = {}
    if isinstance(problem, RowProblem):
        options["axis" if len(problem.axes) == 1 else "axes"] = "+".join(map(str, problem.axes))
    match problem:
        case SoftmaxProblem(alg=SoftmaxAlg.INF_AS_ZERO | SoftmaxAlg.FAST) | BinaryProblem():
            options["alg"] = problem.alg
        case EltwiseProblem():
            values = {name: getattr(problem.function, name) for name in ("alg", "alpha", "beta")}
            options |= {name: value for name, value in values.items() if value is not None}
        case CrossEntropyProblem():
            options |= {name: value for name, value in vars(problem.loss).items() if value != vars(_USUAL_LOSS)[name]}
    return options


def _type_and_layout(desc: MemoryDesc) -> str:
    if desc.same_layout(MemoryDesc(desc.dims, desc.dtype)):
        return desc.dtype
    has_tag = desc.same_layout(desc.packed())
    return f"{desc.dtype}:{desc.tag if has_tag else f'strides={format_dims(desc.strides)}'}"


def _attributes(attr: Attr) -> list[str]:
    lists = {
        "pre-ops": [name for name, value in vars(attr.pre_ops).items() if value],
        "scales": attr.scales,
        "post-ops": [_post_op_name(op) for op in attr.post_ops],
        "accumulation": [attr.accumulation_mode] * (attr.accumulation_mode != "strict"),
    }
    return ["dropout"] * bool(attr.dropout) + [f"{name}:{'+'.join(items)}" for name, items in lists.items() if items]


def _post_op_name(op: PostOp) -> str:
    if isinstance(op, SumOp):
        return "sum"
    return "prelu" if isinstance(op, PreluOp) else op.alg
