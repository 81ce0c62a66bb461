"""The eltwise functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import elementwise as plain
from primlet.torch.ops.batching import batch_first
from primlet.torch.ops.operator import Needs, Operator


def _result(x: Tensor, alg: str, alpha: float | None, beta: float | None, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(x, dtype=dtype)


def kernel(x: Tensor, alg: str, alpha: float | None, beta: float | None, dtype: torch.dtype | None = None) -> Tensor:
    y = torch.empty_like(x, dtype=dtype)
    plain.eltwise(x, alg, alpha=alpha, beta=beta, out=y)
    return y


def _backward(x: Tensor, dy: Tensor, alg: str, alpha: float | None, beta: float | None) -> Any:
    return plain.eltwise_backward(x, dy, alg, alpha=alpha, beta=beta, out=torch.empty_like(x))


def _keep(
    needs: Needs, y: Tensor, x: Tensor, alg: str, alpha: float | None, beta: float | None, *_: Any
) -> Sequence[Any]:
    return y if alg.endswith("_use_dst_for_bwd") else x, alg, alpha, beta


def _batched_backward(size: int, dims: Sequence[Any], x: Tensor, dy: Tensor, *options: Any) -> Any:
    return BACKWARD(batch_first(x, dims[0], size), batch_first(dy, dims[1], size), *options)


FORWARD: Operator[Tensor] = Operator(
    "eltwise(Tensor x, str alg, Scalar? alpha, Scalar? beta, ScalarType? dtype=None) -> Tensor",
    kernel,
    _result,
    keep=_keep,
    gradient=lambda needs, dy, data, *options: {"x": BACKWARD(data, dy, *options)},
    batched=lambda size, dims, x, *options: FORWARD(batch_first(x, dims[0], size), *options),
)
BACKWARD: Operator[Tensor] = Operator(
    "eltwise_backward(Tensor x, Tensor dy, str alg, Scalar? alpha, Scalar? beta) -> Tensor",
    _backward,
    lambda x, *_: torch.empty_like(x),
    batched=_batched_backward,
)
