"""Tensors of any layout, seen as a matrix of rows and cut into blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from primlet.core.arrays.host import HostArray, digit_view, span_bytes
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.conversions import narrow, widen

BLOCK_ELEMENTS = 1 << 15
"""Temporaries of this size stay in the cache, and memory use does not grow with the tensor."""


@dataclass(frozen=True)
class Layouts:
    """The operands by name, and the dimensions that a row spans. An operand's extent may be 1 to broadcast it."""

    dims: tuple[int, ...]
    axes: tuple[int, ...]
    descs: tuple[tuple[str, MemoryDesc], ...]


class _Matrix:
    """One operand. In every layout an element's offset is its row's plus its position's."""

    def __init__(self, layouts: Layouts, desc: MemoryDesc, address: int) -> None:
        self.desc, self._dims, self._axes = desc, layouts.dims, layouts.axes
        self._batch = tuple(dim for dim in range(desc.rank) if dim not in layouts.axes)
        self._digits, self._origin = desc.digits, -desc.span.start
        self.bytes = span_bytes(address, desc)

    def offsets(self, rows: range, positions: range) -> HostArray:
        starts = self._origin + self._along(self._batch, rows)
        return np.asarray(np.add.outer(starts, self._along(self._axes, positions)))

    def _along(self, dims: tuple[int, ...], flat: range) -> HostArray:
        rest: HostArray = np.arange(flat.start, flat.stop)
        offsets = np.zeros(len(flat), np.int64)
        for dim in reversed(dims):
            rest, index = np.divmod(rest, self._dims[dim])
            for extent, stride in reversed(self._digits[dim] if self.desc.dims[dim] > 1 else ()):
                index, digit = np.divmod(index, extent)
                offsets += digit * stride
        return offsets


@dataclass(frozen=True)
class Block:
    math: Math
    operands: dict[str, _Matrix]
    rows: range
    positions: range

    def read(self, name: str, dtype: DataType) -> list[HostArray]:
        operand = self.operands[name]
        stored = operand.bytes.view(dtype.carrier.numpy)[operand.offsets(self.rows, self.positions)]
        return widen(self.math, [stored], dtype)

    def values(self, name: str) -> HostArray:
        return self.read(name, self.operands[name].desc.dtype)[0]

    def write(self, name: str, values: HostArray) -> None:
        operand = self.operands[name]
        (stored,) = narrow(self.math, [values], operand.desc.dtype)
        operand.bytes.view(stored.dtype)[operand.offsets(self.rows, self.positions)] = stored


def blocks_by_rows(math: Math, layouts: Layouts, call: Call) -> Iterator[list[Block]]:
    """For each run of rows, the blocks that cover it."""
    operands = {name: _Matrix(layouts, desc, call[name]) for name, desc in layouts.descs}
    length = prod(layouts.dims[dim] for dim in layouts.axes)
    for rows in _runs(prod(layouts.dims) // length, max(1, BLOCK_ELEMENTS // length)):
        yield [Block(math, operands, rows, positions) for positions in _runs(length, BLOCK_ELEMENTS)]


def _runs(count: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def zero_padding(address: int, desc: MemoryDesc) -> None:
    view = digit_view(span_bytes(address, desc), desc.with_dtype(desc.dtype.carrier))
    first_axis = 0
    for extent, padded_extent, digits in zip(desc.dims, desc.padded_dims, desc.digits, strict=True):
        for index in range(extent, padded_extent):
            view[(slice(None),) * first_axis + np.unravel_index(index, [digit.extent for digit in digits])] = 0
        first_axis += len(digits)
