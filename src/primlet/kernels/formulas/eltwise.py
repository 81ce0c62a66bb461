"""oneDNN's eltwise functions. To add one, write it here under `@_eltwise`; its parameters come from its signature.

NaN passes through all of them but the clips, which take it to alpha.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite, pi

from primlet.core.ops import Function, Math, Value
from primlet.kernels.formulas import elementary


@dataclass(frozen=True)
class Eltwise:
    forward: Callable[..., Value]
    parameters: tuple[str, ...]
    """Which of alpha and beta it uses."""
    required: tuple[str, ...]
    """Those of them that have no default."""
    rule: str = ""
    obeys_rule: Callable[[float, float], bool] = lambda alpha, beta: True


ELTWISE: dict[str, Eltwise] = {}


def _eltwise(formula: Function) -> Function:
    parameters = list(inspect.signature(formula).parameters.values())[2:]
    required = tuple(each.name for each in parameters if each.default is each.empty)
    ELTWISE[formula.__name__.removesuffix("_")] = Eltwise(formula, tuple(each.name for each in parameters), required)
    return formula


@_eltwise
def relu(math: Math, s: Value, alpha: Value = 0.0) -> Value:
    return math.where(s <= 0.0, math.where(alpha == 0.0, 0.0, alpha * s), s)  # 0 * -inf would be NaN


@_eltwise
def elu(math: Math, s: Value, alpha: Value) -> Value:
    return math.where(s <= 0.0, alpha * elementary.expm1(math, -math.abs(s)), s)


@_eltwise
def tanh(math: Math, s: Value) -> Value:
    return elementary.tanh(math, s)


@_eltwise
def logistic(math: Math, s: Value) -> Value:
    return elementary.logistic(math, s)


@_eltwise
def exp(math: Math, s: Value) -> Value:
    return elementary.exp(math, s)


@_eltwise
def log(math: Math, s: Value) -> Value:
    return elementary.log(math, s)


@_eltwise
def sqrt(math: Math, s: Value) -> Value:
    return math.sqrt(s)


@_eltwise
def abs_(math: Math, s: Value) -> Value:
    return math.abs(s)


@_eltwise
def square(math: Math, s: Value) -> Value:
    return s * s


@_eltwise
def round_(math: Math, s: Value) -> Value:
    return math.rint(s)


@_eltwise
def linear(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return math.fma(s, alpha, beta)


@_eltwise
def clip(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return math.minimum(math.maximum(s, alpha), beta)


@_eltwise
def pow_(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return alpha * elementary.power(math, s, beta)


@_eltwise
def soft_relu(math: Math, s: Value, alpha: Value) -> Value:
    t = alpha * s
    softened = math.maximum(t, 0.0) + elementary.log1p(math, elementary.exp(math, -math.abs(t)))
    return math.where(t >= 88.72283, s, softened / alpha)


@_eltwise
def swish(math: Math, s: Value, alpha: Value) -> Value:
    return s * elementary.logistic(math, alpha * s)


@_eltwise
def mish(math: Math, s: Value) -> Value:
    grown = elementary.exp(math, math.minimum(s, 20.0))  # from 20 on the tanh is 1 in f64
    ratio = grown * (grown + 2.0)
    return s * (ratio / (ratio + 2.0))


@_eltwise
def gelu_erf(math: Math, s: Value) -> Value:
    return s * elementary.normal_cdf(math, s)


@_eltwise
def gelu_tanh(math: Math, s: Value) -> Value:
    k = 2 * (2 / pi) ** 0.5  # (1 + tanh t) / 2 is logistic(2t), which does not cancel
    return s * elementary.logistic(math, s * math.fma(s * s, 0.044715 * k, k))


@_eltwise
def hardsigmoid(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    v = math.fma(s, alpha, beta)
    return math.where(v <= 0.0, 0.0, math.where(v >= 1.0, 1.0, v))


@_eltwise
def hardswish(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return s * hardsigmoid(math, s, alpha, beta)


ELTWISE["pow"] = replace(ELTWISE["pow"], rule="a finite beta", obeys_rule=lambda alpha, beta: isfinite(beta))
ELTWISE["clip"] = replace(ELTWISE["clip"], rule="alpha <= beta", obeys_rule=lambda alpha, beta: alpha <= beta)

# These differ from their namesakes only in the backward direction.
ELTWISE["clip_v2"] = ELTWISE["clip"]
ELTWISE |= {f"{name}_use_dst_for_bwd": ELTWISE[name] for name in ("tanh", "logistic", "exp", "sqrt", "clip_v2")}
ELTWISE |= {
    f"{name}_use_dst_for_bwd": replace(ELTWISE[name], rule="alpha >= 0", obeys_rule=lambda alpha, beta: alpha >= 0)
    for name in ("relu", "elu")
}
