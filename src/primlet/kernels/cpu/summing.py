"""Outputs that all rows share, summed in the kernel that works out the rows' own results.

Threads divide *pieces*, each a fixed range of units with its own partial sum, so their number changes no bit.
"""

import functools
import operator
from collections.abc import Sequence

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.cpu.unit import Spot, Unit
from primlet.kernels.formulas.rows import Sums, accumulated

SUM_PLANES = 3
"""For each segment of each output, scratch memory holds the sum of the recent units, the total, and its carry."""
_RECENT_UNITS = 32


class RowSums:
    """Without summed outputs it does nothing."""

    def __init__(self, ops: VectorOps, layout: Layout, call: Call) -> None:
        self._ops, self._layout, self._call = ops, layout, call
        self.units: tuple[Value, Value] = call["first_unit"], call["stop_unit"]
        """The first of this thread's, and the one after its last."""
        if not layout.summed:
            return
        first, stop = (ops.minimum(piece * call["piece_units"], call["units"]) for piece in self.units)
        self.units, self._zeros = (first, stop), ops.vector([0.0] * layout.tiling.lanes, ops.real)
        self._piece, self._next_merge = ops.variable(call["first_unit"]), ops.variable(first)
        self._plan_merge()
        with ops.loop(0, SUM_PLANES * len(layout.summed) * call["sum_segments"]) as index:
            ops.store(self._address(layout.summed[0], 0, index), self._zeros)

    def add(self, unit: Unit, groups: Sequence[Sequence[Spot]], outputs: Sequence[dict[str, list[Value]]]) -> None:
        """Takes the summed ones out of each group's `outputs`."""
        ops = self._ops
        for name in self._layout.summed:
            by_segment: dict[int, tuple[Value, list[Value]]] = {}
            for spots, own in zip(groups, outputs):
                for spot, vector in zip(spots, own.pop(name)):
                    by_segment.setdefault(id(spot.segment), (spot.segment, []))[1].append(unit.once(spot, vector))
            for segment, vectors in by_segment.values():
                address = self._address(name, 0, segment)
                ops.store(address, functools.reduce(operator.add, vectors) + self._load(address))

    def finish_unit(self, number: Value) -> None:
        if not self._layout.summed:
            return
        with self._ops.when(number + 1 == self._next_merge.value):
            self._merge_recent()
            with self._ops.when(number + 1 == self._piece_stop):
                self._store_totals()
                self._piece.value += 1
            self._plan_merge()

    def _merge_recent(self) -> None:
        ops = self._ops
        for name in self._layout.summed:
            with ops.loop(0, self._call["sum_segments"]) as segment:
                addresses = [self._address(name, plane, segment) for plane in range(SUM_PLANES)]
                recent, total, carry = map(self._load, addresses)
                (total,), (carry,) = accumulated(ops, Sums(), (total,), (carry,), (recent,))
                for address, vector in zip(addresses, (self._zeros, total, carry)):
                    ops.store(address, vector)

    def _store_totals(self) -> None:
        """As in the rows themselves, the last segment steps back."""
        ops, call, tiling = self._ops, self._call, self._layout.tiling
        for name in self._layout.summed:
            with ops.loop(0, call["sum_segments"]) as segment:
                total = self._load(self._address(name, 1, segment))
                for _ in range(tiling.rows.bit_length() - 1):
                    total = operator.add(*ops.split(total, 2))
                position = ops.minimum(segment * tiling.segment, call["length"] - tiling.segment)
                ops.store(call[name] + (self._piece.value * call["length"] + position) * ops.real.size, total)
                for plane in range(1, SUM_PLANES):
                    ops.store(self._address(name, plane, segment), self._zeros)

    def _plan_merge(self) -> None:
        self._next_merge.value = self._ops.minimum(self._next_merge.value + _RECENT_UNITS, self._piece_stop)

    @property
    def _piece_stop(self) -> Value:
        return self._ops.minimum((self._piece.value + 1) * self._call["piece_units"], self._call["units"])

    def _address(self, name: str, plane: int, segment: Value) -> Value:
        summed, call = self._layout.summed, self._call
        vector = call["first_sum"] + call["sum_segments"] * (plane * len(summed) + summed.index(name)) + segment
        return call["scratch"] + vector * (self._layout.tiling.lanes * self._ops.real.size)

    def _load(self, address: Value) -> Value:
        return self._ops.load(address, self._ops.real, self._layout.tiling.lanes)
