"""Arithmetic between a tensor and an operand that may be broadcast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import primlet as pl
from benchmarks import onednn
from benchmarks.operations.calls import function_call
from primlet.bench.benchmark import Benchmark, Expected, Run
from primlet.verbose.formats import format_dims
from tests.support.functions import BINARY


@dataclass(frozen=True)
class Binary(Benchmark):
    alg: str
    shape: tuple[int, ...]
    operand_shape: tuple[int, ...]
    dtype: str = "f32"

    def __str__(self) -> str:
        return f"{self.alg} {self.dtype} {format_dims(self.shape)} with {format_dims(self.operand_shape)}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(shape, self.dtype) for shape in (self.shape, self.operand_shape, self.shape)]

    def expected(self, *inputs: Any) -> Expected:
        result = BINARY[self.alg](*inputs)
        return Expected(result, abs(result))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        return function_call(pl.binary, operands, self.alg)

    def in_torch(self) -> Run:
        import torch

        function = getattr(torch, {"max": "maximum", "min": "minimum"}.get(self.alg, self.alg))
        return lambda a, b, result: function(a, b, out=result)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        return onednn.binary(*operands, self.alg)
