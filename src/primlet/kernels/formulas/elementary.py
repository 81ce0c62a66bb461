"""Elementary functions for f32 and f64, to a few units in the last place.

They are ours because vendors' versions differ (OpenCL allows `pow` and `erf` 16 ulp), and NumPy has no `erf`.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial, inf, nan

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.floats import float_format

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453
# ln 2 in two parts. The first has 12 bits, so its product with any exponent is exact.
_LN_2_HIGH, _LN_2_LOW = 0.693115234375, 3.1946184945309415e-05

# Where the series' remainders fall below half a unit in the last place.
_EXP_DEGREE = {DataType.F32: 7, DataType.F64: 13}
_ATANH_TERMS = {DataType.F32: 4, DataType.F64: 10}

# A minimax fit of 2^f on [-1/2, 1/2] with the constant term held at 1, highest power first.
_EXP2_FIT = (0.00132647005, 0.00967153441, 0.0555073395, 0.240222424, 0.693147004, 1.0)
# The same on [0, 1], for hardware that splits off the floor.
EXP2_FIT_FROM_FLOOR = (0.00186713017, 0.00901702978, 0.0557999127, 0.240164444, 0.693151295, 1.0)

# Chebyshev fits of Phi(-s) * exp(s^2 / 2) / t in 2t - 1, with t = 1 / (1 + s / 4), for s up to where Phi underflows.
# fmt: off
_NORMAL_TAIL_FIT = {
    DataType.F32: (
        3.07457893e-05, 4.87004628e-05, -0.000392328411, -0.000880893514, 0.00188180323, 0.0151016174, 0.0466307515,
        0.0967841699, 0.151974152, 0.188821285,
    ),
    DataType.F64: (
        -2.3871015654577957e-10, -2.4708166992342113e-11, 3.477151179137329e-09, -3.6240738969908793e-09,
        -1.9098446236323115e-08, 3.853834272569936e-08, 6.593213796126116e-08, -2.5493097652414585e-07,
        -1.562944031805133e-07, 1.4797141886994984e-06, 1.787573269140937e-07, -8.786042816532377e-06,
        -4.769684467260611e-07, 5.7773704164584326e-05, 3.333606383396117e-05, -0.0004077046104320396,
        -0.0008699230905944433, 0.0018850472413961795, 0.015099143722676612, 0.046630464489923584,
        0.09678435018555469, 0.15197416049297294, 0.18882128260393788,
    ),
}
# fmt: on


def polynomial(math: Math, x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, highest power first."""
    result = math.fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        result = math.fma(result, x, coefficient)
    return result


def exp(math: Math, x: Value) -> Value:
    limit = _exponent_limit(math) * LN_2
    exponent, excess = _split_exp(math, math.minimum(math.maximum(x, -limit), limit))
    return math.where(x != x, x, _scaled(math, excess + 1.0, exponent))


def exp_below_one(math: Math, x: Value) -> Value:
    """A cheaper f32 e^x for x <= 1, about 2 + |x| / 8 ulp off. Exactly 1 at 0, and exactly 0 below -87."""
    rounder = float_format(DataType.F32).rounder + float_format(DataType.F32).bias
    biased = math.fma(x, LOG2_E, rounder)
    fraction = math.fma(x, LOG2_E, rounder - biased)
    power_of_two = math.bitcast(math.bitcast(biased, DataType.U32) << 23, DataType.F32)
    return math.where(x < -87.0, 0.0, polynomial(math, fraction, _EXP2_FIT) * power_of_two)


def expm1(math: Math, x: Value) -> Value:
    """e^x - 1 for x <= 0. NaN gives -1."""
    exponent, excess = _split_exp(math, math.maximum(x, -80.0))
    power = _power_of_two(math, math.convert(exponent, math.real.signed))
    return math.fma(power, excess, power - 1.0)


def log(math: Math, x: Value) -> Value:
    exponent, log_mantissa = _split_log(math, x)
    result = math.fma(exponent, _LN_2_HIGH, math.fma(exponent, _LN_2_LOW, log_mantissa))
    return math.where((x > 0.0) & (x < inf), result, math.where(x == 0.0, -inf, math.where(x < 0.0, nan, x)))


def log1p(math: Math, x: Value) -> Value:
    """ln(1 + x) for x in [0, 1]."""
    total = x + 1.0
    return log(math, total) + (x - (total - 1.0)) / total


def power(math: Math, x: Value, y: Value) -> Value:
    """x^y for a finite y, with C's rules for zero, infinite and negative x. A NaN x always gives NaN.

    Its error grows with y, as would that from rounding x once: it is up to 4 + |y| / 2 ulp.
    """
    y = math.minimum(math.maximum(y, -(2.0**64)), 2.0**64)  # no result changes beyond, but products would overflow
    magnitude, limit = math.abs(x), _exponent_limit(math)
    exponent, log_mantissa = _split_log(math, magnitude)
    # y * exponent may be large, so it is formed exactly, from the top half of y's bits.
    low_bits = float_format(math.real).mantissa_bits // 2 + 1
    y_high = math.bitcast(math.bitcast(y, math.real.signed) & -(1 << low_bits), math.real)
    large, small = y_high * exponent, math.fma(y - y_high, exponent, y * LOG2_E * log_mantissa)
    whole = math.rint(math.minimum(math.maximum(large + small, -limit), limit))
    fraction = math.minimum(math.maximum((large - whole) + small, -1.0), 1.0)
    result = _scaled(math, _expm1_series(math, fraction * LN_2) + 1.0, whole)

    at_limit = math.where(y == 0.0, 1.0, math.where((magnitude == 0.0) == (y > 0.0), 0.0, inf))
    is_integer, is_even = math.rint(y) == y, math.rint(y * 0.5) == y * 0.5
    result = math.where((x < 0.0) & ~is_integer, nan, result)
    result = math.where((magnitude == 0.0) | (magnitude == inf), at_limit, result)
    result = math.where(is_integer & ~is_even & (math.bitcast(x, math.real.signed) < 0), -result, result)
    return math.where(x != x, x, result)


def integer_power(math: Math, x: Value, exponent: int) -> Value:
    """Square-and-multiply from the exponent's lowest bit, after the reciprocal for a negative one.

    The order of the roundings is promised to users, who compare bits.
    """
    base, result = 1.0 / x if exponent < 0 else x, None
    for place, bit in enumerate(reversed(f"{abs(exponent):b}")):
        base = base * base if place else base
        if bit == "1":
            result = base if result is None else result * base
    return filled_like(math, x, 1.0) if result is None else result


def filled_like(math: Math, x: Value, number: float) -> Value:
    """A formula's result has its argument's shape, even if it is constant."""
    return math.where(x == x, number, number)


def logistic(math: Math, x: Value) -> Value:
    small = exp(math, -math.abs(x))
    return math.where(x >= 0.0, 1.0, small) / (small + 1.0)


def logistic_slope(math: Math, x: Value) -> Value:
    small = exp(math, -math.abs(x))
    return small / ((small + 1.0) * (small + 1.0))


def tanh(math: Math, x: Value) -> Value:
    shrunk = expm1(math, -2.0 * math.abs(x))
    negative = shrunk / (shrunk + 2.0)
    return math.where(x < 0.0, negative, math.where(x > 0.0, -negative, x))


def normal_cdf(math: Math, x: Value) -> Value:
    """(1 + erf(x / sqrt 2)) / 2, without that form's cancellation for negative x."""
    t = 1.0 / math.fma(math.abs(x), 0.25, 1.0)
    tail = exp(math, -0.5 * x * x) * t * polynomial(math, math.fma(t, 2.0, -1.0), _NORMAL_TAIL_FIT[math.real])
    return math.where(x < 0.0, tail, 1.0 - tail)


def _exponent_limit(math: Math) -> float:
    """Beyond 2 to plus or minus this, every result is infinite or 0."""
    real = float_format(math.real)
    return real.bias + real.mantissa_bits + 3.0


def _split_exp(math: Math, x: Value) -> tuple[Value, Value]:
    """n and p with e^x = 2^n * (1 + p)."""
    exponent = math.rint(x * LOG2_E)
    return exponent, _expm1_series(math, math.fma(exponent, -_LN_2_LOW, math.fma(exponent, -_LN_2_HIGH, x)))


def _expm1_series(math: Math, x: Value) -> Value:
    """For |x| <= ln(2) / 2."""
    coefficients = [1 / factorial(degree) for degree in range(_EXP_DEGREE[math.real], 1, -1)]
    return math.fma(polynomial(math, x, coefficients), x * x, x)


def _split_log(math: Math, x: Value) -> tuple[Value, Value]:
    """n and ln m with x = 2^n * m and m within a factor of sqrt 2 of 1, for a positive finite x."""
    real, integer = float_format(math.real), math.real.signed
    is_subnormal = x < real.smallest_normal
    bits = math.bitcast(math.where(is_subnormal, x * 2.0**real.mantissa_bits, x), integer)
    exponent = (bits - int(np.array(0.5**0.5, math.real.numpy).view(integer.numpy))) >> real.mantissa_bits
    excess = math.bitcast(bits - (exponent << real.mantissa_bits), math.real) - 1.0
    # ln m = 2 atanh(s), arranged so that the division's error enters only a correction term.
    s = excess / (excess + 2.0)
    series = polynomial(math, s * s, [2 / (2 * term + 1) for term in range(_ATANH_TERMS[math.real], 0, -1)])
    log_mantissa = math.fma(s, math.fma(series, s * s, -excess), excess)
    return math.convert(exponent, math.real) - math.where(is_subnormal, float(real.mantissa_bits), 0.0), log_mantissa


def _power_of_two(math: Math, exponent: Value) -> Value:
    real = float_format(math.real)
    return math.bitcast((exponent + real.bias) << real.mantissa_bits, math.real)


def _scaled(math: Math, x: Value, exponent: Value) -> Value:
    """x * 2^exponent, in two steps so that it can overflow and underflow."""
    whole = math.convert(exponent, math.real.signed)
    return x * _power_of_two(math, whole >> 1) * _power_of_two(math, whole - (whole >> 1))
