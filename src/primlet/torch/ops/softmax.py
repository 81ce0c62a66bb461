"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import softmax as plain
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, real_type, wanted_bias_shape


def _forward(x: Tensor, axes: Sequence[int], is_log: bool, inf_as_zero: bool, dtype: torch.dtype, *pre_ops: Any) -> Any:
    y, keywords = torch.empty_like(x, dtype=dtype), PreOps(*pre_ops).keywords
    if is_log:
        return plain.log_softmax(x, tuple(axes), out=y, **keywords)
    return plain.softmax(x, tuple(axes), inf_as_zero=inf_as_zero, out=y, **keywords)


def _backward_results(
    y: Tensor,
    dy: Tensor,
    x: Tensor | None,
    axes: Sequence[int],
    is_log: bool,
    dtype: torch.dtype,
    bias_shape: Sequence[int] | None,
    bias_type: torch.dtype,
    *pre_ops: Any,
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(y, dtype=dtype), y.new_empty((0,) if bias_shape is None else bias_shape, dtype=bias_type)


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    y, dy, x, axes, is_log, _, bias_shape, _, *pre_ops = arguments
    dx, d_bias = _backward_results(*arguments)
    wanted, keywords = None if bias_shape is None else d_bias, PreOps(*pre_ops).keywords
    function = plain.log_softmax_backward if is_log else plain.softmax_backward
    function(y, dy, tuple(axes), x=x, diff_bias=wanted, out=dx, **keywords)
    return dx, d_bias


def keep(
    needs: Needs, y: Tensor, x: Tensor, axes: Sequence[int], is_log: bool, inf_as_zero: bool, *options: Any
) -> Sequence[Any]:
    """Attention's scores and bias are as large as the result, so they are let go unless a gradient reads them.

    A result that is too narrow for a temperature's or a wider bias's gradient is let go instead, and computed again.
    """
    pre_ops, real, learns_temperature = PreOps.ending(options), real_type(x.dtype, y.dtype), "temperatures" in needs
    dtype = real if learns_temperature else (x if x.is_floating_point() else y).dtype
    bias_shape, bias_type = wanted_bias_shape(needs, pre_ops), dtype if pre_ops.bias is None else pre_ops.bias.dtype
    settings = inf_as_zero, axes, is_log, dtype, bias_shape, bias_type
    if y.dtype != real and (learns_temperature or ("bias" in needs and bias_type.itemsize > y.dtype.itemsize)):
        return None, x, *settings, *pre_ops
    return y, x if pre_ops.softcap is not None or learns_temperature else None, *settings, None, *pre_ops[1:]


def restored(
    forward: Callable[..., Tensor], y: Tensor | None, dy: Tensor, x: Any, inf_as_zero: bool, options: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    """y and dy, from what `keep` has kept."""
    if y is not None:
        return y, dy
    real = real_type(x.dtype, dy.dtype)
    return forward(x, *options[:2], inf_as_zero, real, *PreOps.ending(options)), dy.to(real)


def _gradient(needs: Needs, dy: Tensor, kept_y: Tensor | None, x: Any, inf_as_zero: bool, *options: Any) -> Gradients:
    axes, is_log, dtype, bias_shape, _, *fields = options
    pre_ops, (y, dy) = PreOps(*fields), restored(FORWARD, kept_y, dy, x, inf_as_zero, options)
    if is_gradient_transformed():
        real = real_type(dtype, y.dtype)
        terms, shares = gradient_terms(y.to(real), dy.to(real), is_log, pre_ops)
        dx, d_bias = pre_ops.gradients(terms - shares * terms.sum(tuple(axes), keepdim=True), x, bias_shape)
    else:
        dx, d_bias = BACKWARD(y, dy, None if pre_ops.softcap is None else x, *options)
    if "temperatures" not in needs:
        return {"x": dx, "bias": d_bias}
    return {
        "x": dx,
        "bias": d_bias,
        "temperatures": pre_ops.from_moments(_moments(y, dy, x, dx, axes, is_log, pre_ops)),
    }


def _moments(
    y: Tensor, dy: Tensor, x: Tensor, dx: Tensor, axes: Sequence[int], is_log: bool, pre_ops: PreOps
) -> Tensor:
    if pre_ops.softcap is not None:  # its slope is 0 at a large offset
        return moments(dx, x, axes)
    mean = moments(y.exp() if is_log else y, x, axes).detach().nan_to_num()
    if not is_log:
        return moments(dx, x, axes, mean)
    # A log-softmax's dx falls short of summing to 0 by the dy of its hidden entries.
    lost = dy.where(~pre_ops.hidden(x.isfinite(), False), 0.0).sum(tuple(axes), keepdim=True)
    return moments(dx, x, axes, mean) - mean * lost * pre_ops.factor(dx.dtype)


def gradient_terms(y: Tensor, dy: Tensor, is_log: bool, pre_ops: PreOps) -> tuple[Tensor, Tensor]:
    """The gradient by the logits is terms - shares * sum(terms), and the shares are the probabilities."""
    return (dy, y.exp()) if is_log else (y * pre_ops.hidden(dy), y)


FORWARD: Operator[Tensor] = Operator(
    f"softmax(Tensor x, int[] axes, bool is_log, bool inf_as_zero, ScalarType dtype, {SCHEMA}) -> Tensor",
    _forward,
    lambda x, axes, is_log, inf_as_zero, dtype, *_: torch.empty_like(x, dtype=dtype),
    keep=keep,
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
BACKWARD = Operator(
    "softmax_backward(Tensor y, Tensor dy, Tensor? x, int[] axes, bool is_log, ScalarType dtype, "
    f"SymInt[]? bias_shape, ScalarType bias_type, {SCHEMA}) -> (Tensor, Tensor)",
    _backward,
    _backward_results,
)
