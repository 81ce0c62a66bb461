"""Log-probabilities with the entropy, and the KL divergence and soft targets with their gradients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from benchmarks.operations.cross_entropy import gradient_of
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.bench.host_arrays import as_tensors
from primlet.verbose.formats import format_dims


def _log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@dataclass(frozen=True)
class LogProbs(Benchmark):
    """One label a row, and the entropy, which is the output that is checked. Both are f32."""

    shape: tuple[int, int]
    dtype: str
    temperature: float | None = None

    def __str__(self) -> str:
        return f"log_probs and entropy {self.dtype} {format_dims(self.shape)}{' with T' * bool(self.temperature)}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [
            pl.MemoryDesc(self.shape, self.dtype),
            *(pl.MemoryDesc(self.shape[:1], each) for each in ("s64", "f32")),
        ]

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        return [2 * normal(self.shape), abs(normal(self.shape[:1])) * 1e6 % (self.shape[1] - 1)]

    def expected(self, *inputs: Any) -> Expected:
        log_q = _log_softmax(inputs[0] / (self.temperature or 1))
        entropy = -(np.exp(log_q) * log_q).sum(-1)
        return Expected(entropy, entropy)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        def run(logits: Any, labels: Any, entropy: Any) -> None:
            pl.log_probs(logits, labels, temperature=self.temperature, entropy_out=entropy)

        return run, str(pl.explain(pl.log_probs, *operands[:2]).impl_name)

    def in_torch(self) -> Run:
        return lambda logits, labels, _: self._expression(logits, labels)[1]

    def in_compiled_torch(self) -> Run:
        compiled = compiled_in_torch(self._expression)
        return lambda logits, labels, _: compiled(logits, labels)[1]

    def _expression(self, logits: Any, labels: Any) -> tuple[Any, Any]:
        log_q = (logits.float() / self.temperature if self.temperature else logits.float()).log_softmax(-1)
        return log_q.gather(-1, labels[:, None]), -(log_q.exp() * log_q).sum(-1)


@dataclass(frozen=True)
class _Distillation(Benchmark):
    """The mean loss of a student's logits against a teacher, and its gradient, which every contender allocates.

    Where torch has the engine's device, ours runs through `primlet.torch` and autograd, as the peers do.
    """

    shape: tuple[int, int]
    dtype: str

    peer_roundings = 24  # torch rounds log-probabilities of about -20 to the logits' type

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(self.shape, self.dtype)] * 3

    @property
    def bytes_moved(self) -> int:
        """Each direction reads both inputs."""
        return 5 * self.tensors[0].size

    def expected(self, *inputs: Any) -> Expected:
        q, p = np.exp(_log_softmax(inputs[0])), self._probabilities(inputs[1])
        return Expected((q * p.sum(-1, keepdims=True) - p) / self.shape[0], (q + p) / self.shape[0])

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        function, arguments = self._plain_call(*operands[:2])
        impl_name = str(pl.explain(function, *arguments).impl_name)
        if engine.device.engine == "sycl":
            return self._plain_run, impl_name
        run = gradient_of(self._our_loss)
        if engine.device.engine == "cuda":
            return run, impl_name
        return lambda *given: run(*as_tensors(self, list(given))).float().numpy(), impl_name

    def in_torch(self) -> Run:
        return gradient_of(self._torch_loss)

    def in_compiled_torch(self) -> Run:
        return gradient_of(compiled_in_torch(self._torch_loss))

    def _plain_run(self, student: Any, teacher: Any, _: Any) -> Any:
        function, arguments = self._plain_call(student, teacher)
        function(*arguments)
        return self._plain_gradient(*arguments)

    @abstractmethod
    def _probabilities(self, teacher: Any) -> Any: ...
    @abstractmethod
    def _plain_call(self, student: Any, teacher: Any) -> tuple[Callable[..., Any], list[Any]]: ...
    @abstractmethod
    def _plain_gradient(self, *arguments: Any) -> Any: ...
    @abstractmethod
    def _our_loss(self, student: Any, teacher: Any) -> Any: ...
    @abstractmethod
    def _torch_loss(self, student: Any, teacher: Any) -> Any: ...


class KlDivergence(_Distillation):
    def __str__(self) -> str:
        return f"kl_divergence and gradient {self.dtype} {format_dims(self.shape)}"

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        teacher = 2 * normal(self.shape)
        return [teacher + normal(self.shape), teacher]

    def _probabilities(self, teacher: Any) -> Any:
        return np.exp(_log_softmax(teacher))

    def _plain_call(self, student: Any, teacher: Any) -> tuple[Callable[..., Any], list[Any]]:
        return pl.kl_divergence, [teacher, student]

    def _plain_gradient(self, *arguments: Any) -> Any:
        return pl.kl_divergence_backward(arguments[0], arguments[1], 1 / self.shape[0])

    def _our_loss(self, student: Any, teacher: Any) -> Any:
        import primlet.torch as pt

        return pt.kl_divergence(teacher, student).mean()

    def _torch_loss(self, student: Any, teacher: Any) -> Any:
        import torch

        log_q, log_p = (each.log_softmax(-1, torch.float32) for each in (student, teacher))
        return torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


class SoftTargets(_Distillation):
    def __str__(self) -> str:
        return f"soft targets and gradient {self.dtype} {format_dims(self.shape)}"

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        weights = library.exp(2 * normal(self.shape))
        return [2 * normal(self.shape), weights / weights.sum(-1)[:, None]]

    def _probabilities(self, teacher: Any) -> Any:
        return teacher

    def _plain_call(self, student: Any, teacher: Any) -> tuple[Callable[..., Any], list[Any]]:
        return pl.cross_entropy, [student, teacher]

    def _plain_gradient(self, *arguments: Any) -> Any:
        return pl.cross_entropy_backward(arguments[0], arguments[1], 1.0)

    def _our_loss(self, student: Any, teacher: Any) -> Any:
        import primlet.torch as pt

        return pt.cross_entropy(student, teacher)

    def _torch_loss(self, student: Any, teacher: Any) -> Any:
        import torch

        return torch.nn.functional.cross_entropy(student, teacher)
