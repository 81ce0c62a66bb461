"""The eltwise functions' second derivatives, in torch's own operations, which can be differentiated in turn.

Each takes the source, alpha and beta. One for an algorithm that ends in "_use_dst_for_bwd" takes the result instead,
and is the derivative by that result of the slope that the kernel finds from it.
"""

from collections.abc import Callable
from math import pi, sqrt

import torch
from torch import Tensor

from primlet.core.errors import UnimplementedError
from primlet.core.post_ops import EltwiseOp

_FLAT_FROM = 1e3
"""Beyond this each bell is 0 in f64. An argument stops here, so that its powers cannot make that 0 * inf."""
_GELU_LINEAR = 2 * sqrt(2 / pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_PIECEWISE_LINEAR = "relu", "abs", "linear", "clip", "clip_v2", "threshold", "threshold_strict", "hardsigmoid"


def curvature(function: EltwiseOp, data: Tensor) -> Tensor | None:
    """None if it is 0 everywhere."""
    if function.alg.removesuffix("_use_dst_for_bwd") in _PIECEWISE_LINEAR:
        return None
    if function.alg not in _CURVATURES:
        raise UnimplementedError(f"{function.alg} has no second derivative, since add_activation takes only the first")
    return _CURVATURES[function.alg](data, function.alpha or 0.0, function.beta or 0.0)


def _bell(t: Tensor) -> Tensor:
    """The logistic function's slope, without cancellation. Its own slope is -bell(t) * tanh(t / 2)."""
    return torch.sigmoid(t) * torch.sigmoid(-t)


def _bounded(s: Tensor) -> Tensor:
    return s.clamp(-_FLAT_FROM, _FLAT_FROM)


def _power(s: Tensor, factor: float, exponent: float) -> Tensor | None:
    return None if exponent in (0, 1) else factor * exponent * (exponent - 1) * s ** (exponent - 2)


def _swish(s: Tensor, alpha: float, _: float) -> Tensor:
    t = _bounded(alpha * s)
    return alpha * _bell(t) * (2 - t * torch.tanh(t / 2))


def _mish(s: Tensor, *_: float) -> Tensor:
    s = _bounded(s)
    soft, rise = -torch.nn.functional.logsigmoid(-s), torch.sigmoid(s)
    return 4 * _bell(2 * soft) * rise * (2 + s * (torch.sigmoid(-s) - 2 * torch.tanh(soft) * rise))


def _gelu_erf(s: Tensor, *_: float) -> Tensor:
    square = _bounded(s).square()
    return torch.exp(-square / 2) * (2 - square) / sqrt(2 * pi)


def _gelu_tanh(s: Tensor, *_: float) -> Tensor:
    s = _bounded(s)
    t, steepness = s * (_GELU_LINEAR + _GELU_CUBIC * s * s), _GELU_LINEAR + 3 * _GELU_CUBIC * s * s
    return _bell(t) * (2 * steepness + s * (6 * _GELU_CUBIC * s - steepness.square() * torch.tanh(t / 2)))


def _hardswish(s: Tensor, alpha: float, beta: float) -> Tensor:
    gate = alpha * s + beta
    return 2 * alpha * ((gate > 0) & (gate < 1)).to(s.dtype)


_CURVATURES: dict[str, Callable[[Tensor, float, float], Tensor | None]] = {
    "elu": lambda s, alpha, _: (alpha * s.clamp(max=0).exp()).masked_fill(s > 0, 0.0),
    "elu_use_dst_for_bwd": lambda d, *_: (d <= 0).to(d.dtype),
    "tanh": lambda s, *_: -8 * _bell(2 * s) * torch.tanh(s),
    "tanh_use_dst_for_bwd": lambda d, *_: -2 * d,
    "logistic": lambda s, *_: -_bell(s) * torch.tanh(s / 2),
    "logistic_use_dst_for_bwd": lambda d, *_: 1 - 2 * d,
    "exp": lambda s, *_: s.exp(),
    "exp_use_dst_for_bwd": lambda d, *_: torch.ones_like(d),
    "log": lambda s, *_: -(s**-2),
    "sqrt": lambda s, *_: _power(s, 1.0, 0.5),
    "sqrt_use_dst_for_bwd": lambda d, *_: -0.5 * d**-2,
    "square": lambda s, *_: torch.full_like(s, 2.0),
    "pow": _power,
    "powi": lambda s, alpha, _: _power(s, 1.0, alpha),
    "soft_relu": lambda s, alpha, _: alpha * _bell(alpha * s),
    "swish": _swish,
    "mish": _mish,
    "gelu_erf": _gelu_erf,
    "gelu_tanh": _gelu_tanh,
    "hardswish": _hardswish,
}
