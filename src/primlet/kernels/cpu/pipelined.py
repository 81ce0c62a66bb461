"""The schedule for long rows: one loop *scans* a unit for its statistics while it *emits* the unit before.

So reads, arithmetic and writes overlap all the time, where separate passes would wait for each in turn.

A row is cut into blocks that fit the first cache. Each block has its own statistics in each lane, which are
merged in order once the row is scanned. Threads can therefore share a row's blocks and get the same bits.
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
        # For each group of the unit being emitted.
        pivot, totals = (filled(ops, each, self.tiling.lanes) for each in (self.pivot, self.statistic))
        factors = [self.filled(0.0) for _ in concluded(ops, formula, self.bare._replace(pivot=pivot), totals).factors]
        self.emitted = [(Variables(ops, pivot), Variables(ops, factors)) for _ in range(self.tiling.groups)]

    def run(self) -> None:
        ops, first, stop = self.ops, self.call["first_unit"], self.call["stop_unit"]
        with ops.loop(first, stop + 1) as number:
            scans, emits = number < stop, number > first
            scanned, emitted = self.unit(number), self.unit(number - 1)
            with self.blocks() as index:
                block = block_at(ops, self.layout, self.call, index)
                following, distance = self.next_block(number, index)
                # The unit after the last is another thread's, whose results a prefetch would take from its cache.
                to_scan, to_emit = self.unit(following), self.unit(ops.minimum(following, stop) - 1)
                rows = self.block_pivots(scanned, block, scans, to_scan, distance)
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
            with ops.when(scans):
                if self.constants.has_blocks:
                    ops.barrier()
                    self.merge_blocks(number)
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
                    self.add(self.pivot, turn, terms, running)
                    for slot, vectors in zip(turn.slots, inputs) if self.constants.stages else ():
                        self.store(self.staged(block, slot), vectors)
        pivots = self.by_group(self.pivot, running)
        pivots = pivots if self.constants.has_blocks else pivots_of_rows(ops, self.tiling, self.pivot, pivots)
        return [self.bare._replace(pivot=each) for each in pivots]

    def scan(self, unit: Unit, block: Block, turn: Turn, rows: Sequence[Row], running: Sequence[Accumulator]) -> None:
        if self.constants.stages:
            inputs = [self.load(self.staged(block, slot)) for slot in turn.slots]
        else:
            inputs = unit.load_inputs(self.program, turn.spots)
        terms = self.terms(turn, rows, inputs)
        for slot, kept in zip(turn.slots, terms if self.formula.scales_terms else inputs):
            if self.constants.keeps:
                self.store(self.kept(slot), kept)
        self.add(self.statistic, turn, terms, running)

    def terms(self, turn: Turn, rows: Sequence[Row], inputs: Sequence[Numbers]) -> list[Numbers]:
        formula = partial(terms_of, self.ops, self.statistic)
        return bundled(self.ops, formula, [rows[spot.group] for spot in turn.spots], inputs)

    def add(self, statistic: Statistic, turn: Turn, terms: list[Numbers], running: Sequence[Accumulator]) -> None:
        if turn.repeated is not None and not statistic.ignores_repeats:
            groups = self.tiling.groups
            terms = terms[:-groups] + [
                counted_if(self.ops, statistic, ~turn.repeated, each) for each in terms[-groups:]
            ]
        for accumulator, each in zip(running, terms):
            accumulator.add(each)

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
        unit.store_each(turn.spots, unit.finished(program, turn.spots, results))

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
        if not self.constants.has_blocks or self.layout.axis_rank > 1:
            return number + 1, 0
        wraps, length = index + 1 == self.stop_block, self.call["block_segments"] * self.tiling.segment
        return self.ops.where(wraps, number + 1, number), self.ops.where(wraps, self.first_block - index, 1) * length

    def merge_blocks(self, number: Value) -> None:
        ops, start, lanes, groups = self.ops, self.pivot.size, self.tiling.lanes, range(self.tiling.groups)
        pivots = [Accumulator(ops, self.pivot, lanes, compensated=True) for _ in groups]
        totals = [Accumulator(ops, self.statistic, lanes, compensated=True) for _ in groups]
        with ops.loop(0, self.call["blocks"]) as index:
            for addresses, pivot in zip(self.records(number, index), pivots):
                pivot.add(self.load(addresses[:start]))
        found = pivots_of_rows(ops, self.tiling, self.pivot, [pivot.get() for pivot in pivots])
        with ops.loop(0, self.call["blocks"]) as index:
            for record, whole, total in zip(map(self.load, self.records(number, index)), found, totals):
                own = self.bare._replace(pivot=record[:start])
                total.add(self.statistic.rebased(ops, own, record[start:], whole) if start else record)
        self.conclude([self.bare._replace(pivot=each) for each in found], [total.get() for total in totals])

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
        count, place = (
            len(self.program.prologues),
            slot - slot_at(self.layout, self.call, block.first_slice, block.start),
        )
        return self.vectors_at(self.call["scratch"], self.call["first_staged"] + place * count, count)

    def kept(self, slot: Value) -> list[Value]:
        count = len(self.program.prologues)
        addresses = self.vectors_at(self.call["scratch"], self.call["first_kept"] + slot * count, count)
        return addresses[:1] if self.formula.scales_terms else addresses
