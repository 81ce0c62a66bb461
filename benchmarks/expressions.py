"""A case as its users would write it in an array library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from benchmarks.cases import ALPHA, BETA, DST_SCALE, RESULT_SCALE, Case
from primlet.core.data_types import DataType


def torch_type(dtype: str) -> Any:
    import torch

    return getattr(torch, DataType.of(dtype).numpy.name)


def in_torch(case: Case) -> Callable[..., Any]:
    import torch

    result_type, axis = torch_type(case.quantise_to or case.dtype), case.axis

    def quantised(x: Any) -> Any:
        scaled = torch.relu(torch.softmax(x, axis, torch.float32) * (RESULT_SCALE * ALPHA) + BETA) / DST_SCALE
        return (scaled if result_type.is_floating_point else scaled.round().clamp(0, 255)).to(result_type)

    if case.backward:
        return lambda y, dy: torch._softmax_backward_data(dy, y, axis, result_type)
    return quantised if case.quantise_to else lambda x: torch.softmax(x, axis)


def in_dpnp(case: Case) -> Callable[..., Any]:
    import dpnp

    def forward(x: Any) -> Any:
        weights = dpnp.exp(x - x.max(case.axis, keepdims=True))
        y = weights / weights.sum(case.axis, keepdims=True)
        if case.quantise_to:
            return dpnp.rint(dpnp.maximum(y * (RESULT_SCALE * ALPHA) + BETA, 0) / DST_SCALE).astype("u1")
        return y

    return (lambda y, dy: y * (dy - (y * dy).sum(case.axis, keepdims=True))) if case.backward else forward
