"""Copies into another layout or type. They are replayed, and have no benchdnn driver."""

from dataclasses import dataclass
from typing import Self

import primlet as pl
from primlet.cli.case import operands
from primlet.cli.drivers.base import Descs, ReplayCase
from primlet.cli.grammar.lines import Line

_ON_THE_HOST = {"cpu2gpu": "src", "gpu2cpu": "dst"}


@dataclass(frozen=True, kw_only=True)
class ReorderCase(ReplayCase):
    kind = alg = "reorder"

    crossing: str
    """Such as "cpu2gpu" if the data changes engines, and else empty."""

    @classmethod
    def from_line(cls, line: Line) -> Self:
        src, dst = line.tensors("src", "dst")
        crossing = line.info.engine if line.info.engine.startswith(("cpu2", "gpu2")) else ""
        return cls(dims=line.dims, operands=operands(src=src, dst=dst), attr=line.attr, crossing=crossing)

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        source, target = self.engine_of("src", engine), self.engine_of("dst", engine)
        if self.crossing and self.crossing not in _ON_THE_HOST:
            raise pl.UnimplementedError("the line does not say between which two engines it copies")
        if self.crossing and source == target:
            raise pl.UnimplementedError("it copies between the cpu and another engine, and only the cpu is in use")
        return pl.Reorder.pd(source, descs["src"], descs["dst"], dst_engine=target, attr=attr)

    def call_for(self, pd: pl.PrimitiveDesc) -> pl.Reorder:
        return pl.Reorder(pd)

    def engine_of(self, name: str, engine: pl.Engine) -> pl.Engine:
        return pl.Engine("cpu") if _ON_THE_HOST.get(self.crossing) == name else engine

    @property
    def remarks(self) -> list[str]:
        return [self.crossing] if self.crossing else []
