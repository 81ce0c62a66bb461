"""One unit of work, and how vectors move between its rows and the registers.

No access is masked, since only AVX-512 can mask every type. Where an extent is no multiple of a vector, the last
vector steps back and overlaps the one before. Kernels load both before they store either, so they can run in place.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import CACHE_LINE, VectorOps
from primlet.kernels.cpu.bundles import bundle, unbundle
from primlet.kernels.cpu.cursor import gathered
from primlet.kernels.cpu.layout import Layout, suits_streaming
from primlet.kernels.cpu.spans import Span, moved
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.rows import Numbers, Row
from primlet.kernels.formulas.steps import Steps, apply_steps, is_counter
from primlet.kernels.operands import Access, Operand, stride_name
from primlet.kernels.program import RowProgram


class Spot(NamedTuple):
    """Where one vector lies in a unit."""

    group: int
    position: Value
    """Along its slice."""
    slice_number: Value = 0


class Unit:
    def __init__(self, ops: VectorOps, layout: Layout, call: Call, span: Span, *, is_full: bool = False) -> None:
        """Unless the span `is_full`, the groups that would pass its end step back."""
        self._ops, self._layout, self._call, self._tiling, self._span = ops, layout, call, layout.tiling, span
        rows, room = self._tiling.rows, span.stop - span.start - self._tiling.rows
        self._row_offsets = [
            offset if is_full or not offset else ops.minimum(offset, room)
            for offset in range(0, rows * self._tiling.groups, rows)
        ]

    def load(self, operand: Operand, spots: Sequence[Spot]) -> list[Value]:
        """Widened vectors. For a `DENSE` operand, the spots are all of one group's."""
        return self._stored(operand, spots, lambda stored: widen(self._ops, stored, operand.dtype))

    def load_inputs(self, program: RowProgram, spots: Sequence[Spot]) -> list[Numbers]:
        """For each spot, a vector from each input, after its prologue."""
        pairs = zip(self._layout.inputs, program.prologues)
        inputs = [self._after(steps, spots, self.load(operand, spots)) for operand, steps in pairs]
        return [
            tuple(self._padded(spot, each, program.padding) for each in vectors)
            for spot, *vectors in zip(spots, *inputs)
        ]

    def finished(
        self, program: RowProgram, spots: Sequence[Spot], results: Sequence[Numbers]
    ) -> dict[str, list[Value]]:
        """From each spot's results to each output's vectors. The main output's go through the epilogue."""
        pairs = zip(program.element_outputs, zip(*results))
        return {name: self._after(program.epilogue * (name == program.output), spots, each) for name, each in pairs}

    def store_each(self, spots: Sequence[Spot], outputs: Mapping[str, Sequence[Value]]) -> None:
        for name, vectors in outputs.items():
            self.store(self._layout[name], spots, vectors)

    def store_rows(self, program: RowProgram, rows: Sequence[Row]) -> None:
        """The results of which each row has one, from each group's `Row`."""
        ops, tiling = self._ops, self._tiling
        for spot, row in ((Spot(group, 0, ops.vector([0], DataType.S64)), row) for group, row in enumerate(rows)):
            for name, result in program.row_results(ops, row).items():
                operand = self._layout[name]
                vectors = self._after(program.epilogue * (name == program.output), [spot], [result])
                (stored,) = narrow(ops, [ops.shuffle(vectors, range(0, tiling.lanes, tiling.segment))], operand.dtype)
                stride = self._stride(operand, across=True)
                is_packed = tiling.across and operand.access is Access.PACKED
                for index, piece in enumerate(ops.split(stored, 1 if is_packed else tiling.rows)):
                    ops.store(self._row_address(operand, spot, index, stride), piece)

    def integers(self, operand: Operand, spots: Sequence[Spot], dtype: DataType) -> list[Value]:
        ops, tiling = self._ops, self._tiling
        if not is_counter(operand.name):
            return [ops.convert(vector, dtype) for vector in self._stored(operand, spots)]
        places = zip(*(divmod(lane, tiling.segment) for lane in range(tiling.lanes)))
        strides = (ops.convert(self._stride(operand, across=across), dtype) for across in (True, False))
        down, along = (ops.vector(indices, dtype) * stride for indices, stride in zip(places, strides))
        return [ops.convert(self.count(operand, spot), dtype) + (down + along) for spot in spots]

    def count(self, counter: Operand, spot: Spot) -> Value:
        """A counter's value in the first lane."""
        row = self._origin(counter, spot) + self._first_row(spot) * self._stride(counter, across=True)
        return row + self._stride(counter, across=False) * spot.position

    def store(self, operand: Operand, spots: Sequence[Spot], vectors: Sequence[Value]) -> None:
        ops, lanes = self._ops, self._tiling.lanes
        if operand.access is Access.DENSE:
            order = self._dense_order(len(spots))
            back = sorted(range(len(order)), key=order.__getitem__)
            vectors = [ops.shuffle(vectors, back[start : start + lanes]) for start in range(0, len(back), lanes)]
            stores = list(zip(self._dense_addresses(operand, spots), self._narrowed(operand, vectors)))
        else:
            vectors, stores = [self._padded(spot, vector, 0.0) for spot, vector in zip(spots, vectors)], []
            for spot, stored in zip(spots, self._narrowed(operand, vectors)):
                addresses = self._addresses(operand, spot)
                stores += zip(addresses, ops.split(stored, len(addresses)))
        with self._unless_streamed(operand):
            for address, piece in stores:
                ops.store(address, piece)
        if self._may_stream(operand):
            with ops.when(self._is_streamed()):
                for address, piece in stores:
                    ops.stream(address, piece)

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
            with self._unless_streamed(operand):
                for address in addresses:
                    self._ops.prefetch(address + self._stride(operand, across=True) * rows_ahead, level)

    def _may_stream(self, operand: Operand) -> bool:
        return self._layout.streams and operand == self._layout.output

    def _is_streamed(self) -> Value:
        output, *inputs = (self._call[each.name] for each in (self._layout.output, *self._layout.inputs))
        return (self._call["is_aligned"] != 0) & suits_streaming(output, inputs)

    def _unless_streamed(self, operand: Operand) -> AbstractContextManager[None]:
        return self._ops.when(~self._is_streamed()) if self._may_stream(operand) else nullcontext()

    def _stored(
        self, operand: Operand, spots: Sequence[Spot], convert: Callable[[list[Value]], list[Value]] = list
    ) -> list[Value]:
        ops, lanes = self._ops, self._tiling.lanes
        if operand.access is not Access.DENSE:
            return convert([self._gather(operand, spot) for spot in spots])
        vectors = convert([ops.load(each, operand.dtype, lanes) for each in self._dense_addresses(operand, spots)])
        order = self._dense_order(len(spots))
        return [ops.shuffle(vectors, order[start : start + lanes]) for start in range(0, len(order), lanes)]

    def _after(self, steps: Steps, spots: Sequence[Spot], vectors: Sequence[Value]) -> list[Value]:
        if not steps:
            return list(vectors)
        ops, site = self._ops, _Bundles(self._ops, self._call, self._layout, self, spots)
        return unbundle(ops, apply_steps(ops, steps, bundle(ops, vectors), self._call, site), len(vectors))

    def _narrowed(self, operand: Operand, vectors: Sequence[Value]) -> list[Value]:
        return unbundle(self._ops, narrow(self._ops, bundle(self._ops, vectors), operand.dtype), len(vectors))

    def _stride(self, operand: Operand, *, across: bool) -> Value:
        dim = self._layout.batch_rank - 1 + (0 if across else self._layout.axis_rank)
        return self._call[stride_name(operand.name, dim)]

    def _origin(self, operand: Operand, spot: Spot) -> Value:
        """Where the spot's slice starts in the line's first row."""
        name, dims = operand.name, range(self._layout.batch_rank, self._layout.batch_rank + self._layout.axis_rank - 1)
        return moved(self._call, {name: self._span.origins[name]}, dims, spot.slice_number)[name]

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
        start = self._origin(operand, spot) + self._span.start * stride
        return start + (self._row_offsets[spot.group] + row) * stride

    def _addresses(self, operand: Operand, spot: Spot) -> list[Value]:
        """Where each piece of a vector starts."""
        row_stride, axis_stride = self._stride(operand, across=True), self._stride(operand, across=False)
        if self._tiling.across:
            starts = [self._origin(operand, spot) + axis_stride * spot.position]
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
        places = product(range(vectors), range(rows), range(segment))
        return [(row * vectors + vector) * segment + lane for vector, row, lane in places]

    def _padded(self, spot: Spot, vector: Value, padding: float) -> Value:
        if not self._layout.is_padded:
            return vector
        first = self._first_row(spot) if self._tiling.across else spot.position
        return self._ops.where(lanes_before(self._ops, self._layout, self._call["unpadded"] - first), vector, padding)


class _Bundles(NamedTuple):
    """Spots of a unit as a `Site`, whose values are bundles."""

    ops: VectorOps
    call: Call
    layout: Layout
    unit: Unit
    spots: Sequence[Spot]

    def read(self, name: str, dtype: DataType | None = None) -> list[Value]:
        operand = self.layout[name]
        return bundle(self.ops, self.unit.load(operand._replace(dtype=dtype or operand.dtype), self.spots))

    def integers(self, name: str, dtype: DataType) -> list[Value]:
        return bundle(self.ops, self.unit.integers(self.layout[name], self.spots, dtype))

    def gather(self, name: str, offsets: Value) -> Value:
        return gathered(self.ops, self.call, self.layout[name], offsets)

    def write(self, name: str, values: Sequence[Value]) -> None:
        self.unit.store(self.layout[name], self.spots, unbundle(self.ops, values, len(self.spots)))


def lanes_before(ops: VectorOps, layout: Layout, count: Value) -> Value:
    """Which lanes are among the first `count` of their run."""
    run = layout.tiling.run
    numbers = ops.vector([lane % run for lane in range(layout.tiling.lanes)], ops.real.signed)
    return numbers < ops.convert(ops.minimum(count, run), ops.real.signed)
