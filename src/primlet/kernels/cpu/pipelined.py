"""The schedule for long rows: one loop *scans* a unit for its statistics while it *emits* the unit before.

So reads, arithmetic and writes overlap all the time, where separate passes would wait for each in turn.

A row is cut into blocks that fit the first cache. Each block has its own statistics in each lane, which are
merged in order once the row is scanned. Threads can therefore share a row's blocks and get the same bits.
A statistic that cannot be rebased needs the whole row's pivot first, and each of those threads finds it for itself.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.bundles import bundled
from primlet.kernels.cpu.layout import PREFETCH_BYTES, Layout
from primlet.kernels.cpu.loops import Block, Turn, block_at, slot_at, turns
from primlet.kernels.cpu.spans import span_of
from primlet.kernels.cpu.statistics import (
    Accumulator,
    Variables,
    concluded_rows,
    filled,
    pivots_of_rows,
    quick_exp,
    tree,
)
from primlet.kernels.cpu.summing import RowSums
from primlet.kernels.cpu.unit import Spot, Unit
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL
from primlet.kernels.formulas.rows import Numbers, Row, Statistic, concluded, counted_if, terms_of
from primlet.kernels.operands import Access
from primlet.kernels.program import RowProgram


@dataclass(frozen=True)
class Pipelined:
    program: RowProgram
    layout: Layout
    has_blocks: bool
    """If not, a row is one block, and its statistics stay in registers."""
    keeps: bool
    """Whether the scan leaves what the results need in scratch memory. If not, the inputs are read again."""
    stages: bool
    """Whether the search for a block's pivot leaves the widened inputs in scratch memory for the scan."""
    compensated: bool
    """For blocks with too many terms for a plain sum."""
    reads_straight: bool
    """Whether the scan reads straight through memory, so that prefetches need not run a whole block ahead."""


def pipelined(ops: VectorOps, constants: Pipelined) -> Callable[[Call], None]:
    return lambda call: _Pipeline(ops, constants, call).run()


def _ahead(turn: Turn, distance: Value) -> list[Spot]:
    return [spot._replace(position=spot.position + distance) for spot in turn.spots]


class _Pipeline:
    def __init__(self, ops: VectorOps, constants: Pipelined, call: Call) -> None:
        self.ops, self.constants, self.call, self.bare = ops, constants, call, Row(call, quick_exp)
        self.program, self.layout, self.tiling = constants.program, constants.layout, constants.layout.tiling
        self.formula, self.pivot, self.statistic = (formula := self.program.formula), formula.pivot, formula.statistic
        self.first_block = call["blocks"] * call["member"] // call["members"]
        self.stop_block = call["blocks"] * (call["member"] + 1) // call["members"]
        # A row that is read again is still in a cache, unless its elements are far apart.
        far = (each for each in self.layout.inputs if self.tiling.across or each.access is Access.CROSSED)
        self.far_inputs = () if constants.keeps else tuple(far)
        self.needs_whole_pivot, self.sums = (
            constants.has_blocks and len(formula.sweeps) > 1,
            RowSums(ops, self.layout, call),
        )
        # For each group of the unit being emitted.
        pivot, totals = (filled(ops, each, self.tiling.lanes) for each in (self.pivot, self.statistic))
        factors = [self.filled(0.0) for _ in concluded(ops, formula, self.bare._replace(pivot=pivot), totals).factors]
        self.emitted = [(Variables(ops, pivot), Variables(ops, factors)) for _ in range(self.tiling.groups)]

    def run(self) -> None:
        ops, (first, stop) = self.ops, self.sums.units
        with ops.loop(first, stop + 1) as number:
            scans, emits = number < stop, number > first
            scanned, emitted = self.unit(number), self.unit(number - 1)
            whole = self.whole_pivots(scanned, scans) if self.needs_whole_pivot else None
            with self.blocks() as index:
                block = block_at(ops, self.layout, self.call, index)
                following, distance = self.next_block(number, index)
                # The unit after the last is another thread's, whose results a prefetch would take from its cache.
                to_scan, to_emit = self.unit(following), self.unit(ops.minimum(following, stop) - 1)
                rows = whole or self.block_pivots(scanned, block, scans, to_scan, distance)
                running, emitted_rows = self.accumulators(self.statistic), self.rows_to_emit(number - 1, index)
                for turn in turns(ops, self.layout, self.call, block):
                    ahead = _ahead(turn, distance)
                    with ops.when(emits):
                        if not self.formula.reduces:
                            to_emit.prefetch([*self.far_inputs, self.layout.output], ahead)
                            self.emit(emitted, turn, emitted_rows)
                    with ops.when(scans & self.is_visible(scanned, turn)):
                        to_scan.prefetch(self.layout.inputs, ahead[self.early_prefetches(turn) :])
                        self.scan(scanned, block, turn, rows, running)
                totals = self.by_group(self.statistic, running)
                if self.constants.has_blocks:
                    for addresses, row, own in zip(self.records(number, index), rows, totals):
                        self.store(addresses, row.pivot + own)
                else:
                    self.conclude(rows, totals)
            with ops.when(emits):
                self.sums.finish_unit(number - 1)
            with ops.when(scans):
                if self.constants.has_blocks:
                    ops.barrier()
                    self.merge_blocks(number, whole or self.merged_pivots(number))
                with ops.when(self.call["member"] == 0):  # once, since an epilogue may add to the output
                    scanned.store_rows(self.program, self.concluded_rows())

    def unit(self, number: Value) -> Unit:
        return Unit(self.ops, self.layout, self.call, span_of(self.ops, self.layout, self.call, number))

    def blocks(self) -> AbstractContextManager[Value]:
        only = nullcontext(self.ops.vector([0], DataType.S64))
        return self.ops.loop(self.first_block, self.stop_block) if self.constants.has_blocks else only

    def is_visible(self, unit: Unit, turn: Turn) -> Value:
        """Whether a turn has anything before the causal diagonal. Other turns are neither read nor scanned."""
        has_one_row = self.tiling.rows == self.tiling.groups == 1 and not self.tiling.across
        if not (has_one_row and self.program.is_causal and self.layout[PAST_DIAGONAL].access is Access.PACKED):
            return self.ops.vector([True], DataType.BOOLEAN)
        return unit.count(self.layout[PAST_DIAGONAL], turn.spots[0]) <= 0

    def early_prefetches(self, turn: Turn) -> int:
        """For how many of a turn's vectors the search for the pivot prefetches.

        A prologue makes that search so long that memory would idle meanwhile.
        """
        is_slow = self.pivot.size and any(self.program.prologues) and not self.tiling.across
        return len(turn.spots) // self.tiling.groups // 2 * self.tiling.groups if is_slow else 0

    def block_pivots(self, unit: Unit, block: Block, scans: Value, to_scan: Unit, distance: Value) -> list[Row]:
        if not self.pivot.size:
            return [self.bare] * self.tiling.groups
        ops, running = self.ops, self.accumulators(self.pivot)
        with ops.when(scans):
            for turn in turns(ops, self.layout, self.call, block):
                with ops.when(self.is_visible(unit, turn)):
                    if early := self.early_prefetches(turn):
                        to_scan.prefetch(self.layout.inputs, _ahead(turn, distance)[:early])
                    inputs = unit.load_inputs(self.program, turn.spots)
                    terms = [terms_of(ops, self.pivot, self.bare, *each) for each in inputs]
                    self.add(self.pivot, turn, [self.bare] * self.tiling.groups, terms, inputs, running)
                    for slot, vectors in zip(turn.slots, inputs) if self.constants.stages else ():
                        self.store(self.staged(block, slot), vectors)
        pivots = self.by_group(self.pivot, running)
        pivots = pivots if self.constants.has_blocks else pivots_of_rows(ops, self.tiling, self.pivot, pivots)
        return [self.bare._replace(pivot=each) for each in pivots]

    def whole_pivots(self, unit: Unit, scans: Value) -> list[Row]:
        def of_block(index: Value) -> list[Numbers]:
            block = block_at(self.ops, self.layout, self.call, index)
            return [row.pivot for row in self.block_pivots(unit, block, scans, unit, PREFETCH_BYTES)]

        return self.over_blocks(of_block)

    def merged_pivots(self, number: Value) -> list[Row]:
        return self.over_blocks(
            lambda index: [self.load(each[: self.pivot.size]) for each in self.records(number, index)]
        )

    def over_blocks(self, pivots_of_block: Callable[[Value], list[Numbers]]) -> list[Row]:
        ops, lanes = self.ops, self.tiling.lanes
        pivots = [Accumulator(ops, self.pivot, lanes, compensated=True) for _ in range(self.tiling.groups)]
        with ops.loop(0, self.call["blocks"]) as index:
            for pivot, own in zip(pivots, pivots_of_block(index)):
                pivot.add(own)
        found = pivots_of_rows(ops, self.tiling, self.pivot, [pivot.get() for pivot in pivots])
        return [self.bare._replace(pivot=each) for each in found]

    def scan(self, unit: Unit, block: Block, turn: Turn, rows: Sequence[Row], running: Sequence[Accumulator]) -> None:
        if self.constants.stages:
            inputs = [self.load(self.staged(block, slot)) for slot in turn.slots]
        else:
            inputs = unit.load_inputs(self.program, turn.spots)
        terms = self.terms(turn, rows, inputs)
        for slot, kept in zip(turn.slots, terms if self.formula.scales_terms else inputs):
            if self.constants.keeps:
                self.store(self.kept(slot), kept)
        self.add(self.statistic, turn, rows, terms, inputs, running)

    def terms(self, turn: Turn, rows: Sequence[Row], inputs: Sequence[Numbers]) -> list[Numbers]:
        formula = partial(terms_of, self.ops, self.statistic)
        return bundled(self.ops, formula, [rows[spot.group] for spot in turn.spots], inputs)

    def add(
        self,
        statistic: Statistic,
        turn: Turn,
        rows: Sequence[Row],
        terms: Sequence[Numbers],
        inputs: Sequence[Numbers],
        running: Sequence[Accumulator],
    ) -> None:
        for place, (accumulator, spot) in enumerate(zip(running, turn.spots)):
            if turn.repeated is None or statistic.ignores_repeats or place < len(turn.spots) - self.tiling.groups:
                accumulator.add_element(rows[spot.group], terms[place], inputs[place])
            else:
                accumulator.add(counted_if(self.ops, statistic, ~turn.repeated, terms[place]))

    def rows_to_emit(self, number: Value, index: Value) -> list[Row]:
        """For each group. Kept terms were measured from their block's pivot, so they need a factor to match."""
        rows = self.concluded_rows()
        if not (self.constants.has_blocks and self.formula.scales_terms and self.pivot.size):
            return rows
        own = [self.bare._replace(pivot=self.load(each[: self.pivot.size])) for each in self.records(number, index)]
        return [
            each._replace(factors=self.statistic.rebased(self.ops, each, row.factors, row.pivot))
            for each, row in zip(own, rows)
        ]

    def emit(self, unit: Unit, turn: Turn, rows: Sequence[Row]) -> None:
        ops, program = self.ops, self.program
        blank = [0.0] if self.formula.scales_terms else [program.padding] * len(program.prologues)
        kept = [Variables(ops, map(self.filled, blank)) for _ in turn.spots]
        with ops.when(self.is_visible(unit, turn)):
            for variables, values in zip(kept, self.recalled(unit, turn, rows)):
                variables.set(values)
        own_rows, values_kept = [rows[spot.group] for spot in turn.spots], [each.get() for each in kept]
        results = bundled(ops, partial(program.element_results, ops), own_rows, values_kept)
        outputs = unit.finished(program, turn.spots, results)
        self.sums.add(unit, [turn.spots], [outputs])
        unit.store_each(turn.spots, outputs)

    def recalled(self, unit: Unit, turn: Turn, rows: Sequence[Row]) -> list[Numbers]:
        """What the results need of each vector."""
        if self.constants.keeps:
            return [self.load(self.kept(slot)) for slot in turn.slots]
        inputs = unit.load_inputs(self.program, turn.spots)
        return self.terms(turn, rows, inputs) if self.formula.scales_terms else inputs

    def next_block(self, number: Value, index: Value) -> tuple[Value, Value]:
        """What to prefetch: a unit, and how far along the axis from here. Mostly it is this thread's next block."""
        if self.constants.reads_straight:
            return number, PREFETCH_BYTES // self.layout.inputs[0].dtype.size
        if not self.constants.has_blocks or self.needs_whole_pivot or self.layout.axis_rank > 1:
            return number + 1, 0
        wraps, length = index + 1 == self.stop_block, self.call["block_segments"] * self.tiling.segment
        return self.ops.where(wraps, number + 1, number), self.ops.where(wraps, self.first_block - index, 1) * length

    def merge_blocks(self, number: Value, rows: Sequence[Row]) -> None:
        ops, start, is_rebased = self.ops, self.pivot.size, self.pivot.size and not self.needs_whole_pivot
        totals = [Accumulator(ops, self.statistic, self.tiling.lanes, compensated=True) for _ in rows]
        with ops.loop(0, self.call["blocks"]) as index:
            for record, row, total in zip(map(self.load, self.records(number, index)), rows, totals):
                own = self.bare._replace(pivot=record[:start])
                total.add(self.statistic.rebased(ops, own, record[start:], row.pivot) if is_rebased else record[start:])
        self.conclude(rows, [total.get() for total in totals])

    def conclude(self, rows: Sequence[Row], totals: Sequence[Numbers]) -> None:
        found = concluded_rows(self.ops, self.tiling, self.formula, rows, totals)
        for (pivot, factors), row in zip(self.emitted, found):
            pivot.set(row.pivot)
            factors.set(row.factors)

    def concluded_rows(self) -> list[Row]:
        return [self.bare._replace(pivot=pivot.get(), factors=factors.get()) for pivot, factors in self.emitted]

    def accumulators(self, statistic: Statistic) -> list[Accumulator]:
        """One for each vector of a turn."""
        count, compensated = self.tiling.groups * self.tiling.unroll, self.constants.compensated
        return [Accumulator(self.ops, statistic, self.tiling.lanes, compensated=compensated) for _ in range(count)]

    def by_group(self, statistic: Statistic, running: Sequence[Accumulator]) -> list[Numbers]:
        found, groups = [accumulator.get() for accumulator in running], self.tiling.groups
        return [tree(self.ops, statistic, found[group::groups]) for group in range(groups)]

    def filled(self, number: float) -> Value:
        return self.ops.vector([number] * self.tiling.lanes, self.ops.real)

    # Scratch memory holds whole vectors: the blocks' records, then one staged block, then what is kept.

    def load(self, addresses: Sequence[Value]) -> Numbers:
        return tuple(self.ops.load(address, self.ops.real, self.tiling.lanes) for address in addresses)

    def store(self, addresses: Sequence[Value], vectors: Numbers) -> None:
        for address, vector in zip(addresses, vectors):
            self.ops.store(address, vector)

    def vectors_at(self, start: Value, first: Value, count: int) -> list[Value]:
        return [start + (first + index) * (self.tiling.lanes * self.ops.real.size) for index in range(count)]

    def records(self, number: Value, index: Value) -> list[list[Value]]:
        """Where each group's record of a block is. Odd and even units take turns."""
        groups, size = self.tiling.groups, self.formula.record_size
        first = ((number & 1) * self.call["blocks"] + index) * groups
        return [self.vectors_at(self.call["team_scratch"], (first + group) * size, size) for group in range(groups)]

    def staged(self, block: Block, slot: Value) -> list[Value]:
        count = len(self.program.prologues)
        place = slot - slot_at(self.layout, self.call, block.first_slice, block.start)
        return self.vectors_at(self.call["scratch"], self.call["first_staged"] + place * count, count)

    def kept(self, slot: Value) -> list[Value]:
        count = len(self.program.prologues)
        addresses = self.vectors_at(self.call["scratch"], self.call["first_kept"] + slot * count, count)
        return addresses[:1] if self.formula.scales_terms else addresses
