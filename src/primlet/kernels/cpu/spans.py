"""Which rows a unit of work has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primlet.core.ops import Call, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.operands import extent_name, stride_name


class Span(NamedTuple):
    """Neighbouring rows of one *line*, which is one index in each batch dimension but the last."""

    origins: Mapping[str, Value]
    """Where the line starts in each operand."""
    start: Value
    stop: Value

    def piece(self, ops: VectorOps, index: Value, rows: int, groups: int) -> Span:
        """One of the pieces of `groups` times `rows` that cover this span without overlap.

        The last takes from the one before if it would have fewer than `rows`, so each can fill a vector.
        """
        start, latest = self.start + index * (rows * groups), self.stop - rows
        following = start + rows * groups
        stop = ops.where(following < self.stop, ops.minimum(following, latest), self.stop)
        return Span(self.origins, ops.minimum(start, latest), stop)


def span_of(ops: VectorOps, layout: Layout, call: Call, unit: Value) -> Span:
    origins, last = {operand.name: call[operand.name] for operand in layout}, layout.batch_rank - 1
    line, piece = (unit // call["units_per_line"], unit % call["units_per_line"]) if last else (0, unit)
    line_start = moved(call, origins, range(last), line)
    rows, groups = layout.tiling.rows, layout.tiling.groups // layout.tiling.columns
    return Span(line_start, 0, call[extent_name(last)]).piece(ops, piece, rows, groups)


def moved(call: Call, addresses: Mapping[str, Value], dims: Sequence[int], index: Value) -> Mapping[str, Value]:
    """To the place that has this number in the row-major order of `dims`."""
    for dim in reversed(dims):
        extent = call[extent_name(dim)]
        index, digit = (index // extent, index % extent) if dim > dims[0] else (0, index)
        addresses = {name: address + digit * call[stride_name(name, dim)] for name, address in addresses.items()}
    return addresses
