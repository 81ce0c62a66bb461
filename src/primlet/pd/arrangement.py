"""In which order a pass takes its rows, and the batch that a batch-invariant one is tiled for."""

from __future__ import annotations

from math import gcd, prod

from primlet.pd.geometry import Dim, Geometry
from primlet.pd.passes import Pass

MANY_ROWS = 1 << 20
_CACHED_BYTES = 1 << 20
"""What passes between two reads of an element without pushing it out of any device's second cache."""
_CHUNK_BYTES, _LEAST_CHUNK_BYTES = 32 << 10, 2 << 10
"""Memory is as quick in chunks of this size as in one stretch."""


def crossed_streams(work: Pass, geometry: Geometry) -> tuple[str, ...]:
    """Those that are contiguous from row to row, if others are contiguous along the axis."""
    line, axis = geometry.batch[-1], geometry.axis[-1]
    across = tuple(name for name in work.streams if line.strides[name] == 1 and axis.strides[name] not in (0, 1))
    return across if any(axis.strides[name] == 1 for name in work.streams) and axis.extent > 1 else ()


def arranged(work: Pass) -> Geometry:
    """The rows that share cache lines, or an operand that the caches cannot hold, become neighbours."""
    batch, axis = geometry = work.geometry
    for dim in reversed(batch) if len(batch) > 1 else ():
        moved = Geometry((*(each for each in batch if each is not dim), dim), axis)
        if crossed_streams(work, moved):
            return moved
    for name in work.operands if len(batch) > 1 else ():
        if shared := _sharing(work, name):
            return shared
    return geometry


def for_any_batch(work: Pass, geometry: Geometry) -> Geometry:
    """The same rows in a large, dense batch. It follows from the axes and the first input's strides on them."""
    strides = [abs(dim.strides[work.inputs[0]]) for dim in geometry.axis]
    columns, span = max(1, strides[-1]), max(1, strides[0]) * geometry.axis[0].extent

    def dim(extent: int, stride: int) -> Dim:
        return Dim(extent, dict.fromkeys(work.tensors, stride))

    batch = (dim(MANY_ROWS, span), *[dim(columns, 1)] * (columns > 1))
    return Geometry(batch, tuple(dim(each.extent, stride or 1) for each, stride in zip(geometry.axis, strides)))


def _sharing(work: Pass, name: str) -> Geometry | None:
    """For an operand such as a bias that a batch shares: each chunk of it serves the whole batch in turn."""
    (*outer, line), axis = work.geometry
    repeats = [dim for dim in outer if not dim.strides[name]]
    row_bytes = prod(dim.extent for dim in axis if dim.strides[name]) * work.tensors[name].dtype.size
    if not repeats or axis[-1].strides[work.inputs[0]] != 1 or not line.strides[name]:
        return None
    between = prod(dim.extent for dim in (*outer[outer.index(repeats[0]) :], line) if dim.strides[name])
    most_rows = max(1, _CHUNK_BYTES // row_bytes)
    rows = gcd(line.extent, 1 << most_rows.bit_length())
    if between * row_bytes <= _CACHED_BYTES or rows * row_bytes < _LEAST_CHUNK_BYTES:
        return None
    chunks = Dim(line.extent // rows, {each: stride * rows for each, stride in line.strides.items()})
    order = *(dim for dim in outer if dim.strides[name]), chunks, *repeats, Dim(rows, line.strides)
    return Geometry(tuple(dim for dim in order if dim.extent > 1), axis)
