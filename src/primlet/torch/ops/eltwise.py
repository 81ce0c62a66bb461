"""The eltwise functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.post_ops import EltwiseOp
from primlet.primitives.functions import elementwise as plain
from primlet.torch.ops.batching import batch_first
from primlet.torch.ops.curvatures import curvature
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, check_memory
from primlet.torch.ops.pre_ops import real_type

_SCHEMA = "eltwise(Tensor x, str alg, Scalar? alpha, Scalar? beta, ScalarType? dtype=None) -> Tensor"
_BACKWARD_SCHEMA = "eltwise_backward(Tensor x, Tensor dy, str alg, Scalar? alpha, Scalar? beta) -> Tensor"


def _keep(needs: Needs, y: Tensor, x: Tensor, alg: str, alpha: Any, beta: Any, *_: Any) -> Sequence[Any]:
    return y if alg.endswith("_use_dst_for_bwd") else x, alg, alpha, beta


def _second_gradient(needs: Needs, d_dx: Tensor, x: Tensor, dy: Tensor, *function: Any) -> Gradients:
    check_memory("x", x)
    check_memory("dy", dy)
    x = x.to(real_type(x.dtype, dy.dtype))
    bend = curvature(EltwiseOp(*function), x) if "x" in needs else None
    return {
        "x": torch.zeros_like(x) if bend is None else bend * dy * d_dx,
        "dy": BACKWARD(x, d_dx, *function) if "dy" in needs else None,
    }


def _batched_backward(size: int, dims: Sequence[Any], x: Tensor, dy: Tensor, *options: Any) -> Any:
    return BACKWARD(batch_first(x, dims[0], size), batch_first(dy, dims[1], size), *options)


FORWARD: Operator[Tensor] = Operator(
    _SCHEMA,
    Kernel(_SCHEMA, plain.ELTWISE).run,
    lambda x, alg, alpha, beta, dtype=None: torch.empty_like(x, dtype=dtype),
    keep=_keep,
    gradient=lambda needs, dy, data, *options: {"x": BACKWARD(data, dy, *options)},
    batched=lambda size, dims, x, *options: FORWARD(batch_first(x, dims[0], size), *options),
)
BACKWARD: Operator[Tensor] = Operator(
    _BACKWARD_SCHEMA,
    Kernel(_BACKWARD_SCHEMA, plain.ELTWISE_BACKWARD).run,
    lambda x, *_: torch.empty_like(x),
    keep=lambda needs, dx, *arguments: arguments,
    gradient=_second_gradient,
    batched=_batched_backward,
)
