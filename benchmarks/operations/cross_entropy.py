"""Cross-entropy, forward and then backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.verbose.formats import format_dims


@dataclass(frozen=True)
class CrossEntropy(Benchmark):
    """The mean loss and its gradient. Every contender allocates the gradient, as autograd does."""

    shape: tuple[int, int]
    dtype: str

    peer_roundings = 24  # torch rounds log-probabilities of about -20 to the logits' type

    def __str__(self) -> str:
        return f"cross-entropy and gradient {self.dtype} {format_dims(self.shape)}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [
            pl.MemoryDesc(self.shape, self.dtype),
            pl.MemoryDesc(self.shape[:1], "s64"),
            pl.MemoryDesc(self.shape, self.dtype),
        ]

    @property
    def bytes_moved(self) -> int:
        """Each direction reads the logits."""
        return super().bytes_moved + self.tensors[0].size

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        return [2 * normal(self.shape), abs(normal(self.shape[:1])) * 1e6 % (self.shape[1] - 1)]

    def expected(self, *inputs: Any) -> Expected:
        logits, labels = inputs
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        probabilities, is_label = weights / weights.sum(-1, keepdims=True), np.arange(self.shape[1]) == labels[:, None]
        return Expected((probabilities - is_label) / self.shape[0], (probabilities + is_label) / self.shape[0])

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        def run(logits: Any, labels: Any, _: Any) -> Any:
            pl.cross_entropy(logits, labels)
            return pl.cross_entropy_backward(logits, labels, 1.0)

        return run, str(pl.explain(pl.cross_entropy_backward, *operands[:2], 1.0).impl_name)

    def in_torch(self) -> Run:
        return gradient_of(_torch_loss)

    def in_compiled_torch(self) -> Run:
        return gradient_of(compiled_in_torch(_torch_loss))


def _torch_loss(logits: Any, labels: Any) -> Any:
    import torch

    return torch.nn.functional.cross_entropy(logits, labels)


def gradient_of(loss: Callable[[Any, Any], Any]) -> Run:
    import torch

    def run(logits: Any, labels: Any, _: Any) -> Any:
        logits = logits.detach().requires_grad_()
        return torch.autograd.grad(loss(logits, labels), logits)[0]

    return run
