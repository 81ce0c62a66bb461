"""The schedule that gives one result for each row. Each lane keeps running statistics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.cursor import Cursor
from primlet.kernels.cpu.statistics import Accumulator, Variables, filled, quick_exp, tree
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL
from primlet.kernels.formulas.rows import Numbers, Row, Statistic, Sweep, concluded, counted_if, terms_of
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.operands import Access, Operand, extent_name
from primlet.kernels.program import RowProgram

_VECTORS_PER_CURSOR = 4
_LAST_VECTORS = 2
"""In each turn of the loop for the rest of a row. They step back, and skip what they repeat."""


@dataclass(frozen=True)
class Reducing:
    """The batch dimensions come first, and then those of the axis."""

    program: RowProgram
    operands: tuple[Operand, ...]
    """From the inputs to the output."""
    batch_rank: int
    axis_rank: int
    lanes: int
    across: bool
    """Whether the lanes are neighbouring rows. If not, they are neighbours within one row."""
    unroll: int
    """How many vectors share each update of the statistics."""


class _Running:
    """Each lane's own statistics in one sweep. `row` has the pivot that an earlier sweep found."""

    def __init__(self, ops: VectorOps, sweep: Sweep, row: Row, lanes: int) -> None:
        self.ops, self.sweep, self.row, self.lanes = ops, sweep, row, lanes
        self.pivot = Variables(ops, row.pivot + filled(ops, sweep.pivot, lanes))
        self.totals = Accumulator(ops, sweep.statistic, lanes, compensated=True)

    def add(self, vectors: Sequence[Numbers], are_new: Sequence[Value] = ()) -> None:
        ops, (pivot, statistic, _), row = self.ops, self.sweep, self.row._replace(pivot=self.pivot.get())

        def of_vectors(statistic: Statistic, row: Row) -> Numbers:
            terms = [terms_of(ops, statistic, row, *inputs) for inputs in vectors]
            return tree(ops, statistic, [counted_if(ops, statistic, *pair) for pair in zip(are_new, terms)] or terms)

        if pivot.size:
            newcomer = of_vectors(pivot, self.row)
            moves, moved = pivot.moves(ops, row.pivot, newcomer), pivot.merged(ops, row.pivot, newcomer)
            is_rare = moves is not None and len(vectors) > _LAST_VECTORS  # or the branch would cost more than it saves
            with ops.when(ops.any(moves)) if is_rare else nullcontext():
                self.pivot.set(moved if moves is None else [ops.where(moves, *pair) for pair in zip(moved, row.pivot)])
                self.totals.rebase(row, self.pivot.get())
        self.totals.add(of_vectors(statistic, row._replace(pivot=self.pivot.get())))

    def record(self, *, over_lanes: bool) -> Numbers:
        pivot, totals = self.pivot.get(), self.totals.get()
        if over_lanes and self.sweep.pivot.size:
            own, pivot = self.row._replace(pivot=pivot), self._folded(self.sweep.pivot, pivot)
            totals = self.sweep.statistic.rebased(self.ops, own, totals, pivot)
        return pivot + (self._folded(self.sweep.statistic, totals) if over_lanes else totals)

    def _folded(self, statistic: Statistic, numbers: Numbers) -> Numbers:
        for _ in range(self.lanes.bit_length() - 1):
            numbers = statistic.merged(self.ops, *zip(*(self.ops.split(vector, 2) for vector in numbers)))
        return numbers


def reducing(ops: VectorOps, constants: Reducing) -> Callable[[Call], None]:
    program, lanes, across = constants.program, constants.lanes, constants.across
    inputs = constants.operands[: len(program.prologues)]
    dims, step = range(constants.batch_rank + constants.axis_rank), 1 if across else lanes
    (*outer, row_dim), (*lines, axis) = dims[: constants.batch_rank], dims[constants.batch_rank :]

    def values(at: Cursor) -> Numbers:
        pairs = zip(inputs, program.prologues)
        return tuple(apply_steps(ops, steps, at.read(each.name), at.call, at)[0] for each, steps in pairs)

    def turn(start: Cursor) -> list[Numbers]:
        if across:
            return [values(start.moved(axis, index)) for index in range(constants.unroll)]
        count = min(constants.unroll, _VECTORS_PER_CURSOR)
        cursors = [start.moved(axis, index * lanes, count * lanes) for index in range(0, constants.unroll, count)]
        for at in cursors:
            at.prefetch(inputs)
        return [each for at in cursors for each in zip(*(ops.split(wide, count) for wide in values(at)))]

    def scan(line: Cursor, running: _Running) -> None:
        length = line.call[extent_name(axis)]
        if not across and program.is_causal and line.operands[PAST_DIAGONAL].access is Access.PACKED:
            length = ops.minimum(ops.maximum(1 - line.addresses[PAST_DIAGONAL], lanes), length)
        whole = length - length % (step * constants.unroll)
        with ops.loop(0, whole, step * constants.unroll) as position:
            running.add(turn(line.moved(axis, position)))
        count, numbers = min(constants.unroll, _LAST_VECTORS), ops.vector(range(lanes), ops.real.signed)
        with ops.loop(whole, length, step * count) as position:
            repeats = [ops.maximum(position + (index + 1) * step - length, 0) for index in range(count)]
            vectors = [values(line.moved(axis, position + index * step - back)) for index, back in enumerate(repeats)]
            running.add(vectors, [numbers >= ops.convert(back * (lanes // step), ops.real.signed) for back in repeats])

    def row_from(start: Cursor) -> Row:
        record, formula = Numbers(), program.formula
        for sweep in formula.sweeps:
            running = _Running(ops, sweep, Row(start.call, quick_exp, record), lanes)
            with ops.loop(0, start.call["lines"]) as index:
                scan(start.moved_through(lines, index), running)
            record = running.record(over_lanes=not across)
        return concluded(ops, formula, Row(start.call, quick_exp, record[: sweep.start]), record[sweep.start :])

    def kernel(call: Call) -> None:
        first, rows = Cursor.first(ops, call, constants.operands, row_dim if across else axis), lanes // step
        with ops.loop(call["first_unit"], call["stop_unit"]) as unit:
            line, piece = (unit // call["units_per_line"], unit % call["units_per_line"]) if outer else (0, unit)
            first_row = ops.minimum(piece * rows, call[extent_name(row_dim)] - rows)
            start = first.moved_through(outer, line).moved(row_dim, first_row, lanes)
            row, site = row_from(start), start.moved(row_dim, 0, rows)
            for name, result in program.row_results(ops, row).items():
                site.write(name, apply_steps(ops, program.epilogue * (name == program.output), [result], call, site))

    return kernel
