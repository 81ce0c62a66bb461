"""A problem and its dispatch in a few words, for people. Unlike a verbose line, it leaves the defaults out."""

from collections.abc import Iterable

from primlet.core.attr import Attr
from primlet.core.errors import Rejection
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp, PreluOp, SumOp
from primlet.engines.engine import Engine
from primlet.pd.problem import Problem, format_options
from primlet.verbose.formats import format_dims


def summary(problem: Problem) -> str:
    """The operation, its shape and options, each tensor's type and any unusual layout, and the attributes."""
    operation, options = problem.title + "_backward" * (not problem.is_forward), problem.notable_options
    tensors = (f"{name}:{_type_and_layout(problem.tensors[name])}" for name, _ in problem.given)
    parts = operation, format_dims(problem.dims), format_options(options), *tensors, *_attributes(problem.attr)
    return " ".join(filter(None, parts))


def heading(problem: str, engine: Engine) -> str:
    return f"{problem} on {engine.name} ({engine.device.name})"


def verdicts(rejections: Iterable[Rejection], impl_name: str | None) -> list[tuple[str, str]]:
    """What each implementation said, in the order tried."""
    declined = [(each.impl_name, f"{each.reason}: {each.detail}") for each in rejections]
    return [*declined, (impl_name, "accepts") if impl_name else ("", "no implementation accepts")]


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
    flags = ["dropout"] * bool(attr.dropout) + ["batch-invariant"] * attr.batch_invariant
    return flags + [f"{name}:{'+'.join(items)}" for name, items in lists.items() if items]


def _post_op_name(op: PostOp) -> str:
    if isinstance(op, SumOp):
        return "sum"
    return "prelu" if isinstance(op, PreluOp) else op.alg
