"""The post-op functions as textbooks give them. Nothing here comes from primlet's formulas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


class Function(NamedTuple):
    value: Callable
    """(s, alpha, beta)"""
    terms: Callable = lambda s, alpha, beta, result: abs(result)
    """The magnitudes that its rounding errors are measured against."""
    parameters: tuple[float, ...] = ()
    """A typical alpha and beta, as far as it uses them."""


def _exact(s, alpha, beta, result):
    return np.zeros_like(s)


def _gated(s, alpha, beta, result):
    return abs(s) + abs(result)


def _affine(s, alpha, beta, result):
    return abs(alpha * s) + abs(beta)


def _logistic(s):
    return 1 / (1 + np.exp(-s))


def _softplus(s):
    return np.maximum(s, 0) + np.log1p(np.exp(-abs(s)))


def _gelu_tanh(s, alpha, beta):
    number = s.dtype.type
    return s * _logistic(2 * np.sqrt(2 / np.arccos(number(-1))) * (s + number("0.044715") * s**3))


def _power(s, alpha, beta):
    return np.where(np.isnan(s), s, alpha * np.power(s, np.full_like(s, beta)))


ELTWISE = {
    "relu": Function(lambda s, a, b: np.where(s <= 0, a * s if a else 0, s), parameters=(0.25,)),
    "elu": Function(lambda s, a, b: np.where(s > 0, s, a * np.expm1(s)), parameters=(1.5,)),
    "tanh": Function(lambda s, a, b: np.tanh(s)),
    "logistic": Function(lambda s, a, b: _logistic(s)),
    "exp": Function(lambda s, a, b: np.exp(s)),
    "log": Function(lambda s, a, b: np.log(s)),
    "sqrt": Function(lambda s, a, b: np.sqrt(s)),
    "abs": Function(lambda s, a, b: abs(s), _exact),
    "square": Function(lambda s, a, b: s * s),
    "round": Function(lambda s, a, b: np.rint(s), _exact),
    "linear": Function(lambda s, a, b: a * s + b, _affine, (1.5, -0.25)),
    "clip": Function(lambda s, a, b: np.fmin(np.fmax(s, a), b), _exact, (-0.25, 1.25)),
    "clip_v2": Function(lambda s, a, b: np.fmin(np.fmax(s, a), b), _exact, (-1.5, 0.875)),
    "pow": Function(_power, parameters=(0.75, 1.5)),
    "soft_relu": Function(lambda s, a, b: _softplus(a * s) / a, _gated, (2.0,)),
    "swish": Function(lambda s, a, b: s * _logistic(a * s), _gated, (1.25,)),
    "mish": Function(lambda s, a, b: s * np.tanh(_softplus(s)), _gated),
    "gelu_erf": Function(lambda s, a, b: s * special.ndtr(s.astype(np.float64)), _gated),
    "gelu_tanh": Function(_gelu_tanh, _gated),
    "hardsigmoid": Function(lambda s, a, b: np.clip(a * s + b, 0, 1), _affine, (0.25, 0.5)),
    "hardswish": Function(
        lambda s, a, b: s * np.clip(a * s + b, 0, 1), lambda s, a, b, r: abs(s) * _affine(s, a, b, r), (0.25, 0.5)
    ),
}

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
COMPARISONS = {
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}
BINARY = (
    ARITHMETIC
    | COMPARISONS
    | {
        "max": lambda v, operand: np.where(v > operand, v, operand),
        "min": lambda v, operand: np.where(v < operand, v, operand),
    }
)
