"""Problems spelled as in oneDNN's verbose lines, version 1."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp, SumOp

NO_MD = "undef::undef:::"
"""What follows the name of a tensor that a problem lacks."""


class Info(NamedTuple):
    """The fields that name a problem and its implementation. None of them holds a comma."""

    engine: str
    primitive: str
    implementation: str
    prop_kind: str
    memory_descriptors: str
    attributes: str
    auxiliary: str
    problem_desc: str

    def __str__(self) -> str:
        return ",".join(self)


def format_dims(dims: Iterable[int]) -> str:
    return "x".join(map(str, dims))


def format_md(name: str, given: MemoryDesc, chosen: MemoryDesc) -> str:
    """`chosen` is what became of `given`, which may have been `any`."""
    flags = {"a": given.format_kind == "any", "p": chosen.padded_dims != chosen.dims, "0": chosen.offset0 != 0}
    properties = "".join(letter for letter, holds in flags.items() if holds)
    return f"{name}:{chosen.dtype}:{properties}:{chosen.format_kind}:{chosen.tag}:{_strides(chosen)}:f0"


def format_attr(attr: Attr) -> str:
    fields = {
        "acc-mode": [] if attr.accumulation_mode == "strict" else [attr.accumulation_mode],
        "scales": [f"{'src0' if name == 'src' else name}:0:f32" for name in attr.scales],
        "post-ops": [_format_post_op(op) for op in attr.post_ops],
        "dropout": [f"{'undef' if attr.dropout is True else attr.dropout.tag}:s64:1:1"] if attr.dropout else [],
        "pre-ops": [_format_pre_op(name, value) for name, value in vars(attr.pre_ops).items() if value],
        "batch-invariant": ["1"] * attr.batch_invariant,
    }
    return " ".join(f"attr-{name}:{'+'.join(items)}" for name, items in fields.items() if items)


def _format_pre_op(name: str, value: bool | MemoryDesc) -> str:
    return name if isinstance(value, bool) else f"{name}:{value.dtype}:{_mask(value)}{_operand_layout(value)}"


def _format_post_op(op: PostOp) -> str:
    match op:
        case EltwiseOp():
            return _without_defaults(f"eltwise_{op.alg}", [f"{op.alpha or 0:g}", f"{op.beta or 0:g}"], ["0", "0"])
        case SumOp():
            return _without_defaults("sum", [f"{op.scale:g}", f"{op.zero_point}", op.dtype or ""], ["1", "0", ""])
        case PreluOp():
            return f"prelu:{_mask(op.slopes)}"
        case BinaryOp():
            return f"binary_{op.alg}:{op.operand.dtype}:{_mask(op.operand)}{_operand_layout(op.operand)}"


def _without_defaults(name: str, values: Sequence[str], defaults: Sequence[str]) -> str:
    count = max((place + 1 for place, value in enumerate(values) if value != defaults[place]), default=0)
    return ":".join([name, *values[:count]])


def _operand_layout(operand: MemoryDesc) -> str:
    if operand.format_kind != "any" and _mask(operand).bit_count() < 2:
        return ""
    return f":{operand.tag}:{_strides(operand)}".removesuffix(":")


def _mask(operand: MemoryDesc) -> int:
    return sum(1 << dim for dim, extent in enumerate(operand.dims) if extent != 1)


def _strides(desc: MemoryDesc) -> str:
    is_reversed = min(desc.strides, default=0) < 0
    return "" if desc.is_dense(with_padding=True) and not is_reversed else format_dims(desc.strides)
