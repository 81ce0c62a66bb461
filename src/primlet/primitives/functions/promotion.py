"""The types that results take, and that lists and Python numbers take, which have none of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primlet.core.arguments import real_number
from primlet.core.arrays.numbers import Number
from primlet.core.arrays.registry import adopt, describe, is_array
from primlet.core.data_types import DataType
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp
from primlet.kernels.formulas.binary import COMPARISONS
from primlet.pd.integers import makes_fractions


def float_for(dtype: DataType) -> DataType:
    return dtype if dtype.is_float else DataType.F64 if dtype.size >= 4 else DataType.F32


def common_float(first: DataType, second: DataType) -> DataType:
    """The wider of the two, or f32 for two that are equally narrow."""
    if first is second:
        return first
    return DataType.F32 if first.size == second.size else max(first, second, key=lambda dtype: dtype.size)


def after_chain(integer: DataType, chain: Sequence[PostOp], has_dropout: bool) -> DataType:
    """As in NumPy, a step that can make a fraction gives a float."""
    if any(isinstance(op, BinaryOp) and op.alg == "div" for op in chain):
        return DataType.F64
    return float_for(integer) if has_dropout or any(map(_makes_fractions, chain)) else integer


def yields(value: Any, model: DataType) -> bool:
    """Whether an input leaves the result's type to the model. If -1 did not, it would take a u64 array to f64."""
    return not _is_typed(value) and (model.is_float or (type(value) is int and model.bits == 64))


def as_input(value: Any, dtype: DataType | None, may_be_argument: bool) -> Any:
    array = _adopted_as(value, dtype)
    if not (may_be_argument and _is_number(value)):
        return array
    fitted = np.iinfo(dtype.numpy) if type(value) is int and dtype and dtype.is_integer else None
    return Number(array.item(), DataType.of(array.dtype), alike=(fitted.min, fitted.max) if fitted else None)


def as_condition(value: Any) -> Any:
    if is_array(value):
        return adopt(value)
    describe(value)  # which refuses text and the like
    return Number(bool(value), DataType.BOOLEAN) if _is_number(value) else adopt(value).astype(bool)


def as_operand(value: Any, model: DataType, result: DataType, keeps_type: bool, may_be_argument: bool) -> Any:
    """For an optional one, which has no say in the result's type."""
    if is_array(value):
        return adopt(value)
    if keeps_type or (not (model.is_float or result.is_float) and adopt(value).dtype.kind in "iu"):
        array = adopt(value)
        array = array.astype(np.min_scalar_type(value)) if type(value) is int else array  # exact, and in f32 if small
    else:
        array = _adopted_as(value, DataType.F64 if DataType.F64 in (model, result) else DataType.F32)
    if may_be_argument and _is_number(value):
        return Number(value.item() if isinstance(value, np.generic) else value, DataType.of(array.dtype))
    return array


def _makes_fractions(op: PostOp) -> bool:
    match op:
        case EltwiseOp():
            return makes_fractions(op)
        case BinaryOp():
            return op.alg not in COMPARISONS and _is_float(op.operand)
        case PreluOp():
            return _is_float(op.slopes)
    return False  # a sum needs `out`, which has a type


def _is_float(operand: Any) -> bool:
    return type(operand) is not int and describe(operand).desc.dtype.is_float


def _is_typed(value: Any) -> bool:
    return is_array(value) or isinstance(value, np.generic)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic)


def _adopted_as(value: Any, dtype: DataType | None) -> Any:
    if type(value) is int and dtype is not None and dtype.is_float:  # NumPy has no type for one beyond 64 bits
        value = real_number("the integer", value)
    array = adopt(value)
    if _is_typed(value) or dtype is None or array.dtype.kind not in "iuf":
        return array
    with np.errstate(over="ignore"):  # beyond a float's range is an infinity, as in any conversion
        return array.astype(dtype.numpy)
