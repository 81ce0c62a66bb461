"""Which elements an item holds in a step, and moving them between memory and its registers.

This is traced code: its loops run while the kernel is built and leave straight-line instructions.
Outside a `Stage`, no access crosses a row's ends.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, PrefetchingMath, Value
from primlet.core.vector_ops import CACHE_LINE
from primlet.kernels.formulas.epilogue import AddOld
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL
from primlet.kernels.formulas.rows import Numbers, Row
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.gpu.operands import Operands
from primlet.kernels.gpu.packs import PackAddress, PackSite, advanced
from primlet.kernels.gpu.stage import Stage
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.operands import Access, Operand
from primlet.kernels.program import RowProgram

Kept: TypeAlias = Sequence[Sequence[Numbers]]
"""What the results need of each element of each row."""


class Pack(NamedTuple):
    slots: Sequence[int]
    present: Value


class Run(NamedTuple):
    """Packs at even distances along a row, or along several neighbouring rows."""

    row: Value
    first_position: Value
    spacing: int
    packs: Sequence[Pack]


class Element(NamedTuple):
    inputs: Numbers
    """After their prologues. Beyond a row's end they are the formula's padding."""
    present: Value


@dataclass(frozen=True)
class Walk:
    """A tile has a list of elements for each of the item's rows. Slots number them all, one row after another."""

    tiling: Tiling
    operands: Operands
    program: RowProgram
    is_uncached: bool = False
    """Whether to hint that whole packs of the inputs and the output should stay out of the first cache."""

    @property
    def input_size(self) -> int:
        return self.tiling.rows_per_item * self.tiling.slots

    def prefetch(self, math: PrefetchingMath, call: Call, group: Value, item: Value) -> None:
        """Each item asks for its own cache lines, as if the rows lay end to end."""
        tiling, streams = self.tiling, (*self.operands.inputs, self.operands.output)
        for operand in streams if tiling.prefetch_bytes and not self.program.is_causal else ():
            if operand.access is Access.PACKED:
                start = self.operands.offset(math, call, operand, "batch", self._first_row(math, group))
                rows = advanced(call[operand.name], start, operand)
                for line in range(-(-self.input_size * operand.dtype.size // CACHE_LINE)):
                    distance = tiling.prefetch_bytes + (line * tiling.group_size + item) * CACHE_LINE
                    math.prefetch(rows.advanced(distance, DataType.U8))

    def load(self, math: DeviceMath, call: Call, group: Value, item: Value, step: Value) -> list[list[Element]]:
        prologues, padding = self.program.prologues, self.program.padding
        stage = Stage(math, call, self.tiling, self._first_row(math, group), item)
        if self.tiling.staged:
            stage.fill(self.operands.inputs)
        loaded = [
            (index, pack, site, site.addresses[name].request_widened(math, dtype, self._is_needed(pack, site), padding))
            for pack, site in self._sites(stage, self._runs(math, call, group, item, step))
            for index, (name, dtype, _) in enumerate(self.operands.inputs)
        ]
        if not self.tiling.staged:
            math.issue_loads(len(loaded))  # all are under way before the first is waited for
        tile = [Element((), None)] * self.input_size
        for index, pack, site, take in loaded:
            values = apply_steps(math, prologues[index], take(), call, site._replace(present=pack.present))
            for slot, value in zip(pack.slots, values, strict=True):
                padded = math.where(pack.present, value, padding) if prologues[index] else value
                tile[slot] = Element((*tile[slot].inputs, padded), pack.present)
        return [tile[first : first + self.tiling.slots] for first in range(0, len(tile), self.tiling.slots)]

    def store(
        self, math: DeviceMath, call: Call, group: Value, item: Value, step: Value, rows: list[Row], kept: Kept
    ) -> None:
        """Work out each element's results, and store them. The main output's go through the epilogue."""
        results = [self.program.element_results(math, row, *each) for row, own in zip(rows, kept) for each in own]
        epilogue, output = self.program.epilogue, self.operands.output
        stage = Stage(math, call, self.tiling, self._first_row(math, group), item)
        if self.tiling.staged:
            (stage.fill if any(isinstance(each, AddOld) for each in epilogue) else stage.reserve)([output])
        for pack, site in self._sites(stage, self._runs(math, call, group, item, step)):
            with math.when(pack.present):
                self._write(site, dict(zip(self.program.element_outputs, zip(*(results[slot] for slot in pack.slots)))))
        if self.tiling.staged:
            stage.drain(output)

    def store_rows(self, math: DeviceMath, call: Call, group: Value, item: Value, rows: list[Row]) -> None:
        """Store the results of which each row has one."""
        if not self.program.row_outputs:
            return
        stage = Stage(math, call, self.tiling, self._first_row(math, group), item)
        is_first_member = self.tiling.member_of(item) == 0
        runs = [
            Run(row, 0, 0, [Pack([index], is_first_member & (row < call["rows"]))])
            for index, row in enumerate(self._rows(math, group, item))
        ]
        for ((index,), present), site in self._sites(stage, runs):
            results = self.program.row_results(math, rows[index])
            with math.when(present):
                self._write(site, {name: [result] for name, result in results.items()})

    def _write(self, site: PackSite, outputs: Mapping[str, Sequence[Value]]) -> None:
        for name, values in outputs.items():
            steps = self.program.epilogue if name == self.program.output else ()
            site.write(name, apply_steps(site.math, steps, values, site.call, site))

    def _is_needed(self, pack: Pack, site: PackSite) -> Value:
        """Whether a pack is present, and not wholly beyond the causal diagonal."""
        if not self.program.is_causal:
            return pack.present
        counts = site.integers(PAST_DIAGONAL, DataType.S32)
        return pack.present & ((counts[0] <= 0) | (counts[-1] <= 0))

    def _sites(self, stage: Stage, runs: Iterable[Run]) -> Iterator[tuple[Pack, PackSite]]:
        for run in runs:
            for pack, *addresses in zip(run.packs, *(self._addresses(stage, each, run) for each in self.operands)):
                yield pack, PackSite(stage.math, stage.call, {each.operand.name: each for each in addresses})

    def _addresses(self, stage: Stage, operand: Operand, run: Run) -> Iterator[PackAddress]:
        call, operands, address = stage.call, self.operands, self._address(stage, operand, run.row, run.first_position)
        for number, pack in enumerate(run.packs, 1):
            yield PackAddress(operand, address, operands.stride(call, operand, operands.pack_side), len(pack.slots))
            if operands.axis_rank > 1:  # the next pack may be in another slice of the row
                address = self._address(stage, operand, run.row, run.first_position + number * run.spacing)
            else:
                address = advanced(address, operands.stride(call, operand, "axis") * run.spacing, operand)

    def _address(self, stage: Stage, operand: Operand, row: Value, position: Value) -> Value:
        if operand.name in stage.buffers:
            return stage.element(operand, row, position)
        math, call, offset = stage.math, stage.call, self.operands.offset
        elements = offset(math, call, operand, "batch", row) + offset(math, call, operand, "axis", position)
        is_hinted = self.is_uncached and operand.access is Access.PACKED and operand not in self.operands.others
        address = advanced(call[operand.name], elements, operand)
        return address.uncached() if is_hinted else address

    def _first_row(self, math: DeviceMath, group: Value) -> Value:
        return math.convert(group, self.operands.row_index) * self.tiling.rows_per_group

    def _rows(self, math: DeviceMath, group: Value, item: Value) -> list[Value]:
        tiling, team = self.tiling, math.convert(self.tiling.team_of(item), self.operands.row_index)
        first, spacing = (team * tiling.width, 1) if tiling.across else (team, tiling.teams)
        return [self._first_row(math, group) + first + index * spacing for index in range(tiling.rows_per_item)]

    def _runs(self, math: DeviceMath, call: Call, group: Value, item: Value, step: Value) -> Iterator[Run]:
        tiling, rows = self.tiling, self._rows(math, group, item)
        member, step = (math.convert(each, self.operands.position_index) for each in (tiling.member_of(item), step))
        if tiling.across:
            yield self._run_across(math, call, rows[0], member, step)
        else:
            for index, row in enumerate(rows):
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
