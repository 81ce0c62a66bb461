"""Logsumexp. The result keeps its axes. No probability comes from it, since a large one has rounded them away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import losses as plain
from primlet.primitives.functions.operation import FunctionOperation
from primlet.primitives.request import Arguments
from primlet.torch.ops import softmax
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, wanted_bias_shape, widened


def one_per_row(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> Tensor:
    return x.new_empty([1 if dim - x.ndim in axes else extent for dim, extent in enumerate(x.shape)], dtype=dtype)


def _forward_operation(arguments: Arguments) -> FunctionOperation:
    arguments["keepdims"] = True
    return plain.LOGSUMEXP


def backward_operator(schema: str, operation: FunctionOperation, typed_by: int) -> Operator[Tensor]:
    """The gradient has the type of x, or for integers that of the argument at `typed_by`."""

    def dtype(arguments: Sequence[Any]) -> Any:
        return arguments[0 if arguments[0].is_floating_point() else typed_by].dtype

    def choose(arguments: Arguments) -> FunctionOperation:
        arguments["dtype"] = dtype(list(arguments.values()))
        return operation

    return Operator(schema, Kernel(schema, choose).run, lambda *given: torch.empty_like(given[0], dtype=dtype(given)))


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


_SCHEMA = f"logsumexp(Tensor x, int[] axes, ScalarType dtype, {SCHEMA}) -> Tensor"
FORWARD: Operator[Tensor] = Operator(
    _SCHEMA,
    Kernel(_SCHEMA, _forward_operation).run,
    one_per_row,
    keep=lambda needs, result, x, axes, dtype, *pre_ops: (x, result, axes, *pre_ops),
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
_BACKWARD_SCHEMA = f"(Tensor x, Tensor result, Tensor d_result, int[] axes, {SCHEMA}) -> Tensor"
BACKWARD = backward_operator(f"logsumexp_gradient{_BACKWARD_SCHEMA}", plain.LOGSUMEXP_BACKWARD, typed_by=1)
SHARD_BACKWARD = backward_operator(f"logsumexp_backward{_BACKWARD_SCHEMA}", plain.SHARD_BACKWARD, typed_by=1)
"""d_result * exp(z - result), whatever `result` is. Stored programs know it by these names."""
