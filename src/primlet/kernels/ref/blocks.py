"""Tensors of any layout, seen as a matrix of rows and cut into blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from primlet.core.arrays.host import HostArray, bytes_at, digit_view, span_bytes
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.steps import Consecutive, Steps, apply_steps, is_counter

BLOCK_ELEMENTS = 1 << 15
"""Temporaries of this size stay in the cache, and memory use does not grow with the tensor."""


@dataclass(frozen=True)
class Layouts:
    """The operands by name, and the dimensions that a row spans. An operand's extent may be 1 to broadcast it."""

    dims: tuple[int, ...]
    axes: tuple[int, ...]
    descs: tuple[tuple[str, MemoryDesc], ...]
    outputs: tuple[str, ...]


class _Matrix:
    """One operand. In every layout an element's offset is its row's plus its position's."""

    def __init__(self, layouts: Layouts, desc: MemoryDesc, address: int) -> None:
        self.desc, self._dims, self._axes = desc, layouts.dims, layouts.axes
        self._batch = tuple(dim for dim in range(desc.rank) if dim not in layouts.axes)
        self._digits, self.address = desc.digits, address

    def offsets(self, rows: range, positions: range) -> HostArray:
        return np.asarray(np.add.outer(self._along(self._batch, rows), self._along(self._axes, positions)))

    def reaching(self, offsets: HostArray, dtype: DataType) -> tuple[HostArray, HostArray]:
        """The memory that the offsets span, and their indices in it."""
        low, high = int(offsets.min()), int(offsets.max())
        span = bytes_at(self.address + low * dtype.size, (high + 1 - low) * dtype.size)
        return span.view(dtype.carrier.numpy), offsets - low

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
    """A `Site` with one value, which is a matrix."""

    math: Math
    call: Call
    operands: dict[str, _Matrix]
    rows: range
    positions: range

    def stored(self, name: str, dtype: DataType | None = None) -> HostArray:
        operand = self.operands[name]
        memory, indices = operand.reaching(operand.offsets(self.rows, self.positions), dtype or operand.desc.dtype)
        return np.asarray(memory[indices])

    def store(self, name: str, stored: HostArray) -> None:
        operand = self.operands[name]
        memory, indices = operand.reaching(operand.offsets(self.rows, self.positions), operand.desc.dtype)
        memory[indices] = stored

    def read(self, name: str, dtype: DataType | None = None) -> list[HostArray]:
        return widen(self.math, [self.stored(name, dtype)], dtype or self.operands[name].desc.dtype)

    def integers(self, name: str, dtype: DataType) -> list[HostArray]:
        operand = self.operands[name]
        values = operand.address + operand.offsets(self.rows, self.positions) if is_counter(name) else self.stored(name)
        return [values.astype(dtype.numpy)]

    def gather(self, name: str, offsets: HostArray) -> HostArray:
        dtype = self.operands[name].desc.dtype
        memory, indices = self.operands[name].reaching(offsets, dtype)
        return np.asarray(widen(self.math, [memory[indices]], dtype)[0])

    def scatter(self, name: str, offsets: HostArray, values: HostArray) -> None:
        dtype = self.operands[name].desc.dtype
        memory, indices = self.operands[name].reaching(offsets, dtype)
        (memory[indices],) = narrow(self.math, [values], dtype)

    def write(self, name: str, values: Sequence[HostArray]) -> None:
        self.store(name, *narrow(self.math, values, self.operands[name].desc.dtype))

    def consecutive(self, counter: str) -> Consecutive:
        return Consecutive(1)

    def thinned(self, values: Sequence[HostArray], step: int) -> Sequence[HostArray]:
        return values

    def interleaved(self, parts: Sequence[Sequence[HostArray]]) -> Sequence[HostArray]:
        return parts[0]

    def after(self, steps: Steps, values: HostArray) -> HostArray:
        return np.asarray(apply_steps(self.math, steps, [values], self.call, self)[0])


def blocks_by_rows(math: Math, layouts: Layouts, call: Call) -> Iterator[list[Block]]:
    """For each run of rows, the blocks that cover it. Afterwards it zeroes the outputs' padding."""
    operands = {name: _Matrix(layouts, desc, int(call[name])) for name, desc in layouts.descs}
    length = prod(layouts.dims[dim] for dim in layouts.axes)
    for rows in _runs(prod(layouts.dims) // length, max(1, BLOCK_ELEMENTS // length)):
        yield [Block(math, call, operands, rows, positions) for positions in _runs(length, BLOCK_ELEMENTS)]
    for name in layouts.outputs:
        _zero_padding(call[name], operands[name].desc)


def _runs(count: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _zero_padding(address: int, desc: MemoryDesc) -> None:
    view = digit_view(span_bytes(address, desc), desc.with_dtype(desc.dtype.carrier))
    first_axis = 0
    for extent, padded_extent, digits in zip(desc.dims, desc.padded_dims, desc.digits, strict=True):
        for index in range(extent, padded_extent):
            view[(slice(None),) * first_axis + np.unravel_index(index, [digit.extent for digit in digits])] = 0
        first_axis += len(digits)
