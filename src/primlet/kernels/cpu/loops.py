"""The loops that cover a block of a long row with vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.cpu.unit import Spot, lanes_before

TAIL = 2
"""The last vectors along a row. They may overlap, so they make a turn of their own."""


class Turn(NamedTuple):
    """The vectors of one turn. The first goes to the first accumulator, and so on."""

    spots: list[Spot]
    slots: list[Value]
    """Each vector's number within the unit."""
    repeated: Value = None
    """The lanes of each group's last vector that the one before it holds too."""


class Block(NamedTuple):
    """A range of segments, in each of some slices. The last block of a slice also has its tail."""

    start: Value
    stop: Value
    is_last: Value
    first_slice: Value
    stop_slice: Value


def block_at(ops: VectorOps, layout: Layout, call: Call, index: Value) -> Block:
    outer, inner = (index // call["cuts"], index % call["cuts"]) if layout.axis_rank > 1 else (0, index)
    start, first = inner * call["block_segments"], outer * call["block_slices"]
    stop, stop_slice = start + call["block_segments"], ops.minimum(first + call["block_slices"], call["slices"])
    return Block(start, ops.minimum(stop, call["segments"]), stop >= call["segments"], first, stop_slice)


def slot_at(layout: Layout, call: Call, slice_number: Value, segment: Value) -> Value:
    """The number within its unit of a segment's first vector."""
    return (slice_number * (call["segments"] + TAIL * (not layout.tiling.across)) + segment) * layout.tiling.groups


def turns(ops: VectorOps, layout: Layout, call: Call, block: Block) -> Iterator[Turn]:
    """Yields once for each copy of the loops' body, which the caller then traces."""
    segment, unroll, groups = layout.tiling.segment, layout.tiling.unroll, range(layout.tiling.groups)
    with ops.loop(block.first_slice, block.stop_slice) if layout.axis_rank > 1 else nullcontext(0) as number:

        def turn(index: Value, positions: Iterable[Value], repeated: Value = None) -> Turn:
            places = [(position, index + offset) for offset, position in enumerate(positions)]
            spots = [Spot(group, position, number, segment) for position, segment in places for group in groups]
            return Turn(spots, [slot_at(layout, call, number, index) + each for each in range(len(spots))], repeated)

        remainder = block.stop - (block.stop - block.start) % unroll
        loops = (block.start, remainder, unroll), (remainder, block.stop, 1)
        for start, stop, count in loops[: 1 + (unroll > 1)]:
            with ops.loop(start, stop, count) as index:
                yield turn(index, ((index + offset) * segment for offset in range(count)))
        if layout.tiling.across:
            return
        with ops.when(block.is_last):
            repeated = lanes_before(ops, layout, (block.stop + TAIL) * segment - call["length"])
            yield turn(block.stop, (block.stop * segment, call["length"] - segment), repeated)
