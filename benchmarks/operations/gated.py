"""SwiGLU and GeGLU, forward and backward."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import primlet as pl
from benchmarks.operations.calls import function_call
from primlet.bench.benchmark import Benchmark, Expected, Run, compiled_in_torch
from primlet.verbose.formats import format_dims
from tests.support.functions import EVERY_ELTWISE


@dataclass(frozen=True)
class Gated(Benchmark):
    """`alg` is "silu", "gelu" or "gelu_tanh". Backward, the gate's gradient is the output that is checked."""

    alg: str
    shape: tuple[int, ...]
    dtype: str = "f32"
    backward: bool = False

    def __str__(self) -> str:
        return " ".join(["gated", self.alg, *["backward"] * self.backward, self.dtype, format_dims(self.shape)])

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(self.shape, self.dtype)] * (4 if self.backward else 3)

    @property
    def bytes_moved(self) -> int:
        """With the gradient by up."""
        return super().bytes_moved + self.backward * self.tensors[0].size

    def expected(self, *inputs: Any) -> Expected:
        """Peers lose relative accuracy in the tails, so those get some slack."""
        op, (gate, up, *dy) = pl.EltwiseOp(self.alg), inputs
        function, arguments = EVERY_ELTWISE[op.alg], (gate, op.alpha or 0, 0)
        terms, factor = (function.slope(*arguments), up * dy[0]) if dy else ([function.value(*arguments)], up)
        return Expected(factor * sum(terms), abs(factor) * (sum(map(abs, terms)) + 0.1))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        if not self.backward:
            return function_call(pl.gated, operands, self.alg)
        return function_call(pl.gated_backward, operands, self.alg, diff_up=pl.reorder(operands[0]))

    def in_torch(self) -> Run:
        return self._keeping_both(self._expression())

    def in_compiled_torch(self) -> Run:
        return self._keeping_both(compiled_in_torch(self._expression()))

    def _keeping_both(self, expression: Run) -> Run:
        """The second gradient is dropped only here, where the compiler cannot see that it is unused."""
        return lambda *operands: expression(*operands[:-1])[0]

    def _expression(self) -> Run:
        """A model's own lines, and what autograd runs for them, with the activation computed again."""
        import torch

        aten = torch.ops.aten
        activation, gradient = torch.nn.functional.silu, aten.silu_backward
        if self.alg != "silu":
            approximate = {"gelu": "none", "gelu_tanh": "tanh"}[self.alg]
            activation = partial(torch.nn.functional.gelu, approximate=approximate)
            gradient = partial(aten.gelu_backward, approximate=approximate)
        if self.backward:
            return lambda gate, up, dy: (gradient(dy * up, gate), dy * activation(gate))
        return lambda gate, up: (activation(gate) * up,)
