"""The eltwise and binary functions as textbooks give them. Nothing here comes from primlet's formulas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

WELL_CONDITIONED = 8
"""A function is within this many ulp wherever its condition number is no larger."""


class Function(NamedTuple):
    value: Callable
    """(s, alpha, beta)"""
    slope: Callable | None
    """(s, alpha, beta) to a list of terms that add up to the derivative."""
    terms: Callable = lambda s, alpha, beta, result: abs(result)
    """The magnitudes that its rounding errors are measured against."""
    parameters: tuple[float, ...] = ()
    """A typical alpha and beta, as far as it uses them."""

    def condition(self, s, alpha, beta):
        """By what factor it magnifies a relative error in s, or 0 where that is undefined."""
        slope = sum(self.slope(s, alpha, beta)) if self.slope else 0
        return np.nan_to_num(abs(s * slope / self.value(s, alpha, beta)))


def ulp_errors(actual, exact):
    """In units of the last place of `actual`'s type at `exact`. A wrong NaN, or a missing one, is infinitely far off.

    An infinity counts as the number after the largest.
    """
    info, wide = np.finfo(actual.dtype), exact.dtype.type
    end = np.ldexp(wide(1), info.maxexp)
    actual, exact = np.clip(actual.astype(wide), -end, end), np.clip(exact, -end, end)
    binade = np.frexp(np.clip(abs(exact), wide(info.tiny), wide(info.max)))[1]
    errors = np.ldexp(abs(actual - exact), info.nmant + 1 - binade)
    return np.where(np.isnan(errors), np.where(np.isnan(actual) == np.isnan(exact), 0, np.inf), errors)


def _exact(s, alpha, beta, result):
    return np.zeros_like(s)


def _gated(s, alpha, beta, result):
    return np.where(np.isinf(s), 0, abs(s)) + abs(result)


def _affine(s, alpha, beta, result):
    return abs(alpha * s) + abs(beta)


def _only(where, s, slope=1):
    return [np.where(where, slope, np.zeros_like(s))]


def _vanishing(large, small):
    """A product whose second factor falls faster than the first grows."""
    return np.where(small == 0, 0, large * small)


def _logistic(s):
    return 1 / (1 + np.exp(-s))


def _bell(s):
    return _logistic(s) * _logistic(-s)


def _softplus(s):
    return np.maximum(s, 0) + np.log1p(np.exp(-abs(s)))


def _pi(s):
    return np.arccos(s.dtype.type(-1))


def _gelu_cubic(s, factor=1):
    return 2 * np.sqrt(2 / _pi(s)) * (s + factor * s.dtype.type("0.044715") * s * s * s)


def _normal_cdf(s):
    """SciPy's is in float64 only, and loses about s^2 ulp. Its scaled erfc loses none."""
    tail = np.exp(-s * s / 2) * special.erfcx((abs(s) / np.sqrt(s.dtype.type(2))).astype(np.float64)) / 2
    return np.where(s < 0, tail, 1 - tail)


def _gelu_erf_slope(s, alpha, beta):
    return [_normal_cdf(s), _vanishing(s, np.exp(-s * s / 2) / np.sqrt(2 * _pi(s)))]


def _gelu_tanh_slope(s, alpha, beta):
    return [_logistic(_gelu_cubic(s)), _vanishing(_gelu_cubic(s, 3), _bell(_gelu_cubic(s)))]


def _mish_slope(s, alpha, beta):
    return [np.tanh(_softplus(s)), _vanishing(s, _logistic(s) / np.cosh(_softplus(s)) ** 2)]


def _hardswish_slope(s, alpha, beta):
    v = alpha * s + beta
    return [np.where(v <= 0, 0, np.where(v >= 1, share, term)) for share, term in ((0, 2 * alpha * s), (1, beta))]


def _power(s, alpha, beta):
    return alpha * np.power(s, np.full_like(s, beta))


def _power_slope(s, alpha, beta):
    return _only(beta != 0, s, _power(s, alpha * beta, beta - 1))


ELTWISE = {
    "relu": Function(
        lambda s, a, b: np.where(s <= 0, a * s if a else 0, s),
        lambda s, a, b: [np.where(s > 0 if a else ~(s <= 0), np.ones_like(s), a)],
        parameters=(0.25,),
    ),
    "elu": Function(
        lambda s, a, b: np.where(s > 0, s, a * np.expm1(s)),
        lambda s, a, b: [np.where(s > 0, 1, a * np.exp(s))],
        parameters=(1.5,),
    ),
    "tanh": Function(lambda s, a, b: np.tanh(s), lambda s, a, b: [np.cosh(s) ** -2]),
    "logistic": Function(lambda s, a, b: _logistic(s), lambda s, a, b: [_bell(s)]),
    "exp": Function(lambda s, a, b: np.exp(s), lambda s, a, b: [np.exp(s)]),
    "log": Function(lambda s, a, b: np.log(s), lambda s, a, b: [1 / s]),
    "sqrt": Function(lambda s, a, b: np.sqrt(s), lambda s, a, b: [0.5 / np.sqrt(s)]),
    "abs": Function(lambda s, a, b: abs(s), lambda s, a, b: _only(abs(s) > 0, s, np.sign(s)), _exact),
    "square": Function(lambda s, a, b: s * s, lambda s, a, b: [2 * s]),
    "round": Function(lambda s, a, b: np.rint(s), None, _exact),
    "linear": Function(lambda s, a, b: a * s + b, lambda s, a, b: _only(True, s, a), _affine, (1.5, -0.25)),
    "clip": Function(
        lambda s, a, b: np.clip(s, a, b), lambda s, a, b: _only((a < s) & (s <= b), s), _exact, (-0.25, 1.25)
    ),
    "clip_v2": Function(
        lambda s, a, b: np.clip(s, a, b), lambda s, a, b: _only((a < s) & (s < b), s), _exact, (-1.5, 0.875)
    ),
    "pow": Function(_power, _power_slope, parameters=(0.75, 1.5)),
    "soft_relu": Function(lambda s, a, b: _softplus(a * s) / a, lambda s, a, b: [_logistic(a * s)], _gated, (2.0,)),
    "swish": Function(
        lambda s, a, b: _vanishing(s, _logistic(a * s)),
        lambda s, a, b: [_logistic(a * s), _vanishing(a * s, _bell(a * s))],
        _gated,
        (1.25,),
    ),
    "mish": Function(lambda s, a, b: _vanishing(s, np.tanh(_softplus(s))), _mish_slope, _gated),
    "gelu_erf": Function(lambda s, a, b: _vanishing(s, _normal_cdf(s)), _gelu_erf_slope, _gated),
    "gelu_tanh": Function(lambda s, a, b: _vanishing(s, _logistic(_gelu_cubic(s))), _gelu_tanh_slope, _gated),
    "hardsigmoid": Function(
        lambda s, a, b: np.clip(a * s + b, 0, 1),
        lambda s, a, b: _only((a * s + b > 0) & (a * s + b < 1), s, a),
        _affine,
        (0.25, 0.5),
    ),
    "hardswish": Function(
        lambda s, a, b: _vanishing(s, np.clip(a * s + b, 0, 1)),
        _hardswish_slope,
        lambda s, a, b, r: np.where(np.isinf(s), 0, abs(s) * _affine(s, a, b, r)),
        (0.25, 0.5),
    ),
}
"""The functions that oneDNN has."""

EVERY_ELTWISE = ELTWISE | {
    "threshold": Function(
        lambda s, a, b: np.where(s <= a, b, s), lambda s, a, b: _only(~(s <= a), s), _exact, (0.5, -3.0)
    ),
    "threshold_strict": Function(
        lambda s, a, b: np.where(s > a, s, b), lambda s, a, b: _only(s > a, s), _exact, (0.5, -3.0)
    ),
    "powi": Function(
        lambda s, a, b: s ** int(a), lambda s, a, b: _only(a != 0, s, a * s ** (int(a) - 1)), parameters=(3,)
    ),
}

SLOPES_FROM_RESULT = {
    **{name: ELTWISE[name].slope for name in ("relu", "clip_v2")},
    "elu": lambda d, a, b: [np.where(d > 0, 1, d + a)],
    "tanh": lambda d, a, b: [(1 - d) * (1 + d)],
    "logistic": lambda d, a, b: [d * (1 - d)],
    "exp": lambda d, a, b: [d],
    "sqrt": lambda d, a, b: [0.5 / d],
}
"""Those of the `_use_dst_for_bwd` variants."""

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
COMPARISONS = {
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}
BINARY = ARITHMETIC | COMPARISONS | {"max": np.maximum, "min": np.minimum}


def square_and_multiply(x, n):
    base, result, n = 1 / x if n < 0 else x, np.ones_like(x), abs(n)
    while n:
        result, base, n = result * base if n & 1 else result, base * base, n >> 1
    return result
