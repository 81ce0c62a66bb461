"""Layer norm and RMS norm, with a weight, and for layer norm a bias."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from benchmarks import onednn
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.verbose.formats import format_dims

EPS = 1e-5
"""ONNX's default."""


@dataclass(frozen=True)
class Norm(Benchmark):
    """Backward also gives the gradients of the weight and the bias. Only the main result is checked."""

    function: str
    """layer_norm or rms_norm."""
    shape: tuple[int, ...]
    dtype: str
    backward: bool = False
    has_residual: bool = False
    """Forward, the sum is a second output. Backward, its gradient is a third input."""
    axis: int = -1

    compiles_for_host = False
    peer_roundings = 8

    def __str__(self) -> str:
        parts = self.function, "backward" * self.backward, self.dtype, format_dims(self.shape)
        return " ".join(filter(None, (*parts, f"axis {self.axis}" * (self.axis != -1), "residual" * self.has_residual)))

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        """x, any dy, any residual, the weight, any bias, and the result."""
        whole, vector = pl.MemoryDesc(self.shape, self.dtype), pl.MemoryDesc([self.shape[self.axis]], self.dtype)
        return [whole] * self._streams + [vector] * (1 + (self._has_bias and not self.backward)) + [whole]

    @property
    def bytes_moved(self) -> int:
        return super().bytes_moved + self.tensors[0].size * self._adds_residual

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        inputs = [normal(each.dims) for each in self.tensors[:-1]]
        inputs[self._streams] = weight = 1 + library.tanh(inputs[self._streams]) / 4
        if self.backward and self.axis == -1:  # oneDNN's RMS gradient is right only where dy * weight sums to 0
            inputs[1] = (inputs[1] - inputs[1].mean(-1)[..., None]) / weight
        return inputs

    def sample(self, array: Any) -> Any:
        rows = array.swapaxes(self.axis, -1) if array.ndim > 1 else array
        return rows[tuple([0, -1] for _ in range(rows.ndim - 1))]

    def expected(self, *inputs: Any) -> Expected:
        def mean(terms: Any) -> Any:
            return terms.mean(-1, keepdims=True)

        x, (weight, *bias) = inputs[0] + (inputs[1] if self._adds_residual else 0), inputs[self._streams :]
        x = x.astype(self.tensors[0].dtype.numpy).astype(np.float64)
        x = x - self._has_bias * mean(x)
        n = x * (gain := 1 / np.sqrt(mean(x * x) + EPS))
        if not self.backward:
            return Expected(weight * n + sum(bias), weight * (abs(n) + 1) + abs(sum(bias)))
        h, added = inputs[1] * weight, inputs[2] if self.has_residual else 0
        dx = gain * (h - self._has_bias * mean(h) - n * mean(h * n))
        return Expected(dx + added, gain * (abs(h) + abs(n) + 1) + abs(added))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        function, axis = getattr(pl, self.function + "_backward" * self.backward), self.axis
        further = {"residual_out": self.tensors[0]} if self.has_residual else {}
        if self.backward:
            further = dict.fromkeys(("diff_weight", "diff_bias")[: 1 + self._has_bias], self.tensors[-2])
        outputs = {name: pl.Memory(desc, engine) for name, desc in further.items()}
        names = [
            "x",
            *["dy"] * self.backward,
            *["d_" * self.backward + "residual"] * self.has_residual,
            "weight",
            "bias",
        ]

        def call(through: Any, *tensors: Any) -> Any:
            return through(**dict(zip(names, tensors[:-1])), axis=axis, eps=EPS, out=tensors[-1], **outputs)

        return functools.partial(call, function), call(functools.partial(pl.explain, function), *operands).impl_name

    def in_torch(self) -> Run:
        return self._run_of(self._torch_forward)

    def in_compiled_torch(self) -> Run:
        import torch._functorch.config

        torch._functorch.config.donated_buffer = False  # or a backward graph could run only once
        return self._run_of(compiled_in_torch(self._torch_forward))

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        if self.has_residual or self.axis != -1 or len(self.shape) > 5:
            raise NotImplementedError
        prepare = onednn.layer_norm_backward if self.backward else onednn.layer_norm
        return prepare(*operands, eps=EPS, is_rms=not self._has_bias)

    def in_onnxruntime(self, *operands: Any) -> Callable[[], Any]:
        if self.backward or self.has_residual or self.axis != -1 or self.dtype not in ("f32", "f16"):
            raise NotImplementedError
        from primlet.bench.peers import onnx_runtime

        name = "LayerNormalization" if self._has_bias else "RMSNormalization"
        return onnx_runtime.operator(name, operands[:-1], operands[-1], pl.get_num_threads())

    def _torch_forward(self, x: Any, *others: Any) -> tuple[Any, Any]:
        import torch

        total, vectors = (x + others[0], others[1:]) if self._adds_residual else (x, others)
        norm = getattr(torch.nn.functional, self.function)
        y = norm(total.movedim(self.axis, -1), vectors[0].shape, *vectors, eps=EPS).movedim(-1, self.axis)
        return y, total if self._adds_residual else None

    def _run_of(self, forward: Callable[..., Any]) -> Run:
        """Backward runs a graph that was recorded once for each set of tensors, with whatever that has saved."""
        import torch

        graphs: dict[int, tuple[Any, list[Any]]] = {}

        def backward(x: Any, dy: Any, *others: Any) -> Any:
            *added, weight, _ = others
            if id(x) not in graphs:
                leaves = [each.detach().requires_grad_() for each in (x, weight, weight.clone())[: 2 + self._has_bias]]
                graphs[id(x)] = forward(*leaves)[0], leaves
            return sum(added, torch.autograd.grad(*graphs[id(x)], dy, retain_graph=True)[0])

        return backward if self.backward else lambda *tensors: forward(*tensors[:-1])[0]

    @property
    def _has_bias(self) -> bool:
        return self.function == "layer_norm"

    @property
    def _streams(self) -> int:
        return 1 + self.backward + self.has_residual

    @property
    def _adds_residual(self) -> bool:
        return self.has_residual and not self.backward
