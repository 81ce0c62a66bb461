"""The checks that all problems share. They run before any implementation is tried."""

import difflib
import numbers
import sys
from collections.abc import Mapping
from math import isnan
from typing import Any, TypeAlias

from primlet.core.algorithms import PropKind
from primlet.core.arguments import is_one_of
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.errors import Error, InvalidArgumentError, UnimplementedError, shown
from primlet.core.fused_options import PreOps, pre_op_tensors
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import TORCH_NAMES, BinaryOp, EltwiseOp, SumOp, chain_tensors
from primlet.kernels.formulas.binary import BINARY
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.verbose import events
from primlet.verbose.reasons import Reason

Axis: TypeAlias = int | tuple[int, ...]

_INTEGERS = int, numbers.Integral  # the first is much quicker to check
_OUR_SPELLING = {"logsigmoid": "'soft_relu' with alpha=-1", "clamp": "'clip' with the limits as alpha and beta"}
"""Of the functions that torch names otherwise."""


def require(kind: str, holds: object, reason: str, detail: str, error: type[Error] = InvalidArgumentError) -> None:
    """One check that runs before any implementation is tried."""
    if not holds:
        raise refusal(kind, reason, detail, error, depth=2)


def refusal(kind: str, reason: str, detail: str, error: type[Error] = InvalidArgumentError, depth: int = 1) -> Error:
    """For a check that every new shape passes through, and that should not pay for a message that nobody reads."""
    events.creation_refused(kind, reason, events.source_of(sys._getframe(depth)))
    return error(f"{reason}: {detail}")


def checked_forward_kind(kind: str, prop_kind: str) -> PropKind:
    kinds = PropKind.FORWARD_TRAINING, PropKind.FORWARD_INFERENCE
    if not is_one_of(prop_kind, kinds):
        raise refusal(kind, Reason.PROP_KIND, f"it is {shown(prop_kind)} but must be {' or '.join(kinds)}")
    return kinds[kinds.index(prop_kind)]


def checked_axes(kind: str, axis: Any, rank: int) -> tuple[int, ...]:
    """Ascending, and none negative."""
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = [int(each) % rank for each in given if isinstance(each, _INTEGERS) and -rank <= int(each) < rank]
    if len(axes) < len(given):
        detail = f"it is {shown(axis)} but must be an integer from {-rank} to {rank - 1}, or a tuple of them"
        raise refusal(kind, Reason.AXIS, detail)
    if len(set(axes)) < len(given):
        raise refusal(kind, Reason.AXIS, f"{axis!r} names a dimension twice")
    return tuple(sorted(axes))


def check_concrete(kind: str, name: str, desc: MemoryDesc) -> None:
    if desc.format_kind == "any":
        raise refusal(kind, Reason.TAG.format(name), f"{name} needs a layout, not 'any'")


def check_output(kind: str, name: str, desc: MemoryDesc) -> None:
    if desc.may_overlap_itself:
        detail = f"{name} has shape {desc.dims} and strides {desc.strides}, so it may overlap itself"
        raise refusal(kind, Reason.LAYOUT.format(name), f"{detail}; an output must not")


def check_descriptors(kind: str, tensors: Mapping[str, Any]) -> None:
    for name, desc in tensors.items():
        if not isinstance(desc, MemoryDesc) or desc.format_kind == "undef":
            detail = f"{name} is {shown(desc)} but must be a MemoryDesc of rank 1 or more"
            raise refusal(kind, Reason.MISSING_ARGUMENT, detail)


def check_extents(
    kind: str, first: tuple[str, MemoryDesc], second: tuple[str, MemoryDesc], broadcasts: bool = False
) -> None:
    """`second` has the extents of `first`, or if it `broadcasts`, 1 in place of any."""
    (name, desc), (other_name, other) = first, second
    if desc.dims == other.dims:
        return
    detail = f"{other_name} has shape {other.dims} but must have {name}'s {desc.dims}"
    detail += ", or 1 in place of any extent" if broadcasts else ""
    require(kind, desc.rank == other.rank, Reason.RANKS.format(name, other_name, desc.rank, other.rank), detail)
    for dim, (extent, other_extent) in enumerate(zip(desc.dims, other.dims, strict=True)):
        fits = extent == other_extent or (broadcasts and other_extent == 1)
        require(kind, fits, Reason.EXTENTS.format(name, dim, other_name, dim), detail)


def check_attr(kind: str, attr: Attr, output: MemoryDesc, scaled: tuple[str, str]) -> None:
    if not set(attr.scales).issubset(scaled):
        detail = f"there are scales on {attr.scales} but only {scaled[0]!r} and {scaled[1]!r} take them"
        raise refusal(kind, Reason.SCALES, detail, UnimplementedError)
    if isinstance(attr.dropout, MemoryDesc):
        _check_dropout_mask(kind, attr.dropout, output)
    for op in attr.post_ops:
        if isinstance(op, EltwiseOp):
            check_eltwise("primitive", op)
        elif isinstance(op, BinaryOp):
            require("primitive", op.alg in BINARY, Reason.ALGORITHM, f"{op.alg!r} is not one of {', '.join(BINARY)}")
        elif isinstance(op, SumOp):
            _check_sum(kind, op, output.dtype)
    for desc in chain_tensors(attr.post_ops).values():
        check_descriptors("primitive", {"a post-op's operand": desc})
        check_extents("primitive", ("dst", output), ("bin_po src1", desc), broadcasts=True)


def check_eltwise(kind: str, op: EltwiseOp) -> None:
    if op.alg not in ELTWISE:
        require(kind, False, Reason.ALGORITHM, _unknown_function(op.alg))
    function, alpha, beta = ELTWISE[op.alg], op.alpha or 0.0, op.beta or 0.0
    for name in function.required:
        require(kind, getattr(op, name) is not None, Reason.ALPHA_BETA, f"{op.alg} uses {name}, so pass {name}=")
    given = ", ".join(f"{name}={value}" for name in ("alpha", "beta") if (value := getattr(op, name)) is not None)
    is_sound = function.obeys_rule(alpha, beta) and (function.takes_nan or not (isnan(alpha) or isnan(beta)))
    require(kind, is_sound, Reason.ALPHA_BETA, f"{op.alg} needs {function.rule or 'numbers'}, and got {given}")


def _unknown_function(name: str) -> str:
    known = [each for each in (*ELTWISE, *TORCH_NAMES) if not each.endswith("_use_dst_for_bwd")]
    nearest = difflib.get_close_matches(name.lower(), [*known, *_OUR_SPELLING], n=1)
    advice = "".join(
        f"; for {each!r} use {_OUR_SPELLING[each]}" if each in _OUR_SPELLING else f"; the nearest is {each!r}"
        for each in nearest
    )
    return f"the function {name!r} is not one of {', '.join(known)}{advice}"


def _check_sum(kind: str, op: SumOp, output_type: DataType) -> None:
    old_type, bytes_types = op.dtype or output_type, (DataType.S8, DataType.U8)
    detail = f"a sum reads the {output_type} output as {old_type}, which has another width"
    require(kind, old_type.size == output_type.size, Reason.POST_OPS, detail, UnimplementedError)
    detail = f"a sum has zero_point={op.zero_point}, which needs s8 or u8, and the output is {old_type}"
    is_quantised = old_type in bytes_types and output_type in bytes_types
    require(kind, not op.zero_point or is_quantised, Reason.POST_OPS, detail, UnimplementedError)


def _check_dropout_mask(kind: str, mask: MemoryDesc, output: MemoryDesc) -> None:
    check_extents(kind, ("dst", output), (DROPOUT_MASK, mask))
    detail = f"{DROPOUT_MASK} is {mask.dtype} but must be u8 or boolean"
    require(kind, mask.dtype in (DataType.U8, DataType.BOOLEAN), Reason.DROPOUT, detail, UnimplementedError)


def check_pre_ops(kind: str, pre_ops: PreOps, src: MemoryDesc, axes: tuple[int, ...]) -> None:
    for name, desc in pre_op_tensors(pre_ops).items():
        check_descriptors(kind, {name: desc})
        if name == "temperature" and desc.rank == src.rank:
            per_row = tuple(1 if dim in axes else extent for dim, extent in enumerate(src.dims))
            detail = f"it has shape {desc.dims} but must have extent 1 on the axis; one for each row is {per_row}"
            require(kind, all(desc.dims[axis] == 1 for axis in axes), Reason.PARAMETER.format(name), detail)
        check_extents(kind, ("src", src), (name, desc), broadcasts=True)
    if pre_ops.bias:
        detail = "it is boolean, and would add 1 where it is true; to hide entries, pass it as mask"
        require(kind, pre_ops.bias.dtype is not DataType.BOOLEAN, Reason.PARAMETER.format("bias"), detail)
    if pre_ops.mask:
        detail = (
            f"it is {pre_ops.mask.dtype} but must be boolean, true where an entry counts; pass an additive one as "
            "bias, or if this function has none, add it to the input"
        )
        require(kind, not pre_ops.mask.dtype.is_float, Reason.PARAMETER.format("mask"), detail)
    if pre_ops.causal:
        detail = f"causal needs queries and keys as the last two of {src.dims}, and the last as the axis, not {axes}"
        require(kind, src.rank > 1 and axes == (src.rank - 1,), Reason.AXIS, detail)
        detail = f"{src.dims} has over 2^31 - 1 queries or keys"
        require(kind, max(src.dims[-2:]) < 2**31, Reason.OUT_OF_RANGE.format("causal"), detail, UnimplementedError)
