"""Logsumexp. The result keeps its axes. No probability comes from it, since a large one has rounded them away."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import losses as plain
from primlet.primitives.functions.operation import FunctionOperation
from primlet.torch.ops import softmax
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, wanted_bias_shape, widened


def one_per_row(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> Tensor:
    return x.new_empty([1 if dim - x.ndim in axes else extent for dim, extent in enumerate(x.shape)], dtype=dtype)


def backward_operator(schema: str, operation: FunctionOperation, typed_by: int) -> Operator[Tensor]:
    kernel = Kernel(schema, operation, typed_by=typed_by)
    return Operator(schema, kernel.run, lambda *given: torch.empty_like(given[0], dtype=kernel.result_type(given)))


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
    Kernel(_SCHEMA, plain.LOGSUMEXP).run,
    one_per_row,
    keep=lambda needs, result, x, axes, dtype, *pre_ops: (x, result, axes, *pre_ops),
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
fill_parts = Kernel(_SCHEMA, plain.LOGSUMEXP, "peak_dst", "dst").run
"""Writes each row's largest logit and log(sum(exp(z - peak))), which a large peak would round away in their sum."""
_BACKWARD_SCHEMA = f"(Tensor x, Tensor result, Tensor d_result, int[] axes, {SCHEMA}) -> Tensor"
BACKWARD = backward_operator(f"logsumexp_gradient{_BACKWARD_SCHEMA}", plain.LOGSUMEXP_BACKWARD, typed_by=1)
SHARD_BACKWARD = backward_operator(f"logsumexp_backward{_BACKWARD_SCHEMA}", plain.SHARD_BACKWARD, typed_by=1)
"""d_result * exp(z - result), whatever `result` is. Stored programs know it by these names."""
shard_backward_into = Kernel(f"logsumexp_backward{_BACKWARD_SCHEMA}", plain.SHARD_BACKWARD, "diff_src").run
