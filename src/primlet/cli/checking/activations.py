"""The eltwise functions as textbooks give them, for benchdnn and the tests. Nothing here comes from the kernels.

s is the source, d the result, a alpha and b beta. They compute in the type of s, which may be long double.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from primlet.cli.case import USE_DST
from primlet.cli.checking.rounding import Array

Slope: TypeAlias = Callable[[Array, float, float], list[Any]]
"""Gives the terms that add up to a derivative. Their magnitudes show how much cancels."""

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


class Activation(NamedTuple):
    value: Callable[[Array, float, float], Any]
    slope: Slope


def vanishing(large: Any, small: Any) -> Any:
    """A product whose second factor falls faster than the first grows."""
    return np.where(small == 0, 0, large * small)


def _only(where: Any, s: Array, slope: Any = 1) -> list[Any]:
    return [np.where(where, slope, np.zeros_like(s))]


def _logistic(s: Array) -> Any:
    return 1 / (1 + np.exp(-s))


def _bell(s: Array) -> Any:
    return _logistic(s) * _logistic(-s)


def _softplus(s: Array) -> Any:
    return np.maximum(s, 0) + np.log1p(np.exp(-abs(s)))


def _gelu_cubic(s: Array, factor: int = 1) -> Any:
    return 2 * np.sqrt(2 / np.arccos(s.dtype.type(-1))) * (s + factor * s.dtype.type("0.044715") * s * s * s)


def _normal_cdf(s: Array) -> Any:
    """For float64 only, and it loses about s^2 ulp."""
    return _erfc(-s / math.sqrt(2)) / 2


def _power(s: Array, a: float, b: float) -> Any:
    return a * np.power(s, np.full_like(s, b))


def _hardswish_slope(s: Array, a: float, b: float) -> list[Any]:
    v = a * s + b
    return [np.where(v <= 0, 0, np.where(v >= 1, share, term)) for share, term in ((0, 2 * a * s), (1, b))]


ACTIVATIONS = {
    "relu": Activation(
        lambda s, a, b: np.where(s <= 0, a * s if a else 0, s),
        lambda s, a, b: [np.where(s > 0 if a else ~(s <= 0), np.ones_like(s), a)],
    ),
    "elu": Activation(
        lambda s, a, b: np.where(s > 0, s, a * np.expm1(s)), lambda s, a, b: [np.where(s > 0, 1, a * np.exp(s))]
    ),
    "tanh": Activation(lambda s, a, b: np.tanh(s), lambda s, a, b: [np.cosh(s) ** -2]),
    "logistic": Activation(lambda s, a, b: _logistic(s), lambda s, a, b: [_bell(s)]),
    "exp": Activation(lambda s, a, b: np.exp(s), lambda s, a, b: [np.exp(s)]),
    "log": Activation(lambda s, a, b: np.log(s), lambda s, a, b: [1 / s]),
    "sqrt": Activation(lambda s, a, b: np.sqrt(s), lambda s, a, b: [0.5 / np.sqrt(s)]),
    "abs": Activation(lambda s, a, b: abs(s), lambda s, a, b: _only(abs(s) > 0, s, np.sign(s))),
    "square": Activation(lambda s, a, b: s * s, lambda s, a, b: [2 * s]),
    "round": Activation(lambda s, a, b: np.rint(s), lambda s, a, b: [np.zeros_like(s)]),
    "linear": Activation(lambda s, a, b: a * s + b, lambda s, a, b: _only(True, s, a)),
    "clip": Activation(np.clip, lambda s, a, b: _only((a < s) & (s <= b), s)),
    "clip_v2": Activation(np.clip, lambda s, a, b: _only((a < s) & (s < b), s)),
    "pow": Activation(_power, lambda s, a, b: _only(b != 0, s, _power(s, a * b, b - 1))),
    "soft_relu": Activation(lambda s, a, b: _softplus(a * s) / a, lambda s, a, b: [_logistic(a * s)]),
    "swish": Activation(
        lambda s, a, b: vanishing(s, _logistic(a * s)),
        lambda s, a, b: [_logistic(a * s), vanishing(a * s, _bell(a * s))],
    ),
    "mish": Activation(
        lambda s, a, b: vanishing(s, np.tanh(_softplus(s))),
        lambda s, a, b: [np.tanh(_softplus(s)), vanishing(s, _logistic(s) / np.cosh(_softplus(s)) ** 2)],
    ),
    "gelu_erf": Activation(
        lambda s, a, b: vanishing(s, _normal_cdf(s)),
        lambda s, a, b: [_normal_cdf(s), vanishing(s, np.exp(-s * s / 2) / math.sqrt(2 * math.pi))],
    ),
    "gelu_tanh": Activation(
        lambda s, a, b: vanishing(s, _logistic(_gelu_cubic(s))),
        lambda s, a, b: [_logistic(_gelu_cubic(s)), vanishing(_gelu_cubic(s, 3), _bell(_gelu_cubic(s)))],
    ),
    "hardsigmoid": Activation(
        lambda s, a, b: np.clip(a * s + b, 0, 1), lambda s, a, b: _only((a * s + b > 0) & (a * s + b < 1), s, a)
    ),
    "hardswish": Activation(lambda s, a, b: vanishing(s, np.clip(a * s + b, 0, 1)), _hardswish_slope),
    "threshold": Activation(lambda s, a, b: np.where(s <= a, b, s), lambda s, a, b: _only(~(s <= a), s)),
    "threshold_strict": Activation(lambda s, a, b: np.where(s > a, s, b), lambda s, a, b: _only(s > a, s)),
    "powi": Activation(lambda s, a, b: s ** int(a), lambda s, a, b: _only(a != 0, s, a * s ** (int(a) - 1))),
}

SLOPES_FROM_RESULT: dict[str, Slope] = {
    **{name: ACTIVATIONS[name].slope for name in ("relu", "clip_v2")},
    "elu": lambda d, a, b: [np.where(d > 0, 1, d + a)],
    "tanh": lambda d, a, b: [(1 - d) * (1 + d)],
    "logistic": lambda d, a, b: [d * (1 - d)],
    "exp": lambda d, a, b: [d],
    "sqrt": lambda d, a, b: [0.5 / d],
}


def activation(alg: str, source: Array, alpha: float, beta: float) -> Array:
    return np.asarray(ACTIVATIONS[alg.removesuffix(USE_DST)].value(source, alpha, beta), np.float64)


def derivative(alg: str, data: Array, alpha: float, beta: float) -> Array:
    slope = SLOPES_FROM_RESULT[alg.removesuffix(USE_DST)] if alg.endswith(USE_DST) else ACTIVATIONS[alg].slope
    return np.asarray(sum(slope(data, alpha, beta)), np.float64)
