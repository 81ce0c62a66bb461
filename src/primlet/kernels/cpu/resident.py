"""The schedule for short rows: several at a time stay in registers, read once and written once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.bundles import bundled
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.cpu.spans import Span, span_of
from primlet.kernels.cpu.statistics import concluded_rows, pivots_of_rows, quick_exp, tree
from primlet.kernels.cpu.summing import RowSums
from primlet.kernels.cpu.unit import Spot, Unit, lanes_before
from primlet.kernels.formulas.rows import Numbers, Products, Row, Statistic, counted_if, terms_of
from primlet.kernels.program import RowProgram

LEAST_GROUPS = 2
"""With two, the last vector of rows can overlap another within one unit."""


@dataclass(frozen=True)
class Resident:
    program: RowProgram
    layout: Layout
    vectors: int
    """How many segments cover a row."""
    slices: int = 1


def resident(ops: VectorOps, constants: Resident) -> Callable[[Call], None]:
    program, formula, layout = constants.program, constants.program.formula, constants.layout
    tiling, segment, per_slice = layout.tiling, layout.tiling.segment, constants.vectors // constants.slices

    def chunks(items: list[Any], size: int) -> list[list[Any]]:
        return [items[start : start + size] for start in range(0, len(items), size)]

    def for_each_vector(rows: list[Row]) -> list[Row]:
        return [row for row in rows for _ in range(constants.vectors)]

    def in_lanes(statistic: Statistic, row: Row, inputs: list[Numbers], terms: list[Numbers], is_new: Value) -> Numbers:
        """For one group. The last vector of a slice may repeat some of the one before."""
        lasts = range(per_slice - 1, len(terms), per_slice) if segment > 1 and not statistic.ignores_repeats else ()
        parts = [counted_if(ops, statistic, is_new, each) if at in lasts else each for at, each in enumerate(terms)]
        if isinstance(statistic, Products):  # an `fma` takes a term and adds it, so two chains beat a tree
            chains = [at for at in range(len(terms)) if at not in lasts]
            for earlier, at in zip(chains, chains[2:]):
                parts[at] = statistic.added(ops, row, parts[earlier], terms[at], *inputs[at])
            parts = [parts[at] for at in (*chains[-2:], *lasts)]
        return tree(ops, statistic, parts)

    def for_each_group(
        statistic: Statistic, rows: list[Row], inputs: list[Numbers], terms: list[Numbers], is_new: Value
    ) -> list[Numbers]:
        groups = zip(rows, chunks(inputs, constants.vectors), chunks(terms, constants.vectors))
        return [in_lanes(statistic, *group, is_new) for group in groups]

    def run(unit: Unit, groups: list[list[Spot]], is_new: Value, call: Call, sums: RowSums) -> None:
        """Each list of `groups` has all the columns of some rows."""
        inputs = unit.load_inputs(program, *groups)
        for spots in groups:
            for own in chunks(spots, len(spots) // constants.slices):
                unit.prefetch(layout.inputs + (layout.output,) * (not formula.reduces), own, call["rows_ahead"])
        bare, pivot, statistic = Row(call, quick_exp), formula.pivot, formula.statistic
        terms = [terms_of(ops, pivot, bare, *each) for each in inputs]
        pivots = for_each_group(pivot, [bare] * len(inputs), inputs, terms, is_new)
        rows = [bare._replace(pivot=each) for each in pivots_of_rows(ops, tiling, pivot, pivots)]
        terms = bundled(ops, partial(terms_of, ops, statistic), for_each_vector(rows), inputs)
        rows = concluded_rows(ops, tiling, formula, rows, for_each_group(statistic, rows, inputs, terms, is_new))
        unit.store_rows(program, rows)
        if formula.reduces:
            return
        kept = terms if formula.scales_terms else inputs
        results = bundled(ops, partial(program.element_results, ops), for_each_vector(rows), kept)
        finished = [unit.finished(program, *each) for each in zip(groups, chunks(results, len(groups[0])))]
        sums.add(unit, groups, finished)
        for spots, outputs in zip(groups, finished):
            unit.store_each(spots, outputs)

    def run_span(span: Span, groups: list[list[Spot]], is_new: Value, call: Call, sums: RowSums) -> None:
        if len(groups) <= LEAST_GROUPS:
            run(Unit(ops, layout, call, span), groups, is_new, call, sums)
            return
        # Stepping back costs each group a few instructions, so only a line's ragged end does it.
        size, piece_size = span.stop - span.start, LEAST_GROUPS * tiling.rows
        is_full = size == tiling.unit_rows
        with ops.when(is_full):
            run(Unit(ops, layout, call, span, is_full=True), groups, is_new, call, sums)
        with ops.when(~is_full), ops.loop(0, (size + piece_size - 1) // piece_size) as index:
            piece = span.piece(ops, index, tiling.rows, LEAST_GROUPS)
            run(Unit(ops, layout, call, piece), groups[:LEAST_GROUPS], is_new, call, sums)

    def kernel(call: Call) -> None:
        positions = [*range(0, (per_slice - 1) * segment, segment), call["length"] - segment]
        slices = [ops.vector([number], DataType.S64) for number in range(constants.slices)]
        spots = [
            Spot(group, position, number, index)
            for group, number, (index, position) in product(range(tiling.groups), slices, enumerate(positions))
        ]
        groups = chunks(spots, tiling.columns * constants.vectors)
        is_new = ~lanes_before(ops, layout, per_slice * segment - call["length"])
        with ops.loop(*(sums := RowSums(ops, layout, call)).units) as number:
            run_span(span_of(ops, layout, call, number), groups, is_new, call, sums)
            sums.finish_unit(number)

    return kernel
