"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import softmax as plain
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, real_type, wanted_bias_shape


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


def keep(needs: Needs, y: Tensor, x: Tensor, axes: Sequence[int], is_log: bool, *options: Any) -> Sequence[Any]:
    """Attention's scores and bias are as large as the result, so they are let go unless a gradient reads them."""
    pre_ops = PreOps.ending(options)
    kept_x = x if pre_ops.softcap is not None or "temperatures" in needs else None
    dtype, bias_shape = (x if x.is_floating_point() else y).dtype, wanted_bias_shape(needs, pre_ops)
    bias_type = dtype if pre_ops.bias is None else pre_ops.bias.dtype
    return y, kept_x, axes, is_log, dtype, bias_shape, bias_type, None, *pre_ops[1:]


def _gradient(needs: Needs, dy: Tensor, y: Tensor, x: Tensor | None, *options: Any) -> Gradients:
    axes, is_log, dtype, bias_shape, _, *fields = options
    pre_ops = PreOps(*fields)
    if is_gradient_transformed():
        real = real_type(dtype, y.dtype)
        terms, shares = gradient_terms(y.to(real), dy.to(real), is_log, pre_ops)
        return pre_ops.gradients(needs, terms - shares * terms.sum(tuple(axes), keepdim=True), x, axes, bias_shape)
    dx, d_bias = BACKWARD(y, dy, None if pre_ops.softcap is None else x, *options)
    return {"x": dx, "bias": d_bias} | pre_ops.temperature_gradient(needs, dx, x, axes)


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
