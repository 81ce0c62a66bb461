"""A row formula on the values that one item holds. This is traced code."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, Slots, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, Statistic, counted_if, terms_of
from primlet.kernels.gpu.walk import Walk


@dataclass(frozen=True)
class RowKernel:
    """The constants of a kernel over rows."""

    real: DataType
    walk: Walk
    hardware_exp: bool

    @property
    def formula(self) -> RowFormula:
        return self.walk.program.formula

    def row(self, call: Call, pivot: Numbers = ()) -> Row:
        return Row(call, self._quick_exp, pivot)

    def _quick_exp(self, math: Any, x: Value) -> Value:
        if self.real is DataType.F64:
            return elementary.exp(math, x)
        return math.exp2(x * elementary.LOG2_E) if self.hardware_exp else elementary.exp_below_one(math, x)


class TileRow(NamedTuple):
    """One of an item's rows in its tile."""

    math: DeviceMath
    walk: Walk
    tile: Slots
    number: int

    def statistic(self, statistic: Statistic, row: Row) -> Numbers:
        """Of the item's own elements. A formula that scales its terms gets them in place of the inputs."""
        math, program, parts = self.math, self.walk.program, []
        for slot in self._slots if statistic.size else ():
            terms = terms_of(math, statistic, row, *self._inputs(slot))
            if program.formula.scales_terms and statistic == program.formula.statistic:
                self.tile[slot] = terms[0]
            is_present = self.tile[self.walk.mask_start + slot] != 0.0 if program.needs_mask else None
            parts.append(terms if is_present is None else counted_if(math, statistic, is_present, terms))
        return functools.reduce(functools.partial(statistic.merged, math), parts, empty(math, statistic))

    def finish(self, row: Row) -> None:
        """Leave the results where `Walk.store` takes them."""
        for slot in self._slots:
            results = self.walk.program.element_results(self.math, row, *self._inputs(slot))
            for start, result in zip(self.walk.output_starts, results):
                self.tile[start + slot] = result

    @property
    def _slots(self) -> range:
        return range(self.number * self.walk.tiling.slots, (self.number + 1) * self.walk.tiling.slots)

    def _inputs(self, slot: int) -> list[Value]:
        return [self.tile[start + slot] for start in range(0, self.walk.mask_start, self.walk.input_size)]


def tile_rows(math: DeviceMath, walk: Walk, tile: Slots) -> list[TileRow]:
    return [TileRow(math, walk, tile, number) for number in range(walk.tiling.rows_per_item)]


def empty(math: DeviceMath, statistic: Statistic) -> Numbers:
    return tuple(math.convert(number, math.real) for number in statistic.empty(math))
