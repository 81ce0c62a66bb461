"""Merges over all the items of a work-group. Every item must reach each, and all get the same bits."""

import functools
import operator
from collections.abc import Sequence

from primlet.core.ops import DeviceMath, Pointer, Value
from primlet.kernels.sampler.team import Merge

_MOST_AT_ONCE = 3


class WorkGroup:
    def __init__(self, math: DeviceMath, item: Value, size: int, sub_group_size: int) -> None:
        self.item, self.size, self._math = item, size, math
        self._lanes, self._parts = sub_group_size, size // sub_group_size
        self._board = math.local_memory(_MOST_AT_ONCE * self._parts * math.real.size) if self._parts > 1 else None

    def merged(self, *pairs: tuple[Merge, Value]) -> list[Value]:
        """Each pair has a way to merge two numbers, and this item's number."""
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
        """For each number that a sub-group's lanes agree on, those of the sub-groups that this lane merges."""
        math = self._math
        with math.when(self.item % self._lanes == 0):
            for line, number in enumerate(numbers):
                self._slot(line, self.item // self._lanes).store(math.real, [number])
        math.barrier()
        found = [
            [self._slot(line, part).load(math.real, 1)[0] for part in self._parts_of_lane()]
            for line in range(len(numbers))
        ]
        math.barrier()  # before the next exchange overwrites them
        return found

    def _parts_of_lane(self) -> list[Value]:
        lane = self.item % min(self._lanes, self._parts)
        return [lane + first for first in range(0, self._parts, self._lanes)]

    def _slot(self, line: int, part: Value) -> Pointer:
        assert self._board is not None
        assert line < _MOST_AT_ONCE
        return self._board.advanced(line * self._parts + part, self._math.real)


def _masks(lanes: int) -> list[int]:
    return [1 << level for level in range(lanes.bit_length() - 1)]
