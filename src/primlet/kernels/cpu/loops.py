"""The loops that cover a block of a long row with vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.cpu.unit import Spot, lanes_before

UNROLL = 4
"""Vectors in one turn of a loop along a row. Each has its own accumulator, to cover the latency of an addition."""

TAIL = 2
"""The last vectors along a row. They may overlap, so they make a turn of their own."""


class Turn(NamedTuple):
    """The vectors of one turn. The first goes to the first accumulator, and so on."""

    spots: list[Spot]
    slots: list[Value]
    """Each vector's number within the unit."""
    repeated: Value = None
    """The lanes of the last vector that the one before it holds too."""


class Block(NamedTuple):
    """A range of a row's segments. The last block also has the tail."""

    start: Value
    stop: Value
    is_last: Value


def turns(ops: VectorOps, layout: Layout, call: Call, block: Block) -> Iterator[Turn]:
    """Yields once for each copy of the loops' body, which the caller then traces."""
    tiling, segment = layout.tiling, layout.tiling.segment
    if tiling.across:
        groups = range(tiling.groups)
        with ops.loop(block.start, block.stop) as index:
            yield Turn([Spot(group, index) for group in groups], [index * tiling.groups + group for group in groups])
        return

    remainder = block.stop - (block.stop - block.start) % UNROLL
    for start, stop, count in (block.start, remainder, UNROLL), (remainder, block.stop, 1):
        with ops.loop(start, stop, count) as index:
            slots = [index + offset for offset in range(count)]
            yield Turn([Spot(0, slot * segment) for slot in slots], slots)
    with ops.when(block.is_last):
        spots = [Spot(0, block.stop * segment), Spot(0, call["length"] - segment)]
        repeated = lanes_before(ops, layout, (block.stop + TAIL) * segment - call["length"])
        yield Turn(spots, [block.stop, block.stop + 1], repeated)
