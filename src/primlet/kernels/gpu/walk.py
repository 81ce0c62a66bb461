"""Moving a work-item's tile between memory and its registers.

This is traced code: its loops run while the kernel is built and leave straight-line instructions.
Outside a stage, no access crosses a row's ends.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias, cast

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, PrefetchingMath, Slots, Value
from primlet.core.vector_ops import CACHE_LINE
from primlet.kernels.formulas.epilogue import AddOld
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL
from primlet.kernels.formulas.rows import Numbers, Row, Sums, accumulated
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.gpu import stage
from primlet.kernels.gpu.operands import Operands
from primlet.kernels.gpu.packs import PackAddress, PackSite, advanced
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.gpu.work_item import Pack, Run, Turn, WorkItem
from primlet.kernels.operands import Access, Operand
from primlet.kernels.program import RowProgram

MOST_PLAIN_TERMS = 128
"""A plain sum of so many is at most 64 u off."""

Kept: TypeAlias = Sequence[Sequence[Numbers]]
"""What the results need of each element of each row."""


class Summation(StrEnum):
    """How a kernel that works in turns keeps the error of its sums from growing."""

    PLAIN = "plain"  # there are at most `MOST_PLAIN_TERMS` turns
    COMPENSATED = "compensated"  # each sum has a carry, which takes a register
    IN_ROUNDS = "in rounds"  # after so many turns the sums are added to the output, which is as wide, and start again


class Element(NamedTuple):
    inputs: Numbers
    """After their prologues. Beyond a row's end they are the formula's padding."""
    present: Value


@dataclass(frozen=True)
class Walk:
    """A tile has a list of elements for each of the item's rows."""

    tiling: Tiling
    operands: Operands
    program: RowProgram
    past_end: tuple[str, ...] = ()
    """A counter for each dimension that blocks have padded. It is negative at the tensor's own elements."""
    summed: tuple[str, ...] = ()
    """The outputs that get the sum of all turns' values."""
    summation: Summation = Summation.PLAIN
    is_uncached: bool = False
    """Whether to hint that whole packs of the inputs and the output should stay out of the first cache."""

    @property
    def is_compensated(self) -> bool:
        return self.summation is Summation.COMPENSATED

    @property
    def sum_slots(self) -> int:
        return len(self.summed) * self.tiling.tile_size * (1 + self.is_compensated)

    def item(self, math: DeviceMath, call: Call, group: Value, number: Value, turn: Turn | None = None) -> WorkItem:
        return WorkItem(math, call, self.tiling, self.operands, group, number, turn)

    def prefetch(self, item: WorkItem) -> None:
        """Each item asks for its own cache lines, as if the rows lay end to end."""
        tiling, streams = self.tiling, (*self.operands.inputs, self.operands.output)
        for operand in streams if tiling.prefetch_bytes and not self.program.is_causal else ():
            if operand.access is Access.PACKED:
                start = self.operands.offset(item.math, item.call, operand, "batch", item.first_row)
                rows = advanced(item.call[operand.name], start, operand)
                for line in range(-(-tiling.tile_size * operand.dtype.size // CACHE_LINE)):
                    distance = tiling.prefetch_bytes + (line * tiling.group_size + item.number) * CACHE_LINE
                    cast("PrefetchingMath", item.math).prefetch(rows.advanced(distance, DataType.U8))

    def prefetch_tile(self, item: WorkItem) -> None:
        for pack, site in self._sites(item, item.runs(0)):
            with item.math.when(pack.present):
                for operand in self.operands.inputs:
                    cast("PrefetchingMath", item.math).prefetch(site.addresses[operand.name].first)

    def load(self, item: WorkItem, step: Value) -> list[list[Element]]:
        math, tiling, inputs, padding = item.math, self.tiling, self.operands.inputs, self.program.padding
        prologues = self.program.prologues
        if tiling.staged:
            stage.fill(item, inputs)
        sites = list(self._sites(item, item.runs(step)))
        streams = (self._requests(item, step, operand, sites) for operand in inputs)
        requests = [request for turn in itertools.zip_longest(*streams) for request in turn if request]
        if not tiling.staged:
            math.issue_loads(len(requests))  # all are under way before the first is waited for

        tile, taken = [Element((), None)] * tiling.tile_size, dict[tuple[str, int], Value]()
        for pack, site in sites:
            while not all((each.name, slot) in taken for each in inputs for slot in pack.slots):
                places, take = requests.pop(0)
                taken.update(zip(places, take()))
            known = {each.name: [taken[each.name, slot] for slot in pack.slots] for each in inputs}
            starts = self.program.starts(list(known.values()))
            found = [apply_steps(math, steps, own, item.call, site, known) for steps, own in starts]
            presence = site.addresses[self.operands.output.name].presence(pack.present)
            for slot, present, *values in zip(pack.slots, presence, *found, strict=True):
                pairs = zip(values, prologues)
                padded = (
                    math.where(present, each, padding) if steps or self.past_end else each for each, steps in pairs
                )
                tile[slot] = Element(tuple(padded), present)
        return [tile[first : first + tiling.slots] for first in range(0, len(tile), tiling.slots)]

    def store(self, item: WorkItem, step: Value, rows: list[Row], kept: Kept) -> None:
        """Work out each element's results, and store them. The main output's go through the epilogue."""
        math, program, output = item.math, self.program, self.operands.output
        results = [program.element_results(math, row, *each) for row, own in zip(rows, kept) for each in own]
        by_output = dict(zip(program.element_outputs, zip(*results)))
        if self.tiling.staged:
            self._stage_output(item)
        if self.tiling.in_step:
            math.barrier()
        sites = list(self._sites(item, item.runs(step)))
        if output.access is Access.CROSSED:
            self._store_crossed(item, step, sites, by_output.pop(output.name))
        for pack, site in sites if by_output else ():
            self._write(site, {name: [values[slot] for slot in pack.slots] for name, values in by_output.items()})
        if self.tiling.staged:
            stage.drain(item, output)

    def store_rows(self, item: WorkItem, rows: list[Row]) -> None:
        """Store the results of which each row has one."""
        for ((index,), _), site in self._sites(item, item.row_runs()) if self.program.row_outputs else ():
            self._write(site, {name: [each] for name, each in self.program.row_results(item.math, rows[index]).items()})

    def store_sums(self, item: WorkItem, sums: Slots, adds: Value = None) -> None:
        """Where it `adds`, the outputs hold sums already."""
        for pack, site in self._sites(item, item.runs(0)):
            for name in self.summed:
                values = [sums[at] for at in self._places(name, pack)]
                if adds is not None:
                    values = list(map(operator.add, values, site._replace(present=pack.present & adds).read(name)))
                site.addresses[name].write(item.math, values, pack.present)

    def _add(self, math: DeviceMath, sums: Slots, places: Sequence[int], values: Sequence[Value]) -> None:
        for at, value in zip(places, values):
            if self.is_compensated:
                (sums[at],), (sums[at + 1],) = accumulated(math, Sums(), (sums[at],), (sums[at + 1],), (value,))
            else:
                sums[at] += value

    def _places(self, name: str, pack: Pack) -> list[int]:
        """Of a pack's totals in `Turn.sums`."""
        first = self.summed.index(name) * self.tiling.tile_size
        return [(first + slot) * (1 + self.is_compensated) for slot in pack.slots]

    def _write(self, site: PackSite, outputs: Mapping[str, Sequence[Value]]) -> None:
        unguarded = site._replace(present=None)
        with site.math.when(site.present):
            for name, values in outputs.items():
                steps = self.program.epilogue if name == self.program.output else ()
                unguarded.write(name, apply_steps(site.math, steps, values, site.call, unguarded))

    def _requests(
        self, item: WorkItem, step: Value, operand: Operand, sites: Iterable[tuple[Pack, PackSite]]
    ) -> Iterator[tuple[list[tuple[str, int]], Callable[[], list[Value]]]]:
        """Start to load an input. Each access has its slots, and the step that takes their values."""
        if operand.access is Access.CROSSED:
            accesses = list(self._crossed(item, step, operand))
        else:
            accesses = [(self._needed(pack, site), site.addresses[operand.name]) for pack, site in sites]
        for (slots, present), address in accesses:
            take = address.request_widened(item.math, operand.dtype, present, self.program.padding)
            yield [(operand.name, slot) for slot in slots], take

    def _needed(self, pack: Pack, site: PackSite) -> Pack:
        """A pack that lies wholly beyond the causal diagonal counts as absent."""
        if not self.program.is_causal:
            return pack
        counts = site.integers(PAST_DIAGONAL, DataType.S32)
        return pack._replace(present=pack.present & ((counts[0] <= 0) | (counts[-1] <= 0)))

    def _store_crossed(
        self, item: WorkItem, step: Value, sites: Iterable[tuple[Pack, PackSite]], values: Sequence[Value]
    ) -> None:
        finished: dict[int, Value] = {}
        for pack, site in sites:
            own = [values[slot] for slot in pack.slots]
            finished.update(zip(pack.slots, apply_steps(item.math, self.program.epilogue, own, item.call, site)))
        for pack, address in self._crossed(item, step, self.operands.output):
            address.write(item.math, [finished[slot] for slot in pack.slots], pack.present)

    def _stage_output(self, item: WorkItem) -> None:
        """Each item overwrites only what it has read itself, so an input's copy can take the results."""
        output = self.operands.output
        alike = [each.name for each in self.operands.inputs if each.dtype.size == output.dtype.size]
        if any(isinstance(each, AddOld) for each in self.program.epilogue):
            stage.fill(item, [output])
        elif alike:
            item.buffers[output.name] = item.buffers[alike[0]]
        else:
            stage.reserve(item, output)

    def _sites(self, item: WorkItem, runs: Iterable[Run]) -> Iterator[tuple[Pack, PackSite]]:
        operands = self.operands
        for run in runs:
            for pack, *starts in zip(run.packs, *(self._starts(item, each, run) for each in operands)):
                addresses = {
                    each.name: PackAddress(
                        each, start, operands.stride(item.call, each, operands.pack_side), len(pack.slots)
                    )
                    for each, start in zip(operands, starts)
                }
                adders = {
                    name: functools.partial(self._add, item.math, item.turn.sums, self._places(name, pack))
                    for name in self.summed
                    if item.turn
                }
                site = PackSite(item.math, item.call, addresses, pack.present, adders)
                counts = zip(*(site.integers(name, DataType.S32) for name in self.past_end))
                yield pack, site.within([functools.reduce(operator.and_, each) < 0 for each in counts])

    def _crossed(self, item: WorkItem, step: Value, operand: Operand) -> Iterator[tuple[Pack, PackAddress]]:
        run, row_stride = item.crossed_run(step), self.operands.stride(item.call, operand, "batch")
        for (slots, present), start in zip(run.packs, self._starts(item, operand, run)):
            for row in range(self.tiling.width):
                pack, first = Pack([row * self.tiling.slots + slot for slot in slots], present), row_stride * row
                yield (
                    pack,
                    PackAddress(operand._replace(access=Access.PACKED), advanced(start, first, operand), 1, len(slots)),
                )

    def _starts(self, item: WorkItem, operand: Operand, run: Run) -> Iterator[Value]:
        """Where each of a run's packs starts."""
        address = self._address(item, operand, run.row, run.first_position)
        is_local = operand.name in item.buffers
        stride = stage.spacing(item) if is_local else self.operands.stride(item.call, operand, "axis")
        for number in range(1, len(run.packs) + 1):
            yield address
            if self.operands.axis_rank > 1:  # the next pack may be in another slice of the row
                address = self._address(item, operand, run.row, run.first_position + number * run.spacing)
            else:
                address = advanced(address, stride * run.spacing, operand)

    def _address(self, item: WorkItem, operand: Operand, row: Value, position: Value) -> Value:
        if operand.name in item.buffers:
            return stage.element(item, operand, row, position)
        math, call, offset = item.math, item.call, self.operands.offset
        elements = offset(math, call, operand, "batch", row) + offset(math, call, operand, "axis", position)
        is_hinted = self.is_uncached and operand.access is Access.PACKED and operand not in self.operands.others
        address = advanced(call[operand.name], elements, operand)
        return address.uncached() if is_hinted else address
