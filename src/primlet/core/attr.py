"""A primitive's attributes: what it does beyond its plain formula."""

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from primlet.core.arguments import checked_flag, is_one_of, listed
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK, DROPOUT_NUMBERS
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.core.fused_options import FLAGS, FUSED_OPTIONS, PRE_OPS, PreOps, domain_of, pre_op_tensors
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import Parameter
from primlet.core.post_ops import PostOp, chain_tensors, checked_chain, with_tensors

FIXED_ACCUMULATION_MODES = ("f32", "s32", "f16")


class AttrMask(enum.Flag):
    """Which attributes are set. An implementation declines a mask with any bit that it does not know."""

    NONE = 0
    SCALES = enum.auto()
    POST_OPS = enum.auto()
    LOOSE_ACCUMULATION = enum.auto()
    ACCUMULATOR_TYPE = enum.auto()
    DROPOUT = enum.auto()
    PRE_OPS = enum.auto()
    BATCH_INVARIANT = enum.auto()


@dataclass(frozen=True, init=False)
class Attr:
    """Scales, pre-ops, dropout and post-ops, described here and given their values at execution.

    `scales` names the scaled arguments: "src" multiplies the result, and "dst" divides it after the post-ops.
    A binary primitive scales its inputs, "src0" and "src1". `dropout` is True, or the descriptor of its mask output.
    An `accumulation_mode` of "relaxed" or "any" permits narrower intermediate values, and does not require them.
    With `batch_invariant`, a row's result has the same bits whatever other rows the call has.
    """

    scales: tuple[str, ...]
    post_ops: tuple[PostOp, ...]
    pre_ops: PreOps
    dropout: bool | MemoryDesc
    accumulation_mode: str
    batch_invariant: bool

    def __init__(
        self,
        *,
        scales: Iterable[str] = (),
        post_ops: Iterable[PostOp] = (),
        pre_ops: PreOps | None = None,
        dropout: bool | MemoryDesc = False,
        accumulation_mode: str = "strict",
        batch_invariant: bool = False,
    ) -> None:
        names = (scales,) if isinstance(scales, str) else listed(scales)
        if names is None or not all(isinstance(name, str) for name in names):
            raise InvalidArgumentError(
                f"scales is {shown(scales)} but must name arguments; the values come at execution"
            )
        chain = checked_chain(post_ops)
        for name, tensor in chain_tensors(chain).items():
            if not isinstance(tensor, MemoryDesc):
                raise InvalidArgumentError(
                    f"{name} is {a_type(tensor)} but an Attr holds descriptors; "
                    "pass MemoryDesc.of(array) here, and the array in post_op_args"
                )
        if not isinstance(pre_ops, PreOps | None):
            raise InvalidArgumentError(f"pre_ops is {a_type(pre_ops)} but must be a PreOps")
        if not isinstance(dropout, bool | MemoryDesc):
            raise InvalidArgumentError(
                f"dropout is {a_type(dropout)} but must be True or the mask's MemoryDesc; a Dropout comes at execution"
            )
        modes = ("strict", "relaxed", "any", *FIXED_ACCUMULATION_MODES)
        if not is_one_of(accumulation_mode, modes):
            raise InvalidArgumentError(f"accumulation_mode is {accumulation_mode!r} but must be one of {modes}")
        in_order = sorted(set(names), key=lambda name: (name == "dst", name))
        vars(self).update(scales=tuple(in_order), post_ops=chain, accumulation_mode=accumulation_mode)
        vars(self).update(pre_ops=pre_ops or PreOps(), dropout=dropout)
        vars(self)["batch_invariant"] = checked_flag("batch_invariant", batch_invariant)

    @cached_property
    def mask(self) -> AttrMask:
        """The attributes that differ from their defaults."""
        mask = AttrMask.NONE
        if self.scales:
            mask |= AttrMask.SCALES
        if self.post_ops:
            mask |= AttrMask.POST_OPS
        if self.pre_ops:
            mask |= AttrMask.PRE_OPS
        if self.dropout:
            mask |= AttrMask.DROPOUT
        if self.batch_invariant:
            mask |= AttrMask.BATCH_INVARIANT
        if self.accumulation_mode in FIXED_ACCUMULATION_MODES:
            mask |= AttrMask.ACCUMULATOR_TYPE
        elif self.accumulation_mode != "strict":
            mask |= AttrMask.LOOSE_ACCUMULATION
        return mask

    def only(self, allowed: AttrMask) -> bool:
        """Whether nothing outside `allowed` is set."""
        return self.mask in allowed


NO_ATTR = Attr()


def attr_of(given: Collection[str], descs: Mapping[str, MemoryDesc], chain: Collection[PostOp]) -> Attr:
    """For a call that was `given` these names, among them fused options. `descs` describes those that are arrays."""
    if not chain and FUSED_OPTIONS.keys().isdisjoint(given):
        return NO_ATTR
    pre_ops: dict[str, Any] = {name: descs.get(name, True) for name in PRE_OPS if name in given}
    scales = [name for name in given if name in FUSED_OPTIONS and FUSED_OPTIONS[name].group == "scales"]
    return Attr(
        scales=[name.removesuffix("_scale") for name in scales],
        post_ops=with_tensors(chain, descs),
        pre_ops=PreOps(**pre_ops),
        dropout=descs.get(DROPOUT_MASK, DROPOUT_NUMBERS[0] in given),
    )


def attr_scalars(attr: Attr, real: DataType) -> list[Parameter]:
    """The numbers that the attributes add to a call, in its order."""
    names = [name for name, value in vars(attr.pre_ops).items() if value is True and name not in FLAGS]
    names += [*(f"{name}_scale" for name in attr.scales), *DROPOUT_NUMBERS * bool(attr.dropout)]
    return [Parameter(name, DataType.S64 if domain_of(name).integers else real) for name in names]


def attr_tensors(attr: Attr) -> dict[str, MemoryDesc]:
    """The operands that the attributes add to a call, in its order."""
    mask = {DROPOUT_MASK: attr.dropout} if isinstance(attr.dropout, MemoryDesc) else {}
    return pre_op_tensors(attr.pre_ops) | mask | chain_tensors(attr.post_ops)


def with_layouts(attr: Attr, tensors: Mapping[str, MemoryDesc]) -> Attr:
    """The same attributes over other descriptors, which are named as by `attr_tensors`."""
    pre_ops: dict[str, Any] = {name: tensors[name] for name in pre_op_tensors(attr.pre_ops)}
    post_ops, dropout = with_tensors(attr.post_ops, tensors), tensors.get(DROPOUT_MASK, attr.dropout)
    return replace(attr, post_ops=post_ops, pre_ops=replace(attr.pre_ops, **pre_ops), dropout=dropout)
