"""The schedule for short rows: several at a time stay in registers, read once and written once."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.bundles import bundled
from primlet.kernels.cpu.reduction import over_segments, tree
from primlet.kernels.cpu.softmax import Softmax, lowest_peak
from primlet.kernels.cpu.spans import span_of
from primlet.kernels.cpu.unit import Spot, Unit, lanes_before

LEAST_GROUPS = 2
"""With two, the last vector of rows can overlap another within one unit."""


@dataclass(frozen=True)
class Resident:
    softmax: Softmax
    vectors: int
    """How many segments cover a row."""


def resident(ops: VectorOps, constants: Resident) -> Callable[[Call], None]:
    softmax, layout = constants.softmax, constants.softmax.layout
    tiling, segment = layout.tiling, layout.tiling.segment

    def by_group(vectors: list[Value]) -> list[list[Value]]:
        return [vectors[start : start + constants.vectors] for start in range(0, len(vectors), constants.vectors)]

    def for_each_vector(values: list[Value]) -> list[Value]:
        return [value for value in values for _ in range(constants.vectors)]

    def peaks_of(vectors: list[Value]) -> list[Value]:
        if not softmax.program.has_peak:
            return [ops.vector([0.0] * tiling.lanes, ops.real)] * len(by_group(vectors))
        largest = [tree(ops.maximum, group) for group in by_group(vectors)]
        return over_segments(ops, tiling, ops.maximum, largest, lambda peak: ops.maximum(peak, lowest_peak(ops)))

    def norms_of(terms: list[Value], repeated: Value) -> list[Value]:
        totals = [
            tree(operator.add, [*others, ops.where(repeated, 0.0, last) if segment > 1 else last])
            for *others, last in by_group(terms)
        ]
        return over_segments(ops, tiling, operator.add, totals, lambda total: softmax.norm(ops, total))

    def run(unit: Unit, groups: list[list[Spot]], repeated: Value, rows_ahead: Value) -> None:
        inputs = [vectors for spots in groups for vectors in unit.load_inputs(softmax.program, spots)]
        for spots in groups:
            unit.prefetch([*layout.inputs, layout.output], spots, rows_ahead)
        peaks = for_each_vector(peaks_of([first for first, *_ in inputs]))
        terms = bundled(ops, softmax.term, [(peak, *each) for peak, each in zip(peaks, inputs)])
        norms, kept = for_each_vector(norms_of(terms, repeated)), map(softmax.kept, inputs, terms)
        results = bundled(ops, softmax.result, [(peak, norm, *each) for peak, norm, each in zip(peaks, norms, kept)])
        finished = [unit.finished(softmax.program, *each) for each in zip(groups, by_group(results))]
        for spots, vectors in zip(groups, finished):
            unit.store(layout.output, spots, vectors)

    def kernel(call: Call) -> None:
        positions = [*range(0, (constants.vectors - 1) * segment, segment), call["length"] - segment]
        groups = [[Spot(group, position) for position in positions] for group in range(tiling.groups)]
        repeated = lanes_before(ops, layout, constants.vectors * segment - call["length"])
        with ops.loop(call["first_unit"], call["stop_unit"]) as number:
            span = span_of(ops, layout, call, number)
            if tiling.groups == LEAST_GROUPS:
                run(Unit(ops, layout, call, span), groups, repeated, call["rows_ahead"])
                return
            # Stepping back costs each group a few instructions, so only a line's ragged end does it.
            size, piece_size = span.stop - span.start, LEAST_GROUPS * tiling.rows
            is_full = size == tiling.groups * tiling.rows
            with ops.when(is_full):
                run(Unit(ops, layout, call, span, is_full=True), groups, repeated, call["rows_ahead"])
            with ops.when(~is_full), ops.loop(0, (size + piece_size - 1) // piece_size) as index:
                piece = span.piece(ops, index, tiling.rows, LEAST_GROUPS)
                run(Unit(ops, layout, call, piece), groups[:LEAST_GROUPS], repeated, call["rows_ahead"])

    return kernel
