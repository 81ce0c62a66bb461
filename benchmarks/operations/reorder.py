"""Copies of a row-major tensor to another type or layout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import primlet as pl
from benchmarks import onednn
from benchmarks.operations.calls import function_call
from primlet.bench.benchmark import Benchmark, Expected, Run
from primlet.core.data_types import DataType
from primlet.verbose.formats import format_dims


@dataclass(frozen=True)
class Reorder(Benchmark):
    shape: tuple[int, ...]
    dtype: str
    result_type: str
    to_channels_last: bool = False

    def __str__(self) -> str:
        return f"{self.dtype} to {self.result_type} {format_dims(self.shape)}" + " NCHW to NHWC" * self.to_channels_last

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        tag = "nhwc" if self.to_channels_last else None
        return [pl.MemoryDesc(self.shape, self.dtype), pl.MemoryDesc(self.shape, self.result_type, tag)]

    def expected(self, *inputs: Any) -> Expected:
        return Expected(inputs[0], abs(inputs[0]))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        return function_call(pl.reorder, operands)

    def in_torch(self) -> Run:
        if not DataType.of(self.result_type).is_float:
            raise NotImplementedError("torch's cast truncates, where ours rounds and saturates")
        return lambda x, y: y.copy_(x)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        return onednn.reorder(*operands)
