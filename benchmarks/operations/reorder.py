"""Copies of a row-major tensor to another type or layout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import primlet as pl
from primlet.bench.case import Case, Run, Tensor, one_liner, spelled
from primlet.bench.peers import onednn
from primlet.core.data_types import DataType


@dataclass(frozen=True)
class Reorder(Case):
    shape: tuple[int, ...]
    dtype: str
    result_type: str
    to_channels_last: bool = False

    def __str__(self) -> str:
        return f"{self.dtype} to {self.result_type} {spelled(self.shape)}" + " NCHW to NHWC" * self.to_channels_last

    @property
    def tensors(self) -> list[Tensor]:
        order = (0, 2, 3, 1) if self.to_channels_last else ()
        return [Tensor(self.shape, self.dtype), Tensor(self.shape, self.result_type, order)]

    def expected(self, *inputs: Any) -> tuple[Any, Any]:
        return inputs[0], abs(inputs[0])

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        return one_liner(pl.reorder, operands)

    def in_torch(self) -> Run:
        if not DataType.of(self.result_type).is_float:
            raise NotImplementedError("torch's cast truncates, where ours rounds and saturates")
        return lambda x, y: y.copy_(x)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        return onednn.reorder(*operands)
