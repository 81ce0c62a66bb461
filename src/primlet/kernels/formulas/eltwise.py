"""The eltwise functions. To add one, write it here under `@_eltwise`, and its derivative under `@_backward`.

Its parameters come from its signature. NaN passes through every function but `threshold_strict` and the powers with
the exponent 0. An infinity gives the function's limit.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf, isfinite, pi
from typing import Any

from primlet.core.ops import Function, Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.gates import Gate


@dataclass(frozen=True)
class Eltwise:
    forward: Callable[..., Value]
    """`forward(math, s, *parameters)`"""
    parameters: tuple[str, ...]
    """Which of alpha and beta it uses."""
    required: tuple[str, ...]
    """Those of them that have no default."""
    backward: Callable[..., Value] | None = None
    """`backward(math, g, s, *parameters)`: the incoming gradient times the derivative."""
    uses_dst: bool = False
    """Whether `backward` takes the forward result in place of `s`."""
    rule: str = ""
    obeys_rule: Callable[[float, float], bool] = lambda alpha, beta: True
    takes_nan: bool = False
    """Whether a parameter may be NaN, because it is only compared or copied."""
    keeps_integers: bool = False
    """Whether whole parameters take integers to integers, by the operations that `integers.py` has."""
    fixes: Callable[[float, float], Mapping[str, float]] = lambda alpha, beta: {}
    """The parameters to compile in. They reach both formulas as Python numbers, and the others as values."""


ELTWISE: dict[str, Eltwise] = {}


def _name(formula: Callable[..., Value]) -> str:
    return formula.__name__.removesuffix("_")


def _eltwise(**fields: Any) -> Callable[[Function], Function]:
    def register(formula: Function) -> Function:
        parameters = list(inspect.signature(formula).parameters.values())[2:]
        required = tuple(each.name for each in parameters if each.default is each.empty)
        ELTWISE[_name(formula)] = Eltwise(formula, tuple(each.name for each in parameters), required, **fields)
        return formula

    return register


def _backward(
    forward: Callable[..., Value], *, uses_dst: bool = False, **fields: Any
) -> Callable[[Function], Function]:
    def register(formula: Function) -> Function:
        name = _name(forward) + "_use_dst_for_bwd" * uses_dst
        ELTWISE[name] = replace(ELTWISE[_name(forward)], backward=formula, uses_dst=uses_dst, **fields)
        return formula

    return register


# Otherwise the result's sign does not tell the source's.
_KEEPS_SIGN: dict[str, Any] = {"rule": "alpha >= 0", "obeys_rule": lambda alpha, beta: alpha >= 0}
_ORDERED: dict[str, Any] = {"rule": "alpha <= beta", "obeys_rule": lambda alpha, beta: alpha <= beta}


@_eltwise(keeps_integers=True)
def relu(math: Math, s: Value, alpha: Value = 0.0) -> Value:
    return math.where(s <= 0.0, math.where(alpha == 0.0, 0.0, alpha * s), s)  # 0 * -inf would be NaN


@_backward(relu)
@_backward(relu, uses_dst=True, **_KEEPS_SIGN)
def _(math: Math, g: Value, s: Value, alpha: Value) -> Value:
    # Without a slope it is flat, even where g is infinite. At NaN both cases are torch's.
    return math.where(alpha == 0.0, math.where(s <= 0.0, 0.0, g), math.where(s > 0.0, g, alpha * g))


@_eltwise()
def elu(math: Math, s: Value, alpha: Value) -> Value:
    return math.where(s <= 0.0, alpha * elementary.expm1(math, s), s)


@_backward(elu)
def _(math: Math, g: Value, s: Value, alpha: Value) -> Value:
    return math.where(s > 0.0, g, g * (alpha * elementary.exp(math, s)))


@_backward(elu, uses_dst=True, **_KEEPS_SIGN)
def _(math: Math, g: Value, d: Value, alpha: Value) -> Value:
    return math.where(d > 0.0, g, g * (d + alpha))


@_eltwise()
def tanh(math: Math, s: Value) -> Value:
    return elementary.tanh(math, s)


@_backward(tanh)
def _(math: Math, g: Value, s: Value) -> Value:
    return g * (4.0 * Gate.at(math, 2.0 * s).slope())


@_backward(tanh, uses_dst=True)
def _(math: Math, g: Value, d: Value) -> Value:
    return g * ((1.0 - d) * (1.0 + d))


@_eltwise()
def logistic(math: Math, s: Value) -> Value:
    return Gate.at(math, s).value()


@_backward(logistic)
def _(math: Math, g: Value, s: Value) -> Value:
    return g * Gate.at(math, s).slope()


@_backward(logistic, uses_dst=True)
def _(math: Math, g: Value, d: Value) -> Value:
    return g * (d * (1.0 - d))


@_eltwise()
def exp(math: Math, s: Value) -> Value:
    return elementary.exp(math, s)


@_backward(exp)
def _(math: Math, g: Value, s: Value) -> Value:
    return g * elementary.exp(math, s)


@_backward(exp, uses_dst=True)
def _(math: Math, g: Value, d: Value) -> Value:
    return g * d


@_eltwise()
def log(math: Math, s: Value) -> Value:
    return elementary.log(math, s)


@_backward(log)
def _(math: Math, g: Value, s: Value) -> Value:
    return g / s


@_eltwise()
def sqrt(math: Math, s: Value) -> Value:
    return math.sqrt(s)


@_backward(sqrt)
def _(math: Math, g: Value, s: Value) -> Value:
    return g / (2.0 * math.sqrt(s))


@_backward(sqrt, uses_dst=True)
def _(math: Math, g: Value, d: Value) -> Value:
    return g / (2.0 * d)


@_eltwise(keeps_integers=True)
def abs_(math: Math, s: Value) -> Value:
    return math.abs(s)


@_backward(abs_)
def _(math: Math, g: Value, s: Value) -> Value:
    return math.where(s > 0.0, g, math.where(s < 0.0, -g, 0.0))


@_eltwise(keeps_integers=True)
def square(math: Math, s: Value) -> Value:
    return s * s


@_backward(square)
def _(math: Math, g: Value, s: Value) -> Value:
    return 2.0 * (s * g)


@_eltwise(keeps_integers=True)
def round_(math: Math, s: Value) -> Value:
    return math.rint(s)


@_eltwise(keeps_integers=True)
def linear(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return math.fma(s, alpha, beta)


@_backward(linear)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    return alpha * g


@_eltwise(keeps_integers=True, **_ORDERED)
def clip(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    s = math.where(s < alpha, alpha, s)  # each line keeps NaN, and is one instruction on x86
    return math.where(s > beta, beta, s)


@_backward(clip)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where((s > alpha) & (s <= beta), g, 0.0)


@_eltwise(keeps_integers=True, **_ORDERED)
def clip_v2(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return clip(math, s, alpha, beta)


@_backward(clip_v2)
@_backward(clip_v2, uses_dst=True)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where((s > alpha) & (s < beta), g, 0.0)


@_eltwise(keeps_integers=True, takes_nan=True)
def threshold(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where(s <= alpha, beta, s)


@_backward(threshold)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where(s <= alpha, 0.0, g)


@_eltwise(keeps_integers=True, takes_nan=True)
def threshold_strict(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where(s > alpha, s, beta)


@_backward(threshold_strict)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    return math.where(s > alpha, g, 0.0)


_SIMPLE_EXPONENTS = (-2, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4)


def _is_simple(exponent: Value) -> bool:
    return isinstance(exponent, int | float) and exponent in _SIMPLE_EXPONENTS


@_eltwise(
    rule="a finite beta",
    obeys_rule=lambda alpha, beta: isfinite(beta),
    fixes=lambda alpha, beta: {"beta": beta} if _is_simple(beta) else {},
)
def pow_(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return alpha * (elementary.half_integer_power if _is_simple(beta) else elementary.power)(math, s, beta)


@_backward(pow_)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    lower = beta - 1.0
    if _is_simple(beta):
        return g * (alpha * beta * elementary.half_integer_power(math, s, lower))
    gradient = g * (alpha * beta * elementary.power(math, s, lower, beta - (lower + 1.0)))
    return math.where(beta == 0.0, 0.0, gradient)


@_eltwise(
    rule="an integer exponent that fits in 32 bits",
    obeys_rule=lambda alpha, beta: -(2**31) <= alpha < 2**31 and alpha == int(alpha),
    fixes=lambda alpha, beta: {"alpha": alpha},
)
def powi(math: Math, s: Value, alpha: float) -> Value:
    return elementary.integer_power(math, s, int(alpha))


@_backward(powi)
def _(math: Math, g: Value, s: Value, alpha: float) -> Value:
    if alpha == 0:
        return elementary.filled_like(math, g, 0.0)
    return g if alpha == 1 else float(alpha) * elementary.integer_power(math, s, int(alpha) - 1) * g


@_eltwise()
def soft_relu(math: Math, s: Value, alpha: Value) -> Value:
    gate = Gate.at_product(math, alpha, s)
    rectified = math.where(gate.argument > 0.0, s, 0.0)
    return math.fma(elementary.log1p(math, gate.decay), math.quotient(1.0, alpha), rectified)


@_backward(soft_relu)
def _(math: Math, g: Value, s: Value, alpha: Value) -> Value:
    return g * Gate.at_product(math, alpha, s).value()


def _gated(math: Math, s: Value, gate: Value, argument: Value) -> Value:
    """s * gate, and 0 where the gate's argument is -inf. Testing the gate itself would have to wait for it."""
    return math.where(argument == -inf, 0.0, s) * gate


@_eltwise()
def swish(math: Math, s: Value, alpha: Value) -> Value:
    gate = Gate.at_product(math, alpha, s)
    return _gated(math, s, gate.value(), gate.argument)


@_backward(swish)
def _(math: Math, g: Value, s: Value, alpha: Value) -> Value:
    gate = Gate.at_product(math, alpha, s)
    return g * gate.slope_of_gated(gate.argument)


_MISH_IS_LINEAR = 21.0  # from here on its tanh is 1 in f64


@_eltwise()
def mish(math: Math, s: Value) -> Value:
    grown = elementary.exp(math, math.minimum(s, _MISH_IS_LINEAR))
    ratio = math.fma(grown, grown, grown + grown)
    return _gated(math, s, math.quotient(ratio, ratio + 2.0), s)


@_backward(mish)
def _(math: Math, g: Value, s: Value) -> Value:
    s = math.where(s > _MISH_IS_LINEAR, _MISH_IS_LINEAR, s)
    grown = elementary.exp(math, s)
    ratio = math.fma(grown, grown, grown + grown)
    share = math.quotient(1.0, ratio + 2.0)
    return g * (math.fma(4.0 * math.maximum(s, -1e3), math.fma(grown, grown, grown) * share, ratio) * share)


@_eltwise()
def gelu_erf(math: Math, s: Value) -> Value:
    distance = math.minimum(math.abs(s), elementary.NORMAL_TAIL_END[math.real])
    tail = elementary.gaussian(math, distance) * elementary.scaled_normal_tail(math, distance)
    return math.fma(-distance, tail, math.where(s < 0.0, 0.0, s))


@_backward(gelu_erf)
def _(math: Math, g: Value, s: Value) -> Value:
    end = elementary.NORMAL_TAIL_END[math.real]
    distance = math.minimum(math.abs(s), end)  # as in the function, so that a kernel with both has one exponential
    distance_or_nan = math.where(math.abs(s) > end, end, math.abs(s))
    terms = math.fma(distance_or_nan, -((2 * pi) ** -0.5), elementary.scaled_normal_tail(math, distance))
    tail = elementary.gaussian(math, distance) * terms
    return g * math.where(s < 0.0, tail, 1.0 - tail)


# (1 + tanh t) / 2 is logistic(2t), which does not cancel. These are the coefficients of 2t.
_GELU_LINEAR = 2 * (2 / pi) ** 0.5
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@_eltwise()
def gelu_tanh(math: Math, s: Value) -> Value:
    return _gated(math, s, Gate.at_cubic(math, s, _GELU_LINEAR, _GELU_CUBIC).value(), s)


@_backward(gelu_tanh)
def _(math: Math, g: Value, s: Value) -> Value:
    steepness = s * math.fma(s * s, 3 * _GELU_CUBIC, _GELU_LINEAR)
    return g * Gate.at_cubic(math, s, _GELU_LINEAR, _GELU_CUBIC).slope_of_gated(steepness)


@_eltwise()
def hardsigmoid(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    return clip(math, math.fma(s, alpha, beta), 0.0, 1.0)


@_backward(hardsigmoid)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    v = math.fma(s, alpha, beta)
    return math.where((v > 0.0) & (v < 1.0), alpha * g, 0.0)


@_eltwise()
def hardswish(math: Math, s: Value, alpha: Value, beta: Value) -> Value:
    gate = hardsigmoid(math, s, alpha, beta)
    return math.where(gate == 0.0, gate, s * gate)  # 0 * inf would be NaN


@_backward(hardswish)
def _(math: Math, g: Value, s: Value, alpha: Value, beta: Value) -> Value:
    v = math.fma(s, alpha, beta)
    return math.where(v <= 0.0, 0.0, math.where(v >= 1.0, g, g * math.fma(s, 2.0 * alpha, beta)))
