"""Which elements a work-item holds in each step. This is traced code."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlet.core.ops import Call, DeviceMath, Pointer, Slots, Value
from primlet.kernels.gpu.operands import Operands
from primlet.kernels.gpu.tiling import Tiling


class Pack(NamedTuple):
    slots: Sequence[int]
    """Slots number the elements of an item's tile, one row after another."""
    present: Value


class Run(NamedTuple):
    """Packs at even distances along a row, or along several neighbouring rows."""

    row: Value
    first_position: Value
    spacing: int
    packs: Sequence[Pack]


class Turn(NamedTuple):
    """One round of a kernel that sums outputs over rows."""

    first_row: Value
    sums: Slots
    """For each such output and each slot, a total and then any carry."""


class WorkItem:
    def __init__(
        self,
        math: DeviceMath,
        call: Call,
        tiling: Tiling,
        operands: Operands,
        group: Value,
        number: Value,
        turn: Turn | None = None,
    ) -> None:
        """`group` numbers the groups of rows, and `number` the items in one."""
        self.math, self.call, self.tiling, self.operands, self.number = math, call, tiling, operands, number
        self.buffers: dict[str, Pointer] = {}
        """The group's local copies of its rows, by operand."""
        quota = call["group_rows"] if tiling.trimmed else tiling.rows_per_group
        self.first_row = math.convert(group, operands.row_index) * quota
        self.stop_row = math.minimum(self.first_row + quota, call["rows"]) if tiling.trimmed else call["rows"]
        self.turn = turn
        if turn:
            start = math.convert(turn.first_row, operands.row_index)
            self.first_row += start
            self.stop_row = math.minimum(start + call["rows_per_turn"], call["rows"])
        team = math.convert(tiling.team_of(number), operands.row_index)
        first, spacing = (team * tiling.width, 1) if tiling.across else (team, tiling.teams)
        self.rows = [self.first_row + first + index * spacing for index in range(tiling.rows_per_item)]
        self._member = math.convert(tiling.member_of(number), operands.position_index)

    def runs(self, step: Value) -> Iterator[Run]:
        step = self.math.convert(step, self.operands.position_index)
        if self.tiling.across:
            yield from self._runs_across(step)
        else:
            for index, row in enumerate(self.rows):
                yield from self._runs_along(row, step, index * self.tiling.slots)

    def crossed_run(self, step: Value) -> Run:
        """Its first row's part of the same tile, in packs that run along the row, though the tiling's run across."""
        tiling, step = self.tiling, self.math.convert(step, self.operands.position_index)
        present = self._presence(self._length(self.rows[0]) // tiling.height, step, tiling.packs // tiling.height)
        packs = [Pack(range(at * tiling.height, (at + 1) * tiling.height), each) for at, each in enumerate(present)]
        first_position = self._member * tiling.height + step * tiling.step_length
        return Run(self.rows[0], first_position, tiling.team_size * tiling.height, packs)

    def row_runs(self) -> list[Run]:
        """For the results of which each row has one, which its first member holds. A slot is one of `rows`."""
        packs = (Pack([index], (self._member == 0) & (row < self.stop_row)) for index, row in enumerate(self.rows))
        return [Run(row, 0, 0, [pack]) for row, pack in zip(self.rows, packs)]

    def _runs_across(self, step: Value) -> Iterator[Run]:
        tiling, (row, first_position, spacing, patches) = self.tiling, self.crossed_run(step)
        for line in range(tiling.height):
            packs = [Pack(range(slots[line], tiling.tile_size, tiling.slots), present) for slots, present in patches]
            yield Run(row, first_position + line, spacing, packs)

    def _runs_along(self, row: Value, step: Value, first_slot: int) -> Iterator[Run]:
        """A row is a head up to the first aligned element, whole packs, and a tail."""
        math, tiling, width, length = self.math, self.tiling, self.tiling.width, self._length(row)
        head = 0
        if tiling.ragged:
            start = self.operands.offset(math, self.call, self.operands.inputs[0], "batch", row)
            head = math.minimum(math.convert(-start & (width - 1), self.operands.position_index), length)
        whole_packs = (length - head) // width
        present = self._presence(whole_packs, step, tiling.packs)
        slots = range(first_slot, first_slot + tiling.slots)
        packs = [Pack(slots[index * width : (index + 1) * width], present[index]) for index in range(tiling.packs)]
        yield Run(row, self._member * width + step * tiling.step_length + head, tiling.team_size * width, packs)

        for index, slot in enumerate(slots[tiling.packs * width :]):
            edge = self._member + index * tiling.team_size
            position = math.where(edge < head, edge, edge + whole_packs * width)
            yield Run(row, position, 0, [Pack([slot], (position < length) & (step == 0))])

    def _length(self, row: Value) -> Value:
        return self.math.where(row < self.stop_row, self.call["length"], 0)

    def _presence(self, row_packs: Value, step: Value, count: int) -> list[Value]:
        """Which of this item's `count` packs lie within a row of `row_packs`."""
        left = row_packs - step * (self.tiling.team_size * count) - self._member
        return [left > index * self.tiling.team_size for index in range(count)]
