"""Merging statistics: over an item's steps, over a sub-group's lanes, and over a team's sub-groups.

Every item reaches every shuffle and barrier, and all members of a team end with the same bits. This is traced code.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from primlet.core.ops import Call, ClusterMath, DeviceMath, Slots, Value
from primlet.kernels.formulas.rows import Numbers, Statistic, Sweep, accumulated, counted_if
from primlet.kernels.gpu.tile import RowKernel, TileRow, empty


class Partial(NamedTuple):
    """What a sweep finds in some stretch of a row."""

    pivot: Numbers
    totals: Numbers


class Reduction(NamedTuple):
    """That of one sweep. Registers, local memory and scratch memory all keep a row's numbers as its record."""

    math: DeviceMath
    call: Call
    kernel: RowKernel
    sweep: Sweep

    def indices(self, place: Value) -> list[Value]:
        """Where this sweep's numbers are, in the record at that place of an array."""
        pivot, statistic, start = self.sweep
        first = place * self.kernel.formula.record_size
        return [first + index for index in range(start - pivot.size, start + statistic.size)]

    def read(self, records: Slots, place: Value) -> Partial:
        return self.partial(records[index] for index in self.indices(place))

    def write(self, records: Slots, place: Value, partial: Partial) -> None:
        for index, number in zip(self.indices(place), partial.pivot + partial.totals):
            records[index] = number

    def partial(self, numbers: Iterable[Value]) -> Partial:
        found = tuple(numbers)
        return Partial(found[: self.sweep.pivot.size], found[self.sweep.pivot.size :])

    def counted_if(self, condition: Value, partial: Partial) -> Partial:
        return Partial(*(counted_if(self.math, kind, condition, each) for kind, each in zip(self.sweep[:2], partial)))

    def rebased(self, partial: Partial, pivot: Numbers) -> Numbers:
        row = self.kernel.row(self.call, partial.pivot)
        return self.sweep.statistic.rebased(self.math, row, partial.totals, pivot) if pivot else partial.totals

    def of_tiles(self, values: TileRow, given: Numbers) -> Partial:
        """Of all lanes' values. Their pivot comes first, so nothing needs rebasing. `given` is an earlier sweep's."""
        pivot, statistic, _ = self.sweep
        found = self._over_lanes(pivot, [values.statistic(pivot, self.kernel.row(self.call))])
        totals = values.statistic(statistic, self.kernel.row(self.call, given + found))
        return Partial(found, self._over_lanes(statistic, [totals]))

    def over_lanes(self, partials: Sequence[Partial]) -> Partial:
        pivot = self._over_lanes(self.sweep.pivot, [each.pivot for each in partials])
        return Partial(pivot, self._over_lanes(self.sweep.statistic, [self.rebased(each, pivot) for each in partials]))

    def over_parts(self, board: Slots, item: Value, own: list[Partial]) -> list[Partial]:
        """For each of the item's rows, from what its lanes agree on to the whole team's, through local memory."""
        math, tiling = self.math, self.kernel.walk.tiling
        if tiling.parts == 1:
            return own
        team, lane = tiling.team_of(item), tiling.member_of(item) % tiling.lanes

        def place(row: int, part: Value) -> Value:
            return (row * tiling.parts + part % tiling.parts) * tiling.teams + team

        def part_of(row: int, part: Value) -> Partial:
            found = self.read(board, place(row, part))
            return self.counted_if(part < tiling.parts, found) if tiling.parts < tiling.lanes else found

        if tiling.cluster_size > 1:  # it is one team with one row
            cast("ClusterMath", math).exchange(board, tiling.parts, item // tiling.lanes, own[0].pivot + own[0].totals)
        else:
            with math.when(lane == 0):
                for row, partial in enumerate(own):
                    self.write(board, place(row, tiling.member_of(item) // tiling.lanes), partial)
            math.barrier()
        firsts = range(0, tiling.parts, tiling.lanes)
        return [self.over_lanes([part_of(row, lane + first) for first in firsts]) for row in range(len(own))]

    def _over_lanes(self, statistic: Statistic, parts: Sequence[Numbers]) -> Numbers:
        math, tiling = self.math, self.kernel.walk.tiling
        numbers = functools.reduce(functools.partial(statistic.merged, math), parts)
        for level in range(tiling.lanes.bit_length() - 1):
            others = tuple(math.shuffle_xor(each, tiling.member_stride << level) for each in numbers)
            numbers = statistic.merged(math, numbers, others)
        return numbers


class Running(NamedTuple):
    """One row's statistics in a loop, whose error does not grow with the number of turns."""

    reduction: Reduction
    records: Slots
    carries: Slots
    row: int

    def start(self) -> None:
        math, _, _, (pivot, statistic, _) = self.reduction
        for slots in self.records, self.carries:
            self.reduction.write(slots, self.row, Partial(empty(math, pivot), empty(math, statistic)))

    def add_tile(self, values: TileRow) -> None:
        _, call, kernel, (pivot, statistic, start) = self.reduction
        self._move_pivot(values.statistic(pivot, kernel.row(call)))
        first = self.row * kernel.formula.record_size
        self._add(values.statistic(statistic, kernel.row(call, tuple(self.records[first + i] for i in range(start)))))

    def add_partial(self, partial: Partial) -> None:
        self._move_pivot(partial.pivot)
        self._add(self.reduction.rebased(partial, self.reduction.read(self.records, self.row).pivot))

    def _move_pivot(self, newcomer: Numbers) -> None:
        math, pivot, old = self.reduction.math, self.reduction.sweep.pivot, self._read(self.records).pivot
        if (moves := pivot.moves(math, old, newcomer)) is not None:
            with math.when(moves):
                self._rebase(old, pivot.merged(math, old, newcomer))
        elif newcomer:
            self._rebase(old, pivot.merged(math, old, newcomer))

    def _rebase(self, old: Numbers, new: Numbers) -> None:
        for slots in self.records, self.carries:
            totals = self.reduction.rebased(Partial(old, self._read(slots).totals), new)
            self.reduction.write(slots, self.row, Partial(new, totals))

    def _add(self, more: Numbers) -> None:
        (math, _, _, sweep), (pivot, totals) = self.reduction, self._read(self.records)
        after = accumulated(math, sweep.statistic, totals, self._read(self.carries).totals, more)
        for slots, numbers in zip((self.records, self.carries), after):
            self.reduction.write(slots, self.row, Partial(pivot, numbers))

    def _read(self, slots: Slots) -> Partial:
        return self.reduction.read(slots, self.row)
