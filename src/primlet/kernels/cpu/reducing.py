"""The kernel that gives one result for each row, in one read: a sum, or the peak and total of a logsumexp."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Operand
from primlet.kernels.cpu.reduction import Sum, tree
from primlet.kernels.cpu.softmax import lowest_peak, weight
from primlet.kernels.cpu.strip import Strip, extent_of
from primlet.kernels.formulas.logsumexp import PEAK
from primlet.kernels.formulas.pre_ops import PAST_DIAGONAL
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.program import Program

_VECTORS_PER_STRIP = 4


@dataclass(frozen=True)
class Reducing:
    """The batch dimensions come first, and then those of the axis."""

    program: Program
    operands: tuple[Operand, ...]
    """From the input to the output."""
    batch_rank: int
    axis_rank: int
    lanes: int
    across: bool
    """Whether the lanes are neighbouring rows. If not, they are neighbours within one row."""
    unroll: int
    """How many vectors share each update of the peak and of the total."""


class _Running:
    """Each lane's own peak and total."""

    def __init__(self, ops: VectorOps, program: Program, lanes: int) -> None:
        self.ops, self.program, self.lanes = ops, program, lanes
        self.peak = ops.variable(ops.vector([lowest_peak(ops)] * lanes, ops.real))
        self.total = Sum(ops, lanes, compensated=True)

    def add(self, vectors: Sequence[Value]) -> None:
        if self.program.exponentiates:
            # The peak may lag by 1. Each rescaling then shrinks the past e-fold, so its errors cannot pile up.
            old, largest = self.peak.value, tree(self.ops.maximum, vectors)
            self.peak.value = peak = self.ops.where(largest - old > 1.0, largest, old)
            self.total.scale(weight(self.ops, self.program, old, peak))
            vectors = [weight(self.ops, self.program, z, peak) for z in vectors]
        self.total.add(tree(operator.add, vectors))

    def over_lanes(self) -> tuple[Value, Value]:
        ops, peak, total = self.ops, self._folded(self.ops.maximum, self.peak.value), self.total.value
        if self.program.exponentiates:
            total = total * weight(ops, self.program, self.peak.value, peak)
        return peak, self._folded(operator.add, total)

    def _folded(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        for _ in range(self.lanes.bit_length() - 1):
            vector = combine(*self.ops.split(vector, 2))
        return vector


def reducing(ops: VectorOps, constants: Reducing) -> Callable[[Call], None]:
    program, lanes, across = constants.program, constants.lanes, constants.across
    (source, *_, output), dims = constants.operands, range(constants.batch_rank + constants.axis_rank)
    (*outer, row_dim), (*lines, axis) = dims[: constants.batch_rank], dims[constants.batch_rank :]
    step = 1 if across else lanes

    def values(strip: Strip) -> Value:
        return apply_steps(ops, program.prologue, strip.read(source.name), strip.call, strip)[0]

    def turn(start: Strip) -> list[Value]:
        if across:
            return [values(start.moved(axis, index)) for index in range(constants.unroll)]
        count = min(constants.unroll, _VECTORS_PER_STRIP)
        strips = [start.moved(axis, index * lanes, count * lanes) for index in range(0, constants.unroll, count)]
        for strip in strips:
            strip.prefetch([source])
        return [vector for strip in strips for vector in ops.split(values(strip), count)]

    def scan(line: Strip, running: _Running) -> None:
        length = line.call[extent_of(axis)]
        if not across and program.exponentiates and program.is_causal:
            length = ops.minimum(ops.maximum(1 - line.addresses[PAST_DIAGONAL], lanes), length)
        whole = length - length % (step * constants.unroll)
        with ops.loop(0, whole, step * constants.unroll) as position:
            running.add(turn(line.moved(axis, position)))
        with ops.loop(whole, length, step) as position:
            first = ops.minimum(position, length - step)  # the last vector steps back, and skips what it repeats
            is_new = ops.vector(range(lanes), ops.real.signed) >= ops.convert(position - first, ops.real.signed)
            running.add([ops.where(is_new, values(line.moved(axis, first)), program.padding)])

    def kernel(call: Call) -> None:
        first, rows = Strip.first(ops, call, constants.operands, row_dim if across else axis), lanes // step
        with ops.loop(call["first_unit"], call["stop_unit"]) as unit:
            line, piece = (unit // call["units_per_line"], unit % call["units_per_line"]) if outer else (0, unit)
            row = ops.minimum(piece * rows, call[extent_of(row_dim)] - rows)
            start, running = first.moved_through(outer, line).moved(row_dim, row, lanes), _Running(ops, program, lanes)
            with ops.loop(0, call["lines"]) as index:
                scan(start.moved_through(lines, index), running)
            peak, total = (running.peak.value, running.total.value) if across else running.over_lanes()
            site = start.moved(row_dim, 0, rows)
            site.write(output.name, apply_steps(ops, program.epilogue, [total], call, site, {PEAK: [peak]}))

    return kernel
