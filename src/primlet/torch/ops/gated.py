"""Gated activations. Nothing passes from the forward call to the backward one but its arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import gated as plain
from primlet.torch.ops import eltwise
from primlet.torch.ops.batching import batch_first
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import real_type

_FUNCTION = "str alg, Scalar? alpha, Scalar? beta"
_SCHEMA = f"gated(Tensor gate, Tensor up, {_FUNCTION}, ScalarType dtype) -> Tensor"
_BACKWARD_SCHEMA = f"gated_backward(Tensor gate, Tensor up, Tensor dy, {_FUNCTION}) -> (Tensor, Tensor)"


def _gradient_like(gate: Tensor, up: Tensor) -> Tensor:
    """For up. It is laid out as the gate's, so that the kernel's stores to both are wide."""
    return torch.empty_like(gate, dtype=up.dtype)


def _backward(gate: Tensor, up: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    d_up = _gradient_like(gate, up)
    return _run_backward(gate, up, *arguments, d_up), d_up


def _gradient(needs: Needs, dy: Tensor, gate: Tensor, up: Tensor, *function: Any) -> Gradients:
    if not is_gradient_transformed():
        return dict(zip(("gate", "up"), BACKWARD(gate, up, dy, *function)))
    real = real_type(gate.dtype, up.dtype, dy.dtype)
    dy = dy.to(real)
    return {
        "gate": eltwise.BACKWARD(gate.to(real), dy * up, *function) if "gate" in needs else None,
        "up": dy * eltwise.FORWARD(gate, *function, real) if "up" in needs else None,
    }


def _batched(size: int, dims: Sequence[Any], gate: Tensor, up: Tensor, *options: Any) -> Tensor:
    return FORWARD(batch_first(gate, dims[0], size), batch_first(up, dims[1], size), *options)


_run_backward = Kernel(_BACKWARD_SCHEMA, plain.GATED_BACKWARD, "diff_up").run
FORWARD: Operator[Tensor] = Operator(
    _SCHEMA,
    Kernel(_SCHEMA, plain.GATED).run,
    lambda gate, up, alg, alpha, beta, dtype: torch.empty_like(gate, dtype=dtype),
    keep=lambda needs, y, *arguments: arguments[:-1],
    gradient=_gradient,
    batched=_batched,
)
BACKWARD = Operator(
    _BACKWARD_SCHEMA, _backward, lambda gate, up, *_: (torch.empty_like(gate), _gradient_like(gate, up))
)
