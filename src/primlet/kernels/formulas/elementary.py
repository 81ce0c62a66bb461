"""Elementary functions for f32 and f64, to a few units in the last place.

They are ours because vendors' versions differ (OpenCL allows `pow` and `erf` 16 ulp), and NumPy has no `erf`.
"""

from collections.abc import Callable, Sequence
from math import factorial, inf, nan

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.floats import float_format

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453
# ln 2 in two parts. The first has 12 bits, so its product with any exponent is exact.
_LN_2_HIGH, _LN_2_LOW = 0.693115234375, 3.1946184945309415e-05

# Coefficients come highest power first. For f32 these are minimax fits and for f64 Taylor series, each good to a
# quarter of a unit in the last place.
# (e^x - 1 - x) / x^2 for |x| <= ln(2) / 2.
_EXP_TAIL = {
    DataType.F32: (0.0013882526, 0.00836654101, 0.0416672006, 0.166665435, 0.49999997),
    DataType.F64: tuple(1 / factorial(degree) for degree in range(13, 1, -1)),
}
# The same for |x| <= 1, and in f32 good to one unit.
_WIDE_EXP_TAIL = {
    DataType.F32: (2.48915585e-05, 0.000203243777, 0.00138923631, 0.00833094399, 0.0416664779, 0.166666955, 0.5),
    DataType.F64: tuple(1 / factorial(degree) for degree in range(18, 1, -1)),
}
# (2 atanh(s) - 2s) / s^3 in s^2, for |s| <= 0.172 and for |s| <= 1/3.
_NEAR_ATANH_TAIL = {
    DataType.F32: (0.298711181, 0.399775684, 0.666667759),
    DataType.F64: tuple(2 / degree for degree in range(21, 1, -2)),
}
_FAR_ATANH_TAIL = {
    DataType.F32: (0.280122072, 0.280017644, 0.400215298, 0.666664183),
    DataType.F64: tuple(2 / degree for degree in range(33, 1, -2)),
}

# A minimax fit of 2^f on [-1/2, 1/2] with the constant term held at 1.
_EXP2_FIT = (0.00132647005, 0.00967153441, 0.0555073395, 0.240222424, 0.693147004, 1.0)
# The same on [0, 1], for hardware that splits off the floor.
EXP2_FIT_FROM_FLOOR = (0.00186713017, 0.00901702978, 0.0557999127, 0.240164444, 0.693151295, 1.0)

# The numerator and denominator of a minimax fit of tanh(x) / x in x^2, up to where tanh rounds to 1 in f32.
_TANH_FIT = (
    (1.47112695e-08, 2.1555194e-05, 0.0035520783, 0.13428348, 1.0),
    (8.3212257e-07, 0.00033786544, 0.026091104, 0.46761677, 1.0),
)
_TANH_END = 8.3

# Numerators and denominators of minimax fits of Phi(-x) * exp(x^2 / 2), from 0 to where Phi underflows.
# fmt: off
_NORMAL_TAIL_FIT = {
    DataType.F32: (
        (0.00408708304, 0.0404513329, 0.182717651, 0.437630922, 0.5),
        (0.0102446759, 0.101403028, 0.468097776, 1.20040929, 1.67314672, 1.0),
    ),
    DataType.F64: (
        (1.3768521131995795e-06, 3.706004171154845e-05, 0.0004883175931488969, 0.004075005272750272,
         0.023555910388790596, 0.09748409936496248, 0.28885810040134147, 0.5933887318908974, 0.7744252258919859, 0.5),
        (3.4512564369422202e-06, 9.289574841096307e-05, 0.001227481942629095, 0.010307419172871193,
         0.06026303962377539, 0.254385119777649, 0.7806924924160143, 1.712257259352542, 2.559201098620603,
         2.3467350125868305, 1.0),
    ),
}
# fmt: on
NORMAL_TAIL_END = {DataType.F32: 16.0, DataType.F64: 40.0}
"""Beyond this the normal density rounds to 0."""


def polynomial(math: Math, x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, highest power first."""
    result = math.fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        result = math.fma(result, x, coefficient)
    return result


def filled_like(math: Math, x: Value, number: Value) -> Value:
    """A formula's result has its argument's shape, even if it is constant."""
    return math.where(x == x, number, number)


def exact_product(math: Math, x: Value, y: Value) -> tuple[Value, Value]:
    """x * y and what its rounding lost."""
    product = x * y
    if math.has_fma:
        return product, math.fma(x, y, -product)
    x_high, y_high = _top_half(math, x), _top_half(math, y)
    return product, (x_high * y_high - product) + x_high * (y - y_high) + (x - x_high) * y


def exp(math: Math, x: Value) -> Value:
    """e^x"""
    return _exponential(math, x * LOG2_E, lambda n: _reduced(math, x, n))


def exp_of_sum(math: Math, x: Value, correction: Value) -> Value:
    """e^(x + correction), for an x <= 0 that was rounded. Without the correction that would cost up to |x| ulp."""
    return _exponential(math, x * LOG2_E, lambda n: _reduced(math, x, n) + correction)


def exp_below_one(math: Math, x: Value) -> Value:
    """A cheaper f32 e^x for x <= 1, about 2 + |x| / 8 ulp off. Exactly 1 at 0, and exactly 0 from -88 down."""
    x = math.where(x < -88.0, -88.0, x)  # there the power of two has no bits set
    exponent, power_of_two = _nearest_power_of_two(math, x)
    return polynomial(math, math.fma(x, LOG2_E, -exponent), _EXP2_FIT) * power_of_two


def expm1(math: Math, x: Value) -> Value:
    """e^x - 1 for x <= 0."""
    x = math.where(x < -80.0, -80.0, x)
    exponent, power_of_two = _nearest_power_of_two(math, x)
    rest = _reduced(math, x, exponent)
    excess = math.fma(polynomial(math, rest, _EXP_TAIL[math.real]), rest * rest, rest)
    return math.fma(power_of_two, excess, power_of_two - 1.0)


def exp_tail(math: Math, x: Value) -> Value:
    """(e^x - 1 - x) / x, for x in [-1, 1]."""
    return x * polynomial(math, x, _WIDE_EXP_TAIL[math.real])


def log(math: Math, x: Value, x_less_one: Value = None) -> Value:
    """ln x. A caller who knows x - 1 more exactly may pass that too, for an x within a factor of sqrt 2 of 1."""
    exponent, log_mantissa = _split_log(math, x, x_less_one)
    result = math.fma(exponent, LN_2, log_mantissa)
    return math.where(x <= 0.0, math.where(x == 0.0, -inf, nan), math.where(x < inf, result, x))


def log1p(math: Math, x: Value) -> Value:
    """ln(1 + x) for x in [0, 1]."""
    return _log1p_series(math, x, _FAR_ATANH_TAIL[math.real])


def power(math: Math, x: Value, y: Value, correction: Value = 0.0) -> Value:
    """x^y for a finite y, with C's rules for zero, infinite and negative x, and for y = 0.

    `correction` is what y lost, if it was rounded. The error grows with y, as would that from rounding x once.
    """
    y = math.minimum(math.maximum(y, -(2.0**64)), 2.0**64)  # no result changes beyond, but products would overflow
    magnitude = math.abs(x)
    exponent, log_mantissa = _split_log(math, magnitude)
    # y * exponent may be large, so it is formed exactly, from the top half of y's bits.
    y_high = _top_half(math, y)
    twos, low = y_high * exponent, (y - y_high + correction) * LN_2 * exponent
    estimate = math.fma(math.fma(y, log_mantissa, low), LOG2_E, twos)
    result = _exponential(math, estimate, lambda n: math.fma(y, log_mantissa, math.fma(twos - n, LN_2, low)))

    at_zero, at_infinity = (math.where(y == 0.0, 1.0, math.where(grows, inf, 0.0)) for grows in (y < 0.0, y > 0.0))
    is_integer, is_even = math.rint(y) == y, math.rint(y * 0.5) == y * 0.5
    # Not `>=`: where x is a magnitude, NVIDIA's assembler takes that to hold for NaN too.
    result = math.where((x > 0.0) | (is_integer & (x == x)), result, math.where(y == 0.0, 1.0, nan))
    result = math.where(magnitude == 0.0, at_zero, math.where(magnitude == inf, at_infinity, result))
    return _with_sign(math, result, x, math.where(is_integer & ~is_even, -0.0, 0.0))


def half_integer_power(math: Math, x: Value, y: float) -> Value:
    """`power` for a small multiple of 1/2."""
    if y == int(y):
        return integer_power(math, x, int(y))
    magnitude = math.abs(x)
    root = math.where(x == -inf, inf, math.abs(math.sqrt(x)))
    result = root if y > 0 else 1.0 / root
    for _ in range(int(abs(y))):
        result = result * magnitude if y > 0 else result / magnitude
    return result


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


def tanh(math: Math, x: Value) -> Value:
    """The hyperbolic tangent."""
    shrunk = expm1(math, -2.0 * math.abs(x))
    return _with_sign(math, math.quotient(math.abs(shrunk), shrunk + 2.0), x)


def capped(math: Math, x: Value, cap: Value) -> Value:
    """cap * tanh(x / cap), for a positive cap. In f32 it is 3 ulp off, with fewer instructions than `tanh`."""
    ratio = x * (1.0 / cap)
    if math.real is DataType.F64:
        return cap * tanh(math, ratio)
    square = ratio * ratio
    shrunk = x * math.quotient(*(polynomial(math, square, fit) for fit in _TANH_FIT))
    return math.where(square > _TANH_END**2, _with_sign(math, cap, x), shrunk)


def gaussian(math: Math, x: Value) -> Value:
    """e^(-x^2 / 2), for x from 0 to `NORMAL_TAIL_END`."""
    estimate = x * x * (-LOG2_E / 2)
    if not math.has_fma or math.exp2_natively(estimate) is not None:
        return exp_of_sum(math, *exact_product(math, -0.5 * x, x))
    # With a whole n, one fma reduces the unrounded square. The factor -1/2 moves into the coefficients.
    n, series = math.rint(estimate), (*_EXP_TAIL[math.real], 1.0, 1.0)
    rest = math.fma(n, 2 * _LN_2_LOW, math.fma(x, x, n * (2 * _LN_2_HIGH)))
    coefficients = [each * (-0.5) ** degree for degree, each in enumerate(reversed(series))]
    return math.ldexp(polynomial(math, rest, coefficients[::-1]), n)


def scaled_normal_tail(math: Math, x: Value) -> Value:
    """Phi(-x) / gaussian(x), for x from 0 to `NORMAL_TAIL_END`. It does not cancel as 1 + erf(-x / sqrt 2) does."""
    return math.quotient(*(polynomial(math, x, fit) for fit in _NORMAL_TAIL_FIT[math.real]))


def _exponential(math: Math, estimate: Value, rest: Callable[[Value], Value]) -> Value:
    """2^n * e^rest(n), for some n near `estimate`, which is roughly the result's binary logarithm."""
    real = float_format(math.real)
    n = math.minimum(estimate, real.bias + 1 - 2.0**-17)  # 2^n stays finite, and it is `rest` that overflows or is NaN
    rough = math.exp2_natively(n)
    if rough is None:
        n = math.rint(n)
        result = math.ldexp(polynomial(math, rest(n), (*_EXP_TAIL[math.real], 1.0, 1.0)), n)
    else:
        result = math.fma(rough, rest(n), rough)
    return math.where(estimate < -(real.bias + real.mantissa_bits + 1.0), 0.0, result)


def _reduced(math: Math, x: Value, n: Value) -> Value:
    """x - n ln 2"""
    return math.fma(n, -_LN_2_LOW, math.fma(n, -_LN_2_HIGH, x))


def _nearest_power_of_two(math: Math, x: Value) -> tuple[Value, Value]:
    """n and 2^n near e^x, which must be a normal number."""
    real = float_format(math.real)
    biased = math.fma(x, LOG2_E, real.rounder + real.bias)
    bits = math.bitcast(biased, math.real.unsigned) << real.mantissa_bits
    return biased - (real.rounder + real.bias), math.bitcast(bits, math.real)


def _split_log(math: Math, x: Value, x_less_one: Value = None) -> tuple[Value, Value]:
    """n and ln m with x = 2^n * m and m within a factor of sqrt 2 of 1, for a positive finite x."""
    real, integer = float_format(math.real), math.real.signed
    is_subnormal = x < real.smallest_normal
    bits = math.bitcast(math.where(is_subnormal, x * 2.0**real.mantissa_bits, x), integer)
    shifted = (bits - int(np.array(0.5**0.5, math.real.numpy).view(integer.numpy))) & -(1 << real.mantissa_bits)
    exponent = math.convert(shifted, math.real) * 2.0**-real.mantissa_bits
    excess = math.bitcast(bits - shifted, math.real) - 1.0
    if x_less_one is not None:
        excess = math.where(shifted == 0, x_less_one, excess)
    log_mantissa = _log1p_series(math, excess, _NEAR_ATANH_TAIL[math.real])
    return math.where(is_subnormal, exponent - real.mantissa_bits, exponent), log_mantissa


def _log1p_series(math: Math, x: Value, atanh_tail: Sequence[float]) -> Value:
    """ln(1 + x) = 2 atanh(s), arranged so that the division's error enters only a correction term."""
    s = math.quotient(x, x + 2.0)
    square = s * s
    return math.fma(s, math.fma(polynomial(math, square, atanh_tail), square, -x), x)


def _top_half(math: Math, x: Value) -> Value:
    """x with so few bits that the product of two such numbers is exact."""
    low_bits = float_format(math.real).mantissa_bits // 2 + 1
    return math.bitcast(math.bitcast(x, math.real.signed) & -(1 << low_bits), math.real)


def _with_sign(math: Math, magnitude: Value, signed: Value, mask: Value = -0.0) -> Value:
    """C's copysign, for a magnitude whose sign bit is clear. A `mask` of +0 leaves it as it is."""
    mask = math.convert(mask, math.real)
    own, other, sign = (math.bitcast(each, math.real.unsigned) for each in (magnitude, signed, mask))
    return math.bitcast(own | (other & sign), math.real)
