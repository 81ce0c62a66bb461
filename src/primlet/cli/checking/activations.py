"""The eltwise functions and their derivatives in float64. s is the source, d the result, a alpha and b beta."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from primlet.cli.case import USE_DST
from primlet.cli.checking.rounding import Array

Formula: TypeAlias = Callable[[Array, float, float], Any]

_erfc = np.vectorize(math.erfc, otypes=[np.float64])
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _sigmoid(s: Array) -> Any:
    return np.exp(-np.logaddexp(0, -s))


def _normal_cdf(s: Array) -> Any:
    return _erfc(-s / math.sqrt(2)) / 2


def _gelu_gate(s: Array) -> Any:
    """(1 + tanh t) / 2, in a form that does not cancel."""
    return _sigmoid(2 * _GELU_SCALE * (s + _GELU_CUBIC * s**3))


def _mish_gate(s: Array) -> Any:
    return np.tanh(np.logaddexp(0, s))


def _gated(s: Array, gate: Array) -> Any:
    """A shut gate stops an infinity too."""
    return np.where(gate == 0, 0, s * gate)


_FORWARD: dict[str, Formula] = {
    "relu": lambda s, a, b: np.where(s <= 0, a * s if a else 0.0, s),
    "elu": lambda s, a, b: np.where(s > 0, s, a * np.expm1(s)),
    "tanh": lambda s, a, b: np.tanh(s),
    "logistic": lambda s, a, b: _sigmoid(s),
    "exp": lambda s, a, b: np.exp(s),
    "sqrt": lambda s, a, b: np.sqrt(s),
    "clip": np.clip,
    "clip_v2": np.clip,
    "abs": lambda s, a, b: np.abs(s),
    "square": lambda s, a, b: s * s,
    "linear": lambda s, a, b: a * s + b,
    "log": lambda s, a, b: np.log(s),
    "pow": lambda s, a, b: a * np.power(s, b),
    "soft_relu": lambda s, a, b: np.where(a * s >= 88.72283, s, np.logaddexp(0, a * s) / a),
    "swish": lambda s, a, b: _gated(s, _sigmoid(a * s)),
    "mish": lambda s, a, b: _gated(s, _mish_gate(s)),
    "gelu_erf": lambda s, a, b: _gated(s, _normal_cdf(s)),
    "gelu_tanh": lambda s, a, b: _gated(s, _gelu_gate(s)),
    "hardsigmoid": lambda s, a, b: np.clip(a * s + b, 0, 1),
    "hardswish": lambda s, a, b: _gated(s, np.clip(a * s + b, 0, 1)),
    "round": lambda s, a, b: np.rint(s),
}

_DERIVATIVES: dict[str, Formula] = {
    "relu": lambda s, a, b: np.where(s > 0 if a else ~(s <= 0), 1, a),
    "elu": lambda s, a, b: np.where(s > 0, 1, a * np.exp(s)),
    "tanh": lambda s, a, b: np.cosh(s) ** -2,
    "logistic": lambda s, a, b: _sigmoid(s) * _sigmoid(-s),
    "exp": lambda s, a, b: np.exp(s),
    "sqrt": lambda s, a, b: 0.5 / np.sqrt(s),
    "clip": lambda s, a, b: (a < s) & (s <= b),
    "clip_v2": lambda s, a, b: (a < s) & (s < b),
    "abs": lambda s, a, b: np.sign(s),
    "square": lambda s, a, b: 2 * s,
    "linear": lambda s, a, b: np.full_like(s, a),
    "log": lambda s, a, b: 1 / s,
    "pow": lambda s, a, b: a * b * np.power(s, b - 1) if b else np.zeros_like(s),
    "soft_relu": lambda s, a, b: _sigmoid(a * s),
    "swish": lambda s, a, b: _sigmoid(a * s) * (1 + a * s * _sigmoid(-a * s)),
    "mish": lambda s, a, b: _mish_gate(s) + s * _sigmoid(s) * (1 - _mish_gate(s) ** 2),
    "gelu_erf": lambda s, a, b: _normal_cdf(s) + s * np.exp(-s * s / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda s, a, b: _gelu_gate(s) * (1 + 2 * _GELU_SCALE * (s + 3 * _GELU_CUBIC * s**3) * _gelu_gate(-s)),
    "hardsigmoid": lambda s, a, b: np.where((a * s + b > 0) & (a * s + b < 1), a, 0),
    "hardswish": lambda s, a, b: np.select([a * s + b <= 0, a * s + b >= 1], [0, 1], 2 * a * s + b),
    "relu" + USE_DST: lambda d, a, b: np.where(d > 0 if a else ~(d <= 0), 1, a),
    "elu" + USE_DST: lambda d, a, b: np.where(d > 0, 1, d + a),
    "tanh" + USE_DST: lambda d, a, b: 1 - d * d,
    "logistic" + USE_DST: lambda d, a, b: d * (1 - d),
    "exp" + USE_DST: lambda d, a, b: d,
    "sqrt" + USE_DST: lambda d, a, b: 0.5 / d,
    "clip_v2" + USE_DST: lambda d, a, b: (a < d) & (d < b),
}


def activation(alg: str, source: Array, alpha: float, beta: float) -> Array:
    return np.asarray(_FORWARD[alg.removesuffix(USE_DST)](source, alpha, beta), np.float64)


def derivative(alg: str, data: Array, alpha: float, beta: float) -> Array:
    return np.asarray(_DERIVATIVES[alg](data, alpha, beta), np.float64)
