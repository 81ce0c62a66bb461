"""Logsumexp. The result keeps its axes. No probability comes from it, since a large one has rounded them away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import losses as plain
from primlet.torch.ops import softmax
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, wanted_bias_shape, widened


def one_per_row(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> Tensor:
    return x.new_empty([1 if dim - x.ndim in axes else extent for dim, extent in enumerate(x.shape)], dtype=dtype)


def _forward(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *pre_ops: Any) -> Any:
    return plain.logsumexp(x, tuple(axes), keepdims=True, out=one_per_row(x, axes, dtype), **PreOps(*pre_ops).keywords)


def _backward_result(x: Tensor, result: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, dtype=(x if x.is_floating_point() else result).dtype)


def _backward(x: Tensor, result: Tensor, d_result: Tensor, axes: Sequence[int], *pre_ops: Any) -> Any:
    dx = _backward_result(x, result)
    return plain.logsumexp_backward(x, result, d_result, tuple(axes), out=dx, **PreOps(*pre_ops).keywords)


def _shard_backward(x: Tensor, peak: Tensor, slope: Tensor, axes: Sequence[int], *pre_ops: Any) -> Any:
    dx = _backward_result(x, peak)
    return plain.logsumexp_backward_of_shard(x, peak, slope, tuple(axes), dx, **PreOps(*pre_ops).keywords)


def _probabilities(x: Tensor, result: Tensor, axes: Sequence[int], pre_ops: PreOps) -> Tensor:
    """As from the kernel: a row of -inf has zeros, and beside +inf a finite logit has 0."""
    is_outweighed = result.isposinf() & (pre_ops.logits(x.detach().to(result.dtype)) < torch.inf)
    return softmax.FORWARD(x, axes, False, True, result.dtype, *pre_ops).masked_fill(is_outweighed, 0.0)


def _gradient(
    needs: Needs, d_result: Tensor, x: Tensor, result: Tensor, axes: Sequence[int], *fields: Any
) -> Gradients:
    pre_ops = PreOps(*fields)
    if is_gradient_transformed() or "bias" in needs:
        dz = d_result * _probabilities(x, result, axes, pre_ops)
        dx, d_bias = pre_ops.gradients(dz, x, wanted_bias_shape(needs, pre_ops))
    else:
        dx, d_bias = BACKWARD(widened(x, result.dtype, needs), result, d_result, axes, *pre_ops), None
    d_temperatures = pre_ops.from_moments(moments(dx, x, axes)) if "temperatures" in needs else None
    return {"x": dx, "bias": d_bias, "temperatures": d_temperatures}


FORWARD: Operator[Tensor] = Operator(
    f"logsumexp(Tensor x, int[] axes, ScalarType dtype, {SCHEMA}) -> Tensor",
    _forward,
    one_per_row,
    keep=lambda needs, result, x, axes, dtype, *pre_ops: (x, result, axes, *pre_ops),
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
_BACKWARD_SCHEMA = f"(Tensor x, Tensor result, Tensor d_result, int[] axes, {SCHEMA}) -> Tensor"
BACKWARD = Operator(f"logsumexp_gradient{_BACKWARD_SCHEMA}", _backward, _backward_result)
SHARD_BACKWARD = Operator(f"logsumexp_backward{_BACKWARD_SCHEMA}", _shard_backward, _backward_result)
"""d_result * exp(z - result), whatever `result` is. Stored programs know it by these names."""
