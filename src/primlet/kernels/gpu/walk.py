"""Which elements an item holds in a step, and moving them between memory and its tile.

This is traced code: its loops run while the kernel is built and leave straight-line instructions.
Outside a `Stage`, no access crosses a row's ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlet.core.ops import Call, DeviceMath, Slots, Value
from primlet.kernels.formulas.epilogue import Epilogue, apply_epilogue
from primlet.kernels.gpu.operands import Operand, Operands, PackAddress
from primlet.kernels.gpu.stage import Stage
from primlet.kernels.gpu.tiling import Tiling


class Pack(NamedTuple):
    slots: Sequence[int]
    present: Value


class Run(NamedTuple):
    """Packs at even distances along a row, or along several neighbouring rows."""

    row: Value
    first_position: Value
    spacing: int
    packs: Sequence[Pack]


@dataclass(frozen=True)
class Walk:
    """A tile holds the inputs one after another, and each input's rows one after another."""

    tiling: Tiling
    operands: Operands
    fill: float
    """What the slots beyond a row's end hold."""
    epilogue: Epilogue

    @property
    def input_size(self) -> int:
        return self.tiling.rows_per_item * self.tiling.slots

    @property
    def tile_size(self) -> int:
        return len(self.operands.inputs) * self.input_size

    def step_count(self, math: DeviceMath, call: Call) -> Value:
        return (call["length"] + (self.tiling.step_length - 1)) // self.tiling.step_length

    def load(self, math: DeviceMath, tile: Slots, call: Call, group: Value, item: Value, step: Value) -> None:
        stage = Stage(math, call, self.tiling, self._first_row(math, group), item)
        if self.tiling.staged:
            stage.fill(self.operands.inputs)
        for run in self._runs(math, call, group, item, step):
            for index, operand in enumerate(self.operands.inputs):
                for pack, address in zip(run.packs, self._addresses(stage, operand, run), strict=True):
                    values = address.load(math, operand.dtype, pack.present, self.fill)
                    for slot, value in zip(pack.slots, values, strict=True):
                        tile[index * self.input_size + slot] = value

    def store(self, math: DeviceMath, tile: Slots, call: Call, group: Value, item: Value, step: Value) -> None:
        """Store the first input's slots, through the epilogue."""
        operands = (*self.operands.others, self.operands.output)
        stage = Stage(math, call, self.tiling, self._first_row(math, group), item)
        if self.tiling.staged:
            adds_old_output = any(
                name == self.operands.output.name for step in self.epilogue for name, _ in step.tensors
            )
            (stage.fill if adds_old_output else stage.reserve)([self.operands.output])
        for run in self._runs(math, call, group, item, step):
            for pack, *addresses in zip(run.packs, *(self._addresses(stage, each, run) for each in operands)):
                with math.when(pack.present):
                    self._store_pack(math, call, [tile[slot] for slot in pack.slots], addresses)
        if self.tiling.staged:
            stage.drain(self.operands.output)

    def _store_pack(self, math: DeviceMath, call: Call, values: list[Value], addresses: list[PackAddress]) -> None:
        by_name = {address.operand.name: address for address in addresses}
        values = apply_epilogue(math, self.epilogue, values, call, lambda name, dtype: by_name[name].load(math, dtype))
        addresses[-1].store(math, values)

    def _addresses(self, stage: Stage, operand: Operand, run: Run) -> Iterator[PackAddress]:
        math, call, operands = stage.math, stage.call, self.operands
        if operand.name in stage.buffers:
            pointer = stage.element(operand, run.row, run.first_position)
        else:
            start = operands.offset(math, call, operand, "batch", run.row)
            offset = start + operands.offset(math, call, operand, "axis", run.first_position)
            pointer = call[operand.name].advanced(offset, operand.dtype)
        for pack in run.packs:
            yield PackAddress(operand, pointer, operands.stride(call, operand, operands.pack_side), len(pack.slots))
            pointer = pointer.advanced(operands.stride(call, operand, "axis") * run.spacing, operand.dtype)

    def _first_row(self, math: DeviceMath, group: Value) -> Value:
        return math.convert(group, self.operands.row_index) * self.tiling.rows_per_group

    def _runs(self, math: DeviceMath, call: Call, group: Value, item: Value, step: Value) -> Iterator[Run]:
        tiling, first_row = self.tiling, self._first_row(math, group)
        team = math.convert(tiling.team_of(item), self.operands.row_index)
        member, step = (math.convert(each, self.operands.position_index) for each in (tiling.member_of(item), step))
        if tiling.across:
            yield self._run_across(math, call, first_row + team * tiling.width, member, step)
        else:
            for index in range(tiling.rows_per_item):
                row = first_row + team + index * tiling.teams
                yield from self._runs_along(math, call, row, member, step, index * tiling.slots)

    def _run_across(self, math: DeviceMath, call: Call, row: Value, member: Value, step: Value) -> Run:
        tiling = self.tiling
        length = math.where(row < call["rows"], call["length"], 0)
        present = self._presence(length, member, step)
        packs = [Pack(range(index, self.input_size, tiling.slots), present[index]) for index in range(tiling.packs)]
        return Run(row, member + step * tiling.step_length, tiling.team_size, packs)

    def _runs_along(
        self, math: DeviceMath, call: Call, row: Value, member: Value, step: Value, first_slot: int
    ) -> Iterator[Run]:
        """A row is a head up to the first aligned element, whole packs, and a tail."""
        tiling, width = self.tiling, self.tiling.width
        length = math.where(row < call["rows"], call["length"], 0)
        head = 0
        if tiling.ragged:
            start = self.operands.offset(math, call, self.operands.inputs[0], "batch", row)
            head = math.minimum(math.convert(-start & (width - 1), self.operands.position_index), length)
        whole_packs = (length - head) // width
        present = self._presence(whole_packs, member, step)
        slots = range(first_slot, first_slot + tiling.slots)
        packs = [Pack(slots[index * width : (index + 1) * width], present[index]) for index in range(tiling.packs)]
        yield Run(row, member * width + step * tiling.step_length + head, tiling.team_size * width, packs)

        for index, slot in enumerate(slots[tiling.packs * width :]):
            edge = member + index * tiling.team_size
            position = math.where(edge < head, edge, edge + whole_packs * width)
            yield Run(row, position, 0, [Pack([slot], (position < length) & (step == 0))])

    def _presence(self, row_packs: Value, member: Value, step: Value) -> list[Value]:
        """Which of this item's packs lie within a row of `row_packs`."""
        left = row_packs - step * (self.tiling.team_size * self.tiling.packs) - member
        return [left > index * self.tiling.team_size for index in range(self.tiling.packs)]
