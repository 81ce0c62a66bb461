"""The eltwise functions, forward and backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import primlet as pl
from benchmarks import onednn
from benchmarks.operations.calls import function_call
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run
from primlet.cli.case import USE_DST
from primlet.cli.checking.activations import SLOPES_FROM_RESULT
from primlet.verbose.formats import format_dims
from tests.support.functions import EVERY_ELTWISE

_FOR_POSITIVE_NUMBERS = ("log", "sqrt", "pow")


@dataclass(frozen=True)
class Eltwise(Benchmark):
    """torch is a peer only with the parameters that its function has built in, as in `cases.FUNCTIONS`."""

    function: str
    alpha: float | None = None
    beta: float | None = None
    shape: tuple[int, ...] = ()
    dtype: str = "f32"
    backward: bool = False

    def __str__(self) -> str:
        parameters = [f"{each:.3g}" for each in (self.alpha, self.beta) if each is not None]
        name = self.function.replace(USE_DST, " from dst")
        return " ".join([name, *parameters, *["backward"] * self.backward, self.dtype, format_dims(self.shape)])

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(self.shape, self.dtype)] * (3 if self.backward else 2)

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        x = 4 * normal(self.shape)
        if self.function in _FOR_POSITIVE_NUMBERS:
            x = abs(x) + 0.01
        if self.dtype == "f16" and self.function in ("exp", "powi"):  # they would overflow
            x = abs(x) / 4 + 0.25
        return [x, normal(self.shape)] if self.backward else [x]

    def expected(self, *inputs: Any) -> Expected:
        """Peers lose relative accuracy in the tails, so those get some slack."""
        name, arguments = self.function.removesuffix(USE_DST), (inputs[0], self.alpha or 0, self.beta or 0)
        if not self.backward:
            result = EVERY_ELTWISE[name].value(*arguments)
            return Expected(result, abs(result) + 0.1)
        terms = (EVERY_ELTWISE[name].slope if name == self.function else SLOPES_FROM_RESULT[name])(*arguments)
        return Expected(inputs[1] * sum(terms), abs(inputs[1]) * (sum(map(abs, terms)) + 0.1))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        function = pl.eltwise_backward if self.backward else pl.eltwise
        return function_call(function, operands, self.function, alpha=self.alpha, beta=self.beta)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        name, alpha, beta = self.function, self.alpha or 0, self.beta or 0
        if name == "powi":
            name, alpha, beta = "pow", 1, alpha
        return (onednn.eltwise_backward if self.backward else onednn.eltwise)(*operands, name, alpha, beta)

    def in_torch(self) -> Run:
        run = (self._torch_backward() if self.backward else self._torch_forward()).get(self.function)
        if run is None:
            raise NotImplementedError
        return run

    def _torch_forward(self) -> dict[str, Run]:
        import torch

        aten, alpha, beta = torch.ops.aten, self.alpha, self.beta

        def into(operator: Any, *arguments: Any, **options: Any) -> Run:
            return lambda x, y: operator(x, *arguments, **options, out=y)

        same = ("tanh", "exp", "log", "sqrt", "abs", "square", "round", "mish", "hardsigmoid", "hardswish")
        return {name: into(getattr(aten, name)) for name in same} | {
            "relu": into(aten.clamp_min, 0),
            "elu": into(aten.elu, alpha),
            "logistic": into(aten.sigmoid),
            "clip_v2": into(aten.clamp, alpha, beta),
            "pow": into(torch.pow, beta),
            "powi": into(torch.pow, alpha),
            "soft_relu": into(aten.softplus, alpha),
            "swish": into(aten.silu),
            "gelu_erf": into(aten.gelu),
            "gelu_tanh": into(aten.gelu, approximate="tanh"),
            "threshold": into(aten.threshold, alpha, beta),
        }

    def _torch_backward(self) -> dict[str, Run]:
        """The gradients that are one kernel in torch. Those of mish and hardswish allocate their result."""
        import torch

        aten, alpha, beta = torch.ops.aten, self.alpha, self.beta

        def into(operator: Any, *arguments: Any, **options: Any) -> Run:
            return lambda x, dy, dx: operator(dy, x, *arguments, **options, grad_input=dx)

        return {
            "relu": into(aten.threshold_backward, 0),
            "elu": lambda x, dy, dx: aten.elu_backward(dy, alpha, 1, 1, False, x, grad_input=dx),
            f"tanh{USE_DST}": into(aten.tanh_backward),
            f"logistic{USE_DST}": into(aten.sigmoid_backward),
            f"exp{USE_DST}": lambda y, dy, dx: torch.mul(dy, y, out=dx),
            "log": lambda x, dy, dx: torch.div(dy, x, out=dx),
            "clip_v2": into(aten.hardtanh_backward, alpha, beta),
            "soft_relu": into(aten.softplus_backward, alpha, 20),
            "swish": into(aten.silu_backward),
            "mish": lambda x, dy, dx: aten.mish_backward(dy, x),
            "gelu_erf": into(aten.gelu_backward),
            "gelu_tanh": into(aten.gelu_backward, approximate="tanh"),
            "hardsigmoid": into(aten.hardsigmoid_backward),
            "hardswish": lambda x, dy, dx: aten.hardswish_backward(dy, x),
            "threshold": into(aten.threshold_backward, alpha),
        }
