"""One unit of work, and how vectors move between its rows and the registers.

No access is masked, since only AVX-512 can mask every type. Where an extent is no multiple of a vector, the last
vector steps back and overlaps the one before. Kernels load both before they store either, so they can run in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import CACHE_LINE, VectorOps
from primlet.kernels.cpu.bundles import bundle, unbundle
from primlet.kernels.cpu.layout import Access, Layout, Operand, stride_name
from primlet.kernels.cpu.spans import Span
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.epilogue import Epilogue, apply_epilogue


class Spot(NamedTuple):
    """Where one vector lies in a unit."""

    group: int
    position: Value
    """Along the axis."""


class Unit:
    def __init__(self, ops: VectorOps, layout: Layout, call: Call, span: Span, *, is_full: bool = False) -> None:
        """Unless the span `is_full`, the groups that would pass its end step back."""
        self._ops, self._layout, self._call, self._tiling, self._span = ops, layout, call, layout.tiling, span
        rows, room = self._tiling.rows, span.stop - span.start - self._tiling.rows
        self._row_offsets = [
            offset if is_full or not offset else ops.minimum(offset, room)
            for offset in range(0, rows * self._tiling.groups, rows)
        ]

    def load(self, operand: Operand, spots: Sequence[Spot], padding: float = 0.0) -> list[Value]:
        """Widened vectors. For a `DENSE` operand, the spots are all of one group's."""
        ops, lanes = self._ops, self._tiling.lanes
        if operand.access is Access.DENSE:
            stored = [ops.load(address, operand.dtype, lanes) for address in self._dense_addresses(operand, spots)]
            vectors, order = widen(ops, stored, operand.dtype), self._dense_order(len(spots))
            return [ops.shuffle(vectors, order[start : start + lanes]) for start in range(0, len(order), lanes)]
        vectors = widen(ops, [self._gather(operand, spot) for spot in spots], operand.dtype)
        return [self._padded(spot, vector, padding) for spot, vector in zip(spots, vectors)]

    def load_inputs(self, spots: Sequence[Spot], padding: float) -> list[tuple[Value, ...]]:
        """For each spot, a vector from each input."""
        return list(zip(*(self.load(operand, spots, padding) for operand in self._layout.inputs)))

    def finished(self, epilogue: Epilogue, spots: Sequence[Spot], results: Sequence[Value]) -> list[Value]:
        """The results after the scales and post-ops."""
        bundles = apply_epilogue(
            self._ops, epilogue, bundle(self._ops, results), self._call, partial(self._read, spots)
        )
        return unbundle(self._ops, bundles, len(results))

    def store(self, spots: Sequence[Spot], vectors: Sequence[Value]) -> None:
        ops, output, lanes = self._ops, self._layout.output, self._tiling.lanes
        if output.access is Access.DENSE:
            order = self._dense_order(len(spots))
            back = sorted(range(len(order)), key=order.__getitem__)
            vectors = [ops.shuffle(vectors, back[start : start + lanes]) for start in range(0, len(back), lanes)]
            for address, stored in zip(self._dense_addresses(output, spots), self._narrowed(vectors)):
                ops.store(address, stored)
            return
        vectors = [self._padded(spot, vector, 0.0) for spot, vector in zip(spots, vectors)]
        for spot, stored in zip(spots, self._narrowed(vectors)):
            addresses = self._addresses(output, spot)
            for address, piece in zip(addresses, ops.split(stored, len(addresses))):
                ops.store(address, piece)

    def prefetch(self, operands: Sequence[Operand], spots: Sequence[Spot], rows_ahead: Value = 0) -> None:
        """Ask for as many cache lines as these spots fill, or would in later rows."""
        tiling = self._tiling
        for operand in operands:
            if operand.access in (Access.UNIFORM, Access.STRIDED):
                continue
            is_dense = operand.access is Access.DENSE
            if is_dense or (operand.access is Access.PACKED and tiling.run < tiling.lanes):
                addresses = self._dense_addresses(operand, spots)  # short rows mostly follow each other closely
            else:
                addresses = [self._addresses(operand, spot)[0] for spot in spots]
            if is_dense or not tiling.across or spots[0].group != spots[-1].group:  # the vectors are neighbours
                addresses = addresses[:: max(1, CACHE_LINE // (tiling.lanes * operand.dtype.size))]
            # Columns are often a power of two apart, and would push each other out of the first cache's few ways.
            level = 2 if tiling.across and not is_dense else 1
            for address in addresses:
                self._ops.prefetch(address + self._stride(operand, across=True) * rows_ahead, level)

    def _read(self, spots: Sequence[Spot], name: str, dtype: DataType) -> list[Value]:
        return bundle(self._ops, self.load(self._layout[name]._replace(dtype=dtype), spots))

    def _narrowed(self, vectors: Sequence[Value]) -> list[Value]:
        return unbundle(
            self._ops, narrow(self._ops, bundle(self._ops, vectors), self._layout.output.dtype), len(vectors)
        )

    def _stride(self, operand: Operand, *, across: bool) -> Value:
        return self._call[stride_name(operand.name, self._layout.batch_rank - 1 if across else None)]

    def _gather(self, operand: Operand, spot: Spot) -> Value:
        ops, tiling, addresses = self._ops, self._tiling, self._addresses(operand, spot)
        if operand.access is Access.UNIFORM:
            elements = ops.join([ops.load(address, operand.dtype, 1) for address in addresses])
            return ops.shuffle([elements], [lane // tiling.run for lane in range(tiling.lanes)])
        return ops.join([ops.load(address, operand.dtype, tiling.lanes // len(addresses)) for address in addresses])

    def _first_row(self, spot: Spot) -> Value:
        return self._span.start + self._row_offsets[spot.group]

    def _row_address(self, operand: Operand, spot: Spot, row: int, stride: Value) -> Value:
        """In two parts, of which a full unit's second is the same in every turn."""
        start = self._span.origins[operand.name] + self._span.start * stride
        return start + (self._row_offsets[spot.group] + row) * stride

    def _addresses(self, operand: Operand, spot: Spot) -> list[Value]:
        """Where each piece of a vector starts."""
        row_stride, axis_stride = self._stride(operand, across=True), self._stride(operand, across=False)
        if self._tiling.across:
            starts = [self._span.origins[operand.name] + axis_stride * spot.position]
            offsets = self._run_offsets(operand, self._first_row(spot), row_stride)
        else:
            starts = [self._row_address(operand, spot, row, row_stride) for row in range(self._tiling.rows)]
            offsets = self._run_offsets(operand, spot.position, axis_stride)
        return [start + offset for start in starts for offset in offsets]

    def _run_offsets(self, operand: Operand, first: Value, stride: Value) -> list[Value]:
        layout, size = self._layout, operand.dtype.size
        match operand.access:
            case Access.PACKED:
                return [first * size]
            case Access.BLOCKED:
                return [stride * (first // layout.block) + first % layout.block * size]
            case Access.UNIFORM:
                return [0]
        indices = [first + lane for lane in range(self._tiling.run)]
        if layout.is_padded:  # a plain operand has no padding to read
            indices = [self._ops.minimum(index, self._call["unpadded"] - 1) for index in indices]
        return [stride * index for index in indices]

    def _dense_addresses(self, operand: Operand, spots: Sequence[Spot]) -> list[Value]:
        row_bytes = len(spots) * self._tiling.segment * operand.dtype.size
        stride = row_bytes if operand.access is Access.DENSE else self._stride(operand, across=True)
        start = self._row_address(operand, spots[0], 0, stride)
        return [start + index * self._tiling.lanes * operand.dtype.size for index in range(len(spots))]

    def _dense_order(self, vectors: int) -> list[int]:
        """For each lane of each vector, which element of the dense rows it holds."""
        segment, rows = self._tiling.segment, self._tiling.rows
        return [
            (row * vectors + vector) * segment + lane
            for vector in range(vectors)
            for row in range(rows)
            for lane in range(segment)
        ]

    def _padded(self, spot: Spot, vector: Value, padding: float) -> Value:
        if not self._layout.is_padded:
            return vector
        first = self._first_row(spot) if self._tiling.across else spot.position
        return self._ops.where(lanes_before(self._ops, self._layout, self._call["unpadded"] - first), vector, padding)


def lanes_before(ops: VectorOps, layout: Layout, count: Value) -> Value:
    """Which lanes are among the first `count` of their run."""
    run = layout.tiling.run
    numbers = ops.vector([lane % run for lane in range(layout.tiling.lanes)], ops.real.signed)
    return numbers < ops.convert(ops.minimum(count, run), ops.real.signed)
