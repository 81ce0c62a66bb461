"""Logsumexp. The result keeps its axes and has at least 32 bits, since its error is the gradient's relative error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import losses as plain
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, finite, wanted_bias_shape


def one_per_row(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> Tensor:
    return x.new_empty([1 if dim - x.ndim in axes else extent for dim, extent in enumerate(x.shape)], dtype=dtype)


def _forward(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *pre_ops: Any) -> Any:
    return plain.logsumexp(x, tuple(axes), keepdims=True, out=one_per_row(x, axes, dtype), **PreOps(*pre_ops).keywords)


def _backward_result(x: Tensor, result: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, dtype=(x if x.is_floating_point() else result).dtype)


def _backward(x: Tensor, result: Tensor, d_result: Tensor, axes: Sequence[int], *pre_ops: Any) -> Any:
    dx = _backward_result(x, result)
    return plain.logsumexp_backward(x, result, d_result, tuple(axes), out=dx, **PreOps(*pre_ops).keywords)


def logit_gradient(x: Tensor, result: Tensor, d_result: Tensor, pre_ops: PreOps) -> Tensor:
    shifted = pre_ops.logits(finite(x, result.dtype)) - result
    return d_result * pre_ops.hidden(shifted, -torch.inf).exp()  # a row that is all masked has a result of -inf


def _gradient(
    needs: Needs, d_result: Tensor, x: Tensor, result: Tensor, axes: Sequence[int], *fields: Any
) -> Gradients:
    pre_ops = PreOps(*fields)
    if is_gradient_transformed() or "bias" in needs:
        dz = logit_gradient(x, result, d_result, pre_ops)
        return pre_ops.gradients(needs, dz, x, axes, wanted_bias_shape(needs, pre_ops))
    dx = BACKWARD(x, result, d_result, axes, *pre_ops)
    return {"x": dx} | pre_ops.temperature_gradient(needs, dx, x, axes)


FORWARD: Operator[Tensor] = Operator(
    f"logsumexp(Tensor x, int[] axes, ScalarType dtype, {SCHEMA}) -> Tensor",
    _forward,
    one_per_row,
    keep=lambda needs, result, x, axes, dtype, *pre_ops: (x, result, axes, *pre_ops),
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
BACKWARD = Operator(
    f"logsumexp_backward(Tensor x, Tensor result, Tensor d_result, int[] axes, {SCHEMA}) -> Tensor",
    _backward,
    _backward_result,
)
