"""The schedule for long rows: one loop *scans* a unit for its totals while it *emits* the unit before.

So reads, arithmetic and writes overlap all the time, where separate passes would wait for each in turn.

A row is cut into blocks that fit the first cache. Each block has its own peak and total in each lane, which are
combined in order once the row is scanned. Threads can therefore share a row's blocks and get the same bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import Variable, VectorOps
from primlet.kernels.cpu.bundles import bundled
from primlet.kernels.cpu.layout import PREFETCH_BYTES
from primlet.kernels.cpu.reduction import Combine, Sum, over_segments, tree
from primlet.kernels.cpu.softmax import Softmax, lowest_peak, weight
from primlet.kernels.cpu.spans import span_of
from primlet.kernels.cpu.sweep import UNROLL, Block, Step, sweep
from primlet.kernels.cpu.unit import Spot, Unit
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL

RECORDS_PER_BLOCK = 4
"""Vectors for each group: a peak and a total, for the unit being scanned and for the one being emitted."""


@dataclass(frozen=True)
class Pipelined:
    softmax: Softmax
    has_blocks: bool
    """If not, a row is one block, and its peak and total stay in registers."""
    keeps: bool
    """Whether the scan leaves what the results need in scratch memory. If not, the inputs are read again."""
    stages: bool
    """Whether the search for a block's peak leaves the widened inputs in scratch memory for the scan."""
    compensated: bool
    """For blocks with too many terms for a plain sum."""
    reads_straight: bool
    """Whether the scan reads straight through memory, so that prefetches need not run a whole block ahead."""


def pipelined(ops: VectorOps, constants: Pipelined) -> Callable[[Call], None]:
    return lambda call: _Pipeline(ops, constants, call).run()


def _ahead(step: Step, distance: Value) -> list[Spot]:
    return [Spot(group, position + distance) for group, position in step.spots]


class _Pipeline:
    def __init__(self, ops: VectorOps, constants: Pipelined, call: Call) -> None:
        self.ops, self.constants, self.call, self.softmax = ops, constants, call, constants.softmax
        self.program, self.layout, self.tiling = self.softmax.program, self.softmax.layout, self.softmax.layout.tiling
        self.width = self.tiling.groups if self.tiling.across else UNROLL
        self.first_block = call["blocks"] * call["member"] // call["members"]
        self.stop_block = call["blocks"] * (call["member"] + 1) // call["members"]
        # A row that is read again is still in a cache, unless its elements are far apart.
        self.far_inputs = self.layout.inputs if self.tiling.across and not constants.keeps else ()
        # Those of the unit being emitted.
        self.peaks, self.norms = self.lowest(self.tiling.groups), self.lowest(self.tiling.groups)

    def run(self) -> None:
        ops, first, stop = self.ops, self.call["first_unit"], self.call["stop_unit"]
        with ops.loop(first, stop + 1) as number:
            scans, emits = number < stop, number > first
            scanned, emitted = self.unit(number), self.unit(number - 1)
            with self.blocks() as (index, block):
                following, distance = self.next_block(number, index)
                # The unit after the last is another thread's, whose results a prefetch would take from its cache.
                to_scan, to_emit = self.unit(following), self.unit(ops.minimum(following, stop) - 1)
                peaks = self.block_peaks(scanned, block, scans, to_scan, distance)
                sums = [Sum(ops, self.tiling.lanes, compensated=self.constants.compensated) for _ in range(self.width)]
                term_peaks, norms = self.emit_factors(number - 1, index)
                for step in sweep(ops, self.layout, self.call, block):
                    ahead = _ahead(step, distance)
                    with ops.when(emits):
                        to_emit.prefetch([*self.far_inputs, self.layout.output], ahead)
                        self.emit(emitted, step, term_peaks, norms)
                    with ops.when(scans & self.is_visible(scanned, step)):
                        to_scan.prefetch(self.layout.inputs, ahead[self.early_prefetches(step) :])
                        self.scan(scanned, block, step, peaks, sums)
                totals = self.by_group(operator.add, [each.value for each in sums])
                if self.constants.has_blocks:
                    self.record(number, index, peaks, totals)
                else:
                    self.conclude(peaks, totals)
            if self.constants.has_blocks:
                with ops.when(scans):
                    ops.barrier()
                    self.combine_blocks(number)

    def unit(self, number: Value) -> Unit:
        return Unit(self.ops, self.layout, self.call, span_of(self.ops, self.layout, self.call, number))

    @contextmanager
    def blocks(self) -> Iterator[tuple[Value, Block]]:
        ops, segments, size = self.ops, self.call["segments"], self.call["block_segments"]
        if not self.constants.has_blocks:
            yield 0, Block(0, segments, segments >= 0)
            return
        with ops.loop(self.first_block, self.stop_block) as index:
            yield (
                index,
                Block(index * size, ops.minimum(index * size + size, segments), index * size + size >= segments),
            )

    def is_visible(self, unit: Unit, step: Step) -> Value:
        """Whether a step has anything before the causal diagonal. Other steps are neither read nor scanned."""
        if self.tiling.across or not self.program.is_causal:
            return self.ops.vector([True], DataType.BOOLEAN)
        return unit.count(self.layout[PAST_DIAGONAL], step.spots[0]) <= 0

    def early_prefetches(self, step: Step) -> int:
        """For how many of a step's vectors the search for the peak prefetches.

        A prologue makes that search so long that memory would idle meanwhile.
        """
        is_slow = self.program.has_peak and self.program.prologue and not self.tiling.across
        return len(step.spots) // 2 if is_slow else 0

    def block_peaks(self, unit: Unit, block: Block, scans: Value, to_scan: Unit, distance: Value) -> list[Value]:
        ops, largest = self.ops, self.lowest(self.width)
        if not self.program.has_peak:
            return [self.filled(0.0)] * self.tiling.groups
        with ops.when(scans):
            for step in sweep(ops, self.layout, self.call, block):
                with ops.when(self.is_visible(unit, step)):
                    if early := self.early_prefetches(step):
                        to_scan.prefetch(self.layout.inputs, _ahead(step, distance)[:early])
                    for slot, (x,), peak in zip(step.slots, unit.load_inputs(self.program, step.spots), largest):
                        peak.value = ops.maximum(x, peak.value)
                        if self.constants.stages:
                            ops.store(self.staged(block, slot), x)
        peaks = self.by_group(ops.maximum, [peak.value for peak in largest])
        return peaks if self.constants.has_blocks else self.over_rows(ops.maximum, peaks)

    def scan(self, unit: Unit, block: Block, step: Step, peaks: Sequence[Value], sums: Sequence[Sum]) -> None:
        ops, softmax = self.ops, self.softmax
        vectors: list[tuple[Value, ...]]
        if self.constants.stages:
            vectors = [(self.load(self.staged(block, slot)),) for slot in step.slots]
        else:
            vectors = unit.load_inputs(self.program, step.spots)
        for spot, slot, inputs, term, total in zip(
            step.spots, step.slots, vectors, self.terms(step, vectors, peaks), sums
        ):
            if self.constants.keeps:
                for address, value in zip(self.kept(slot), softmax.kept(inputs, term)):
                    ops.store(address, value)
            repeats = step.repeated is not None and spot is step.spots[-1]
            total.add(ops.where(step.repeated, 0.0, term) if repeats else term)

    def terms(self, step: Step, vectors: Sequence[Sequence[Value]], peaks: Sequence[Value]) -> list[Value]:
        return bundled(
            self.ops, self.softmax.term, [(peaks[spot.group], *each) for spot, each in zip(step.spots, vectors)]
        )

    def emit_factors(self, number: Value, index: Value) -> tuple[list[Value], list[Value]]:
        """For each group, the peak that a block's terms were measured from, and the norm for those terms."""
        peaks, norms = [peak.value for peak in self.peaks], [norm.value for norm in self.norms]
        if not (self.constants.has_blocks and self.softmax.scales_terms):
            return peaks, norms
        own = [self.load(address) for address, _ in self.records(number, index)]
        return own, [norm * weight(self.ops, self.program, *pair) for norm, *pair in zip(norms, own, peaks)]

    def emit(self, unit: Unit, step: Step, peaks: Sequence[Value], norms: Sequence[Value]) -> None:
        ops, softmax, groups = self.ops, self.softmax, [spot.group for spot in step.spots]
        blank = softmax.kept([self.filled(self.program.padding)] * len(self.layout.inputs), self.filled(0.0))
        variables = [[ops.variable(value) for value in blank] for _ in step.spots]
        with ops.when(self.is_visible(unit, step)):
            for own, values in zip(variables, self.recalled(unit, step, peaks)):
                for variable, value in zip(own, values):
                    variable.value = value
        kept = [[variable.value for variable in own] for own in variables]
        results = bundled(
            ops, softmax.result, [(peaks[group], norms[group], *each) for group, each in zip(groups, kept)]
        )
        unit.store(self.layout.output, step.spots, unit.finished(self.program, step.spots, results))

    def recalled(self, unit: Unit, step: Step, peaks: Sequence[Value]) -> list[Sequence[Value]]:
        """What the results need of each vector."""
        if self.constants.keeps:
            return [[self.load(address) for address in self.kept(slot)] for slot in step.slots]
        inputs = unit.load_inputs(self.program, step.spots)
        return list(map(self.softmax.kept, inputs, self.terms(step, inputs, peaks)))

    def next_block(self, number: Value, index: Value) -> tuple[Value, Value]:
        """What to prefetch: a unit, and how far along the axis from here. Mostly it is this thread's next block."""
        if self.constants.reads_straight:
            return number, PREFETCH_BYTES // self.layout.inputs[0].dtype.size
        if not self.constants.has_blocks:
            return number + 1, 0
        wraps, length = index + 1 == self.stop_block, self.call["block_segments"] * self.tiling.segment
        return self.ops.where(wraps, number + 1, number), self.ops.where(wraps, self.first_block - index, 1) * length

    def record(self, number: Value, index: Value, peaks: Sequence[Value], totals: Sequence[Value]) -> None:
        for (peak_address, total_address), peak, total in zip(self.records(number, index), peaks, totals):
            self.ops.store(peak_address, peak)
            self.ops.store(total_address, total)

    def combine_blocks(self, number: Value) -> None:
        ops, largest = self.ops, self.lowest(self.tiling.groups)
        with ops.loop(0, self.call["blocks"]) as index:
            for (address, _), peak in zip(self.records(number, index), largest):
                peak.value = ops.maximum(self.load(address), peak.value)
        peaks = self.over_rows(ops.maximum, [peak.value for peak in largest])
        sums = [Sum(ops, self.tiling.lanes, compensated=True) for _ in peaks]
        with ops.loop(0, self.call["blocks"]) as index:
            for addresses, peak, total in zip(self.records(number, index), peaks, sums):
                own_peak, own_total = map(self.load, addresses)
                total.add(
                    own_total * weight(ops, self.program, own_peak, peak) if self.softmax.is_forward else own_total
                )
        self.conclude(peaks, [total.value for total in sums])

    def conclude(self, peaks: Sequence[Value], totals: Sequence[Value]) -> None:
        for group, total in enumerate(self.over_rows(operator.add, totals)):
            self.peaks[group].value, self.norms[group].value = peaks[group], self.softmax.norm(self.ops, total)

    def lowest(self, count: int) -> list[Variable]:
        return [self.ops.variable(self.filled(lowest_peak(self.ops))) for _ in range(count)]

    def filled(self, number: float) -> Value:
        return self.ops.vector([number] * self.tiling.lanes, self.ops.real)

    def by_group(self, combine: Combine, accumulators: list[Value]) -> list[Value]:
        return accumulators if self.tiling.across else [tree(combine, accumulators)]

    def over_rows(self, combine: Combine, vectors: Sequence[Value]) -> list[Value]:
        return over_segments(self.ops, self.tiling, combine, vectors, lambda vector: vector)

    # Scratch memory holds whole vectors: the blocks' records, then one staged block, then what is kept.

    def load(self, address: Value) -> Value:
        return self.ops.load(address, self.ops.real, self.tiling.lanes)

    def vector_at(self, start: Value, index: Value) -> Value:
        return start + index * (self.tiling.lanes * self.ops.real.size)

    def records(self, number: Value, index: Value) -> list[tuple[Value, Value]]:
        """For each group, where a block's peak and total are. Odd and even units take turns."""
        groups, start = self.tiling.groups, self.call["team_scratch"]
        first = ((number & 1) * self.call["blocks"] + index) * (2 * groups)
        return [
            (self.vector_at(start, first + group), self.vector_at(start, first + groups + group))
            for group in range(groups)
        ]

    def staged(self, block: Block, slot: Value) -> Value:
        return self.vector_at(self.call["scratch"], self.call["first_staged"] + slot - block.start * self.tiling.groups)

    def kept(self, slot: Value) -> list[Value]:
        count = len(self.layout.inputs)
        first = self.call["first_kept"] + slot * count
        return [self.vector_at(self.call["scratch"], first + index) for index in range(count)]
