"""Arithmetic between a tensor and an operand that may be broadcast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import primlet as pl
from primlet.bench.case import Case, Run, Tensor, one_liner, spelled
from primlet.bench.peers import onednn
from tests.support.functions import BINARY


@dataclass(frozen=True)
class Binary(Case):
    alg: str
    shape: tuple[int, ...]
    operand_shape: tuple[int, ...]
    dtype: str = "f32"

    def __str__(self) -> str:
        return f"{self.alg} {self.dtype} {spelled(self.shape)} with {spelled(self.operand_shape)}"

    @property
    def tensors(self) -> list[Tensor]:
        return [Tensor(shape, self.dtype) for shape in (self.shape, self.operand_shape, self.shape)]

    def expected(self, *inputs: Any) -> tuple[Any, Any]:
        result = BINARY[self.alg](*inputs)
        return result, abs(result)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        return one_liner(pl.binary, operands, self.alg)

    def in_torch(self) -> Run:
        import torch

        function = getattr(torch, {"max": "maximum", "min": "minimum"}.get(self.alg, self.alg))
        return lambda a, b, result: function(a, b, out=result)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        return onednn.binary(*operands, self.alg)
