"""The kernel for results that depend on one element of each operand.

Vectors run along the last dimension, and a unit of work is a rectangle in the last two. A *crossed* input, whose
neighbours lie in the other direction, is loaded in that direction and transposed in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import CACHE_LINE, VectorOps
from primlet.kernels.cpu.cursor import Cursor
from primlet.kernels.cpu.layout import suits_streaming
from primlet.kernels.cpu.spans import moved
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.operands import Operand, extent_name
from primlet.kernels.program import Map


@dataclass(frozen=True)
class Elementwise:
    program: Map
    inputs: tuple[Operand, ...]
    others: tuple[Operand, ...]
    output: Operand
    rank: int
    lanes: int
    unroll: int
    height: int = 1
    """How many lines are done at once."""
    crossed: tuple[str, ...] = ()
    streams: bool = False
    """Whether the output goes past the caches, where its address allows that."""


def elementwise(ops: VectorOps, constants: Elementwise) -> Callable[[Call], None]:
    program, lanes, output = constants.program, constants.lanes, constants.output
    *outer, down, along = range(constants.rank)

    def stored_lines(lines: Sequence[Cursor], operand: Operand) -> list[Value]:
        if operand.name not in constants.crossed or len(lines) == 1:
            return [line.stored(operand.name) for line in lines]
        tops = [lines[0].moved(along, lane).addresses[operand.name] for lane in range(lanes)]
        for top in tops:
            ops.prefetch(top + 2 * CACHE_LINE, 2)
        return _transposed(ops, [ops.load(top, operand.dtype, len(lines)) for top in tops], len(lines))

    def result(line: Cursor, *stored: Value) -> Value:
        if program.is_copy:
            return stored[0]
        known = {name: widen(ops, [each], dtype) for (name, dtype, _), each in zip(constants.inputs, stored)}
        values = next(iter(known.values()), [ops.vector([0.0] * line.lanes, ops.real)])
        return narrow(ops, apply_steps(ops, program.epilogue, values, line.call, line, known), output.dtype)[0]

    def results(corner: Cursor, height: int) -> list[tuple[Cursor, Value]]:
        lines = [corner.moved(down, line) for line in range(height)]
        inputs = [stored_lines(lines, operand) for operand in constants.inputs]
        return [(line, result(line, *stored)) for line, *stored in zip(lines, *inputs)]

    def store(done: Sequence[tuple[Cursor, Value]]) -> None:
        for line, stored in done:
            line.store(output.name, stored)

    def store_wide(cursor: Cursor, done: Sequence[tuple[Cursor, Value]]) -> None:
        address = cursor.addresses[output.name]
        through_caches: AbstractContextManager[None] = nullcontext()
        if constants.streams:
            streams = suits_streaming(address, (cursor.addresses[each.name] for each in constants.inputs))
            with ops.when(streams):
                ops.stream(address, done[0][1])
            through_caches = ops.when(~streams)
        with through_caches:
            cursor.prefetch([output])
            store(done)

    def run_lines(left: Cursor, height: int, start: Value, stop: Value) -> None:
        # The last vector steps back over the one before. It is loaded first and stored last, so this can run in place.
        last, wide = results(left.moved(along, stop - lanes, lanes), height), lanes * constants.unroll
        if constants.unroll > 1:
            with ops.loop(start, stop - wide, wide) as position:
                cursor = left.moved(along, position, wide)
                cursor.prefetch(constants.inputs)
                store_wide(cursor, results(cursor, height))
            start = stop - 1 - (stop - 1 - start) % wide
        with ops.loop(start, stop - lanes, lanes) as position:
            store(results(left.moved(along, position, lanes), height))
        store(last)

    def piece(call: Call, dim: int, index: Value) -> tuple[Value, Value]:
        """The last piece takes what is left over."""
        size, is_last = call[f"piece[{dim}]"], index + 1 == call[f"pieces[{dim}]"]
        return index * size, ops.where(is_last, call[extent_name(dim)], index * size + size)

    def kernel(call: Call) -> None:
        operands = {each.name: each for each in (*constants.inputs, *constants.others, output)}
        pieces_down, pieces_along = call[f"pieces[{down}]"], call[f"pieces[{along}]"]
        with ops.loop(call["first_unit"], call["stop_unit"]) as unit:
            corner = moved(call, {name: call[name] for name in operands}, outer, unit // pieces_along // pieces_down)
            plane = Cursor(ops, call, operands, along, corner)
            top, bottom = piece(call, down, unit // pieces_along % pieces_down)
            span = piece(call, along, unit % pieces_along)
            for height in dict.fromkeys((constants.height, 1)):
                stop = bottom - (bottom - top) % height
                with ops.loop(top, stop, height) as line:
                    run_lines(plane.moved(down, line), height, *span)
                top = stop

    return kernel


def _transposed(ops: VectorOps, columns: Sequence[Value], height: int) -> list[Value]:
    """Each round interleaves the first half of the vectors with the second, which moves one bit of the index."""
    width, half = len(columns), len(columns) // 2
    order = [lane + side for lane in range(height) for side in (0, height)]
    for _ in range(half.bit_length()):
        pairs = zip(columns[:half], columns[half:])
        columns = [ops.shuffle(pair, lanes) for pair in pairs for lanes in (order[:height], order[height:])]
    if width <= height:
        return [line for vector in columns for line in ops.split(vector, height // width)]
    return [ops.join(columns[start : start + width // height]) for start in range(0, width, width // height)]
