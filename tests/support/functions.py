"""benchdnn's textbook functions, with what the tests add: typical parameters, and how errors are measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from primlet.cli.case import ELTWISE_ALGS
from primlet.cli.checking.activations import ACTIVATIONS, vanishing
from primlet.cli.checking.reference import BINARY_FUNCTIONS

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


def _normal_cdf(s):
    """SciPy's is in float64 only, and loses about s^2 ulp. Its scaled erfc loses none."""
    tail = np.exp(-s * s / 2) * special.erfcx((abs(s) / np.sqrt(s.dtype.type(2))).astype(np.float64)) / 2
    return np.where(s < 0, tail, 1 - tail)


def _gelu_erf_slope(s, alpha, beta):
    return [_normal_cdf(s), vanishing(s, np.exp(-s * s / 2) / np.sqrt(2 * np.arccos(s.dtype.type(-1))))]


_TEST_SETTINGS = {
    "relu": {"parameters": (0.25,)},
    "elu": {"parameters": (1.5,)},
    "abs": {"terms": _exact},
    "round": {"terms": _exact, "slope": None},
    "linear": {"terms": _affine, "parameters": (1.5, -0.25)},
    "clip": {"terms": _exact, "parameters": (-0.25, 1.25)},
    "clip_v2": {"terms": _exact, "parameters": (-1.5, 0.875)},
    "pow": {"parameters": (0.75, 1.5)},
    "soft_relu": {"terms": _gated, "parameters": (2.0,)},
    "swish": {"terms": _gated, "parameters": (1.25,)},
    "mish": {"terms": _gated},
    # The package does not depend on SciPy, and the standard library's erfc cannot judge an f64 kernel's tail.
    "gelu_erf": {"terms": _gated, "value": lambda s, a, b: vanishing(s, _normal_cdf(s)), "slope": _gelu_erf_slope},
    "gelu_tanh": {"terms": _gated},
    "hardsigmoid": {"terms": _affine, "parameters": (0.25, 0.5)},
    "hardswish": {
        "terms": lambda s, a, b, r: np.where(np.isinf(s), 0, abs(s) * _affine(s, a, b, r)),
        "parameters": (0.25, 0.5),
    },
    "threshold": {"terms": _exact, "parameters": (0.5, -3.0)},
    "threshold_strict": {"terms": _exact, "parameters": (0.5, -3.0)},
    "powi": {"parameters": (3,)},
}

EVERY_ELTWISE = {name: Function(*each)._replace(**_TEST_SETTINGS.get(name, {})) for name, each in ACTIVATIONS.items()}
ELTWISE = {name: each for name, each in EVERY_ELTWISE.items() if name in ELTWISE_ALGS}
"""The functions that oneDNN has."""

ARITHMETIC = {name: BINARY_FUNCTIONS[name] for name in ("add", "sub", "mul", "div")}
COMPARISONS = {name: BINARY_FUNCTIONS[name] for name in ("ge", "gt", "le", "lt", "eq", "ne")}
BINARY = ARITHMETIC | COMPARISONS | {name: BINARY_FUNCTIONS[name] for name in ("max", "min")}


def square_and_multiply(x, n):
    base, result, n = 1 / x if n < 0 else x, np.ones_like(x), abs(n)
    while n:
        result, base, n = result * base if n & 1 else result, base * base, n >> 1
    return result
