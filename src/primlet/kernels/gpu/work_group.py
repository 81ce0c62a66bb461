"""Merges over all the items of a work-group. Every item must reach each, and all get the same bits."""

import functools
import operator
from collections.abc import Sequence

from primlet.core.data_types import DataType
from primlet.core.ops import ClusterMath, DeviceMath, Value
from primlet.kernels.sampler.team import Merge

_RECORD = 3
"""The most numbers that are merged at once."""
_COUNTER = 2
"""The slots in which a side of a cluster's board counts the bytes that have arrived."""


class WorkGroup:
    """Its *parts* are its sub-groups. Each leaves a record on a board in local memory, for all to merge."""

    def __init__(self, math: DeviceMath, item: Value, size: int, sub_group_size: int, *, more_slots: int = 0) -> None:
        self.item, self.size, self._math = item, size, math
        self._lanes, self._parts = sub_group_size, size // sub_group_size
        self._board = math.local_memory((self._parts * _RECORD + more_slots) * math.real.size)

    def merged(self, *pairs: tuple[Merge, Value]) -> list[Value]:
        """Each pair has a way to merge two numbers, and this item's number."""
        assert len(pairs) <= _RECORD
        own = [self._over_lanes(merge, number, self._lanes) for merge, number in pairs]
        if self._parts == 1:
            return own
        return [self._over_parts(merge, parts) for (merge, _), parts in zip(pairs, self._exchanged(own))]

    def prefix_and_total(self, count: Value) -> tuple[Value, Value]:
        """The sum of the earlier items' counts, and that of all."""
        math, before, total = self._math, 0.0, count
        for mask in _masks(self._lanes):
            other = math.shuffle_xor(total, mask)
            before, total = before + math.where((self.item & mask) != 0, other, 0.0), total + other
        if self._parts == 1:
            return before, total
        (parts,) = self._exchanged([total])
        own_part = self.item // self._lanes
        earlier = [math.where(index < own_part, each, 0.0) for index, each in zip(self._parts_of_lane(), parts)]
        return before + self._over_parts(operator.add, earlier), self._over_parts(operator.add, parts)

    def _over_lanes(self, merge: Merge, number: Value, lanes: int) -> Value:
        for mask in _masks(lanes):
            number = merge(number, self._math.shuffle_xor(number, mask))
        return number

    def _over_parts(self, merge: Merge, parts: Sequence[Value]) -> Value:
        return self._over_lanes(merge, functools.reduce(merge, parts), min(self._lanes, self._parts))

    def _exchanged(self, numbers: Sequence[Value]) -> list[list[Value]]:
        """For each number that a sub-group's lanes agree on, those of the parts that this lane merges."""
        math, record = self._math, self.item // self._lanes * _RECORD
        with math.when(self.item % self._lanes == 0):
            for place, number in enumerate(numbers):
                self._board.advanced(record + place, math.real).store(math.real, [number])
        math.barrier()
        found = self._read(0, len(numbers))
        math.barrier()  # before the next exchange overwrites them
        return found

    def _read(self, first_record: Value, count: int) -> list[list[Value]]:
        real, records = self._math.real, [(first_record + part) * _RECORD for part in self._parts_of_lane()]
        return [
            [self._board.advanced(each + place, real).load(real, 1)[0] for each in records] for place in range(count)
        ]

    def _parts_of_lane(self) -> list[Value]:
        lane = self.item % min(self._lanes, self._parts)
        return [lane + first for first in range(0, self._parts, self._lanes)]


class Cluster(WorkGroup):
    """Several of the device's own work-groups, in f32. Exchanges take turns on the two sides of each one's board."""

    _math: ClusterMath

    def __init__(self, math: ClusterMath, item: Value, size: int, sub_group_size: int) -> None:
        side = size // sub_group_size * _RECORD
        super().__init__(math, item, size, sub_group_size, more_slots=side + 2 * _COUNTER)
        self._counters, self._turn = 2 * side, math.variable(math.convert(0, DataType.S32))
        math.open_board(self._board, [self._counters, self._counters + _COUNTER])

    def _exchanged(self, numbers: Sequence[Value]) -> list[list[Value]]:
        math, turn = self._math, self._turn.value
        counter, first_record = self._counters + _COUNTER * (turn & 1), self._parts * (turn & 1)
        own_slot = (first_record + self.item // self._lanes) * _RECORD
        math.await_boards(turn == 0)
        math.exchange(self._board, counter, turn >> 1, self._parts, own_slot, numbers)
        self._turn.value = turn + 1
        return self._read(first_record, len(numbers))


def _masks(lanes: int) -> list[int]:
    return [1 << level for level in range(lanes.bit_length() - 1)]
