"""Stored elements to and from the type of the arithmetic. Rounding is to nearest, ties to even, and happens once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.floats import float_format


def widen(math: Math, stored: Sequence[Value], dtype: DataType) -> list[Value]:
    """Values of `dtype.carrier` as `math.real`."""
    if dtype is DataType.BOOLEAN:
        return [math.convert(math.where(value != 0, 1.0, 0.0), math.real) for value in stored]
    if dtype.carrier is not dtype:
        stored = math.convert_natively(stored, dtype, DataType.F32) or [_to_f32(math, each, dtype) for each in stored]
    return [math.convert(value, math.real) for value in stored]


def narrow(math: Math, values: Sequence[Value], dtype: DataType) -> list[Value]:
    """Values of `math.real` as `dtype.carrier`. Integers saturate and take NaN as 0. Floats overflow to
    infinity, or saturate if they have none."""
    if math.real.is_integer or (dtype.is_float and dtype.carrier is dtype):  # `Exactly` has saturated its integers
        return [math.convert(value, dtype.carrier) for value in values]
    if dtype is DataType.BOOLEAN:
        return [math.convert(value != 0.0, dtype.carrier) for value in values]
    formula = _to_narrow_float if dtype.is_float else _to_integer
    return math.convert_natively(values, math.real, dtype) or [formula(math, value, dtype) for value in values]


def _to_f32(math: Math, bits: Value, dtype: DataType) -> Value:
    wide, own = float_format(DataType.F32), float_format(dtype)
    bits = math.convert(bits, DataType.U32)
    if own.bias == wide.bias:
        return math.bitcast(bits << (32 - dtype.bits), DataType.F32)

    sign_bit = 1 << (dtype.bits - 1)
    magnitude = bits & (sign_bit - 1)
    moved = magnitude << (wide.mantissa_bits - own.mantissa_bits)
    normal = moved + ((wide.bias - own.bias) << wide.mantissa_bits)
    # A subtraction from the smallest normal gives the subnormals without forming an f32 denormal, which may flush.
    subnormal = math.bitcast(normal + (1 << wide.mantissa_bits), DataType.F32) - own.smallest_normal
    result = math.where(magnitude < (1 << own.mantissa_bits), math.bitcast(subnormal, DataType.U32), normal)
    result = math.where(magnitude >= _overflow_code(dtype), moved | 0x7F800000, result)
    return math.bitcast(result | ((bits & sign_bit) << (32 - dtype.bits)), DataType.F32)


def _to_narrow_float(math: Math, value: Value, dtype: DataType) -> Value:
    wide, own = float_format(math.real), float_format(dtype)
    integer, dropped = math.real.unsigned, wide.mantissa_bits - own.mantissa_bits
    nan_code = (1 << (dtype.bits - 1)) - 1

    def rounded(bits: Value) -> Value:
        return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped

    if own.bias == wide.bias:
        code = rounded(math.bitcast(value, integer))
    else:
        magnitude = math.abs(value)
        normal = rounded(math.bitcast(magnitude, integer)) - ((wide.bias - own.bias) << own.mantissa_bits)
        # Beside this power of two, the wide type's last place is the narrow type's smallest subnormal.
        subnormal = math.bitcast(magnitude + own.smallest_normal * 2.0**dropped, integer) & nan_code
        normal = math.minimum(normal, _overflow_code(dtype) - (not dtype.has_infinity))
        code = math.where(magnitude < own.smallest_normal, subnormal, normal)
        code = code | ((math.bitcast(value, integer) >> (math.real.bits - 1)) << (dtype.bits - 1))
    return math.convert(math.where(value != value, nan_code, code), dtype.carrier)


def _overflow_code(dtype: DataType) -> int:
    """The code after the largest finite value's: infinity, or NaN in a type that has none."""
    return int(np.array(float_format(dtype).largest, dtype.numpy).view(dtype.carrier.numpy)) + 1


def _to_integer(math: Math, value: Value, dtype: DataType) -> Value:
    limits, real = np.iinfo(dtype.numpy), float_format(math.real)
    if limits.min:  # otherwise the clamp already takes NaN to 0
        value = math.where(value != value, 0.0, value)
    # The largest integer of a wide type would round up as a float, out of that type's range.
    excess_bits = max(0, limits.max.bit_length() - real.mantissa_bits - 1)
    clamped = math.minimum(math.maximum(value, float(limits.min)), float(limits.max >> excess_bits << excess_bits))
    if dtype.bits < real.mantissa_bits:
        return math.convert(math.bitcast(clamped + real.rounder, math.real.signed), dtype)
    whole = math.convert(math.rint(clamped), dtype)
    return math.where(value >= float(limits.max), math.convert(limits.max, dtype), whole) if excess_bits else whole
