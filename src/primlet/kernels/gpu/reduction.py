"""Merging statistics: over an item's elements and steps, over a sub-group's lanes, and over a team's sub-groups.

Every item reaches every shuffle and barrier, and all members of a team end with the same bits. This is traced code.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from primlet.core.ops import ClusterMath, DeviceMath, Slots, Value
from primlet.kernels.formulas.rows import Numbers, Row, Statistic, Sweep, accumulated, counted_if, terms_of
from primlet.kernels.gpu.board import Board
from primlet.kernels.gpu.walk import Element, Walk


class Partial(NamedTuple):
    """What a sweep finds in some stretch of a row."""

    pivot: Numbers
    totals: Numbers


class Reduction(NamedTuple):
    """That of one sweep. Registers, local memory and scratch memory all keep a row's numbers as its record."""

    math: DeviceMath
    walk: Walk
    sweep: Sweep
    bare: Row
    """Without a pivot."""

    def indices(self, place: Value) -> list[Value]:
        """Where this sweep's numbers are, in the record at that place of an array."""
        (pivot, statistic, start), first = self.sweep, place * self.walk.program.formula.record_size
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
        row = self.bare._replace(pivot=partial.pivot)
        return self.sweep.statistic.rebased(self.math, row, partial.totals, pivot) if partial.pivot else partial.totals

    def of_elements(self, statistic: Statistic, pivot: Numbers, own: list[Element]) -> tuple[Numbers, list[Numbers]]:
        """The statistic of an item's own elements of a row, and their terms."""
        math, row, totals = self.math, self.bare._replace(pivot=pivot), self._empty(statistic)
        terms = [terms_of(math, statistic, row, *each.inputs) for each in own]
        for _, pack in itertools.groupby(zip(own, terms), lambda pair: id(pair[0].present)):
            before = totals
            for (inputs, present), term in pack:  # noqa: B007
                totals = statistic.added(math, row, totals, term, *inputs)
            if self.walk.program.formula.padding is None:
                totals = tuple(math.where(present, *pair) for pair in zip(totals, before))
        return totals, terms

    def of_sub_group(self, own: list[Element], given: Numbers) -> tuple[Partial, list[Numbers]]:
        """The same for all lanes' elements. `given` is the pivot from an earlier sweep."""
        pivot = self._over_lanes(self.sweep.pivot, [self.of_elements(self.sweep.pivot, (), own)[0]])
        totals, terms = self.of_elements(self.sweep.statistic, given + pivot, own)
        return Partial(pivot, self._over_lanes(self.sweep.statistic, [totals])), terms

    def over_lanes(self, partials: Sequence[Partial], masks: Sequence[int] | None = None) -> Partial:
        """The lanes that differ in these masks, by default those of a team."""
        pivot = self._over_lanes(self.sweep.pivot, [each.pivot for each in partials], masks)
        totals = self._over_lanes(self.sweep.statistic, [self.rebased(each, pivot) for each in partials], masks)
        return Partial(pivot, totals)

    def over_parts(self, board: Board, item: Value, own: Sequence[Partial]) -> Sequence[Partial]:
        """For each of the item's rows, from what its lanes agree on to the whole team's, through local memory."""
        math, tiling = self.math, self.walk.tiling
        if tiling.parts == 1:
            return own
        team, lane = tiling.team_of(item), tiling.member_of(item) % tiling.lanes

        def place(row: int, part: Value) -> Value:
            return board.first_record + (row * tiling.parts + part % tiling.parts) * tiling.teams + team

        def part_of(row: int, part: Value) -> Partial:
            found = self.read(board.slots, place(row, part))
            return self.counted_if(part < tiling.parts, found) if tiling.parts < tiling.lanes else found

        if tiling.cluster_size > 1:  # it is one team with one row
            self._exchange(board, self.indices(place(0, item // tiling.lanes))[0], own[0])
        else:
            with math.when(lane == 0):
                for row, partial in enumerate(own):
                    self.write(board.slots, place(row, tiling.member_of(item) // tiling.lanes), partial)
            math.barrier()
        if tiling.mergers:
            self._merge_for_all(board, item)
            wholes = board.first_record + tiling.rows_per_group * tiling.parts
            return [self.read(board.slots, wholes + row * tiling.teams + team) for row in range(len(own))]
        firsts = range(0, tiling.parts, tiling.lanes)
        return [self.over_lanes([part_of(row, lane + first) for first in firsts]) for row in range(len(own))]

    def _exchange(self, board: Board, slot: Value, own: Partial) -> None:
        math, sweep = cast("ClusterMath", self.math), self.walk.program.formula.sweeps.index(self.sweep)
        if sweep == 0:
            math.await_boards(board.turn == 0)
        counter, parts = board.counter(sweep), self.walk.tiling.parts
        math.exchange(board.slots, counter, board.turn >> 1, parts, slot, own.pivot + own.totals)

    def _merge_for_all(self, board: Board, item: Value) -> None:
        """A few neighbouring items merge each row's parts, and put the whole after all of those on the board."""
        math, tiling, count = self.math, self.walk.tiling, self.walk.tiling.mergers
        lane, masks = item % count, [1 << level for level in range(count.bit_length() - 1)]
        for skipped in range(0, tiling.rows_per_group, tiling.group_size // count):
            number = item // count + skipped
            row, team = number // tiling.teams % tiling.rows_per_item, number % tiling.teams
            places = [
                (row * tiling.parts + lane + part) * tiling.teams + team for part in range(0, tiling.parts, count)
            ]
            whole = self.over_lanes([self.read(board.slots, board.first_record + place) for place in places], masks)
            with math.when((lane == 0) & (number < tiling.rows_per_group)):
                self.write(board.slots, board.first_record + tiling.rows_per_group * tiling.parts + number, whole)
        math.barrier()

    # In a loop, `running` has two records for each row: its statistics, and then the carries that keep them accurate.

    def start(self, running: Slots) -> None:
        for place in range(2 * self.walk.tiling.rows_per_item):
            self.write(running, place, Partial(*map(self._empty, self.sweep[:2])))

    def move_pivot(self, running: Slots, row: int, newcomer: Numbers) -> Numbers:
        """Returns the pivot to measure the newcomer's totals from."""
        math, pivot, old = self.math, self.sweep.pivot, self.read(running, 2 * row).pivot
        moves = pivot.moves(math, old, newcomer)

        def move() -> None:
            new = pivot.merged(math, old, newcomer)
            for place in 2 * row, 2 * row + 1:
                self.write(running, place, Partial(new, self.rebased(self.read(running, place), new)))

        if moves is None:
            move()
        else:
            with math.when(moves):
                move()
        return self.read(running, 2 * row).pivot

    def add(self, running: Slots, row: int, more: Numbers) -> None:
        (pivot, totals), (_, carries) = self.read(running, 2 * row), self.read(running, 2 * row + 1)
        for place, numbers in enumerate(accumulated(self.math, self.sweep.statistic, totals, carries, more), 2 * row):
            self.write(running, place, Partial(pivot, numbers))

    def _empty(self, statistic: Statistic) -> Numbers:
        return tuple(self.math.convert(number, self.math.real) for number in statistic.empty(self.math))

    def _over_lanes(
        self, statistic: Statistic, parts: Sequence[Numbers], masks: Sequence[int] | None = None
    ) -> Numbers:
        math, tiling = self.math, self.walk.tiling
        numbers = functools.reduce(functools.partial(statistic.merged, math), parts)
        for mask in masks or (tiling.member_stride << level for level in range(tiling.lanes.bit_length() - 1)):
            numbers = statistic.merged(math, numbers, tuple(math.shuffle_xor(each, mask) for each in numbers))
        return numbers
