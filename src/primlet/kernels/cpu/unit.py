"""One unit of work, and how vectors move between its rows and the registers.

No access is masked, since only AVX-512 can mask every type. Where an extent is no multiple of a vector, the last
vector steps back and overlaps the one before. Kernels load both before they store either, so they can run in place.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import CACHE_LINE, VectorOps
from primlet.kernels.cpu.bundles import bundle, unbundle
from primlet.kernels.cpu.cursor import VectorSite
from primlet.kernels.cpu.layout import Layout, Tiling, suits_streaming
from primlet.kernels.cpu.spans import Span, moved
from primlet.kernels.cpu.transfers import Transfer, crossed_order, dense_order, interleaved_order
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.rows import Numbers, Row
from primlet.kernels.formulas.steps import Consecutive, Steps, apply_steps, is_counter
from primlet.kernels.operands import Access, Operand, stride_name
from primlet.kernels.program import RowProgram


class Spot(NamedTuple):
    """Where one vector lies in a unit."""

    group: int
    position: Value
    """Along its slice."""
    slice_number: Value = 0
    segment: Value = None
    """The position's number. Spots at one position share the very same value."""


Write: TypeAlias = tuple[Operand, Sequence[Spot], Sequence[Value]]


class Unit:
    def __init__(self, ops: VectorOps, layout: Layout, call: Call, span: Span, *, is_full: bool = False) -> None:
        """Unless the span `is_full`, the groups that would pass its end step back."""
        self._ops, self._layout, self._call, self._tiling, self._span = ops, layout, call, layout.tiling, span
        rows, room = self._tiling.rows, span.stop - span.start - self._tiling.rows
        offsets = (group // self._tiling.columns * rows for group in range(self._tiling.groups))
        self._row_offsets = [offset if is_full or not offset else ops.minimum(offset, room) for offset in offsets]

    def load(self, operand: Operand, spots: Sequence[Spot]) -> list[Value]:
        """Widened vectors. The spots have all columns of their rows, and for a `DENSE` operand all positions too."""
        return self._stored(operand, spots, lambda stored: widen(self._ops, stored, operand.dtype))

    def load_inputs(self, program: RowProgram, *groups: Sequence[Spot]) -> list[Numbers]:
        """For each spot, a vector from each input, after its prologue. What that writes waits until all are loaded."""
        found: list[Numbers] = []
        writes: list[Write] = []
        for spots in groups:
            pairs = program.starts(self._layout.inputs)
            inputs = [self._after(steps, spots, self.load(operand, spots), writes) for steps, operand in pairs]
            found += (
                tuple(self._padded(spot, each, program.padding) for each in own) for spot, *own in zip(spots, *inputs)
            )
        for write in writes:
            self.store(*write)
        return found

    def finished(
        self, program: RowProgram, spots: Sequence[Spot], results: Sequence[Numbers]
    ) -> dict[str, list[Value]]:
        """From each spot's results to each output's vectors. The main output's go through the epilogue, which may
        write further ones."""
        writes: list[Write] = []
        pairs = zip(program.element_outputs, zip(*results))
        own = {
            name: self._after(program.epilogue * (name == program.output), spots, each, writes) for name, each in pairs
        }
        return {operand.name: list(vectors) for operand, _, vectors in writes} | own

    def store_each(self, spots: Sequence[Spot], outputs: Mapping[str, Sequence[Value]]) -> None:
        for name, vectors in outputs.items():
            self.store(self._layout[name], spots, vectors)

    def store_rows(self, program: RowProgram, rows: Sequence[Row]) -> None:
        """The results of which each row has one, from each group's `Row`.

        Groups may overlap and an epilogue may read the output, so nothing is stored before all are finished.
        """
        ops, tiling, stores = self._ops, self._tiling, list[tuple[Value, Value]]()
        for spot, row in ((Spot(group, 0, ops.vector([0], DataType.S64)), row) for group, row in enumerate(rows)):
            for name, result in program.row_results(ops, row).items():
                operand = self._layout[name]
                vectors = self._after(program.epilogue * (name == program.output), [spot], [result])
                (stored,) = narrow(ops, [ops.shuffle(vectors, range(0, tiling.lanes, tiling.segment))], operand.dtype)
                stride = self._stride(operand, across=True)
                is_packed = tiling.across and operand.access is Access.PACKED
                for index, piece in enumerate(ops.split(stored, 1 if is_packed else tiling.rows)):
                    stores.append((self._row_address(operand, spot, index, stride), piece))
        for address, piece in stores:
            ops.store(address, piece)

    def once(self, spot: Spot, vector: Value) -> Value:
        """With zeros in the rows that an earlier group has too."""
        ops, tiling, offset = self._ops, self._tiling, self._row_offsets[spot.group]
        if isinstance(offset, int):
            return vector
        rows = ops.vector([lane // tiling.segment for lane in range(tiling.lanes)], ops.real.signed)
        repeated = ops.convert(spot.group // tiling.columns * tiling.rows - offset, ops.real.signed)
        return ops.where(rows < repeated, 0.0, vector)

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
        ops, transfers, stores = self._ops, self._transfers(operand, spots), list[tuple[Value, Value]]()
        vectors = [self._padded(spot, vector, 0.0) for spot, vector in zip(spots, vectors)]
        unsorted = [each for transfer in transfers for each in transfer.unsorted(ops, vectors)]
        pieces = (addresses for transfer in transfers for addresses in transfer.pieces)
        for addresses, stored in zip(pieces, self._narrowed(operand, unsorted), strict=True):
            stores += zip(addresses, ops.split(stored, len(addresses)))
        with self._unless_streamed(operand):
            for address, piece in stores:
                ops.store(address, piece)
        if self._may_stream(operand):
            with ops.when(self._is_streamed()):
                for address, piece in stores:
                    ops.stream(address, piece)

    def prefetch(self, operands: Sequence[Operand], spots: Sequence[Spot], rows_ahead: Value = None) -> None:
        """Ask for as many cache lines as these spots fill. With `rows_ahead` they are whole rows, and later ones."""
        for operand in operands:
            if operand.access in (Access.UNIFORM, Access.STRIDED):
                continue
            # Columns are often a power of two apart, and would push each other out of the first cache's few ways.
            is_far = operand.access is Access.CROSSED or (self._tiling.across and operand.access is not Access.DENSE)
            distance = 0 if rows_ahead is None else self._stride(operand, across=True) * rows_ahead
            if is_far:  # a unit may start within the last line of the one before, and end within a line of its own
                distance += CACHE_LINE - 1
            addresses = self._cache_lines(operand, spots, has_whole_rows=rows_ahead is not None)
            with self._unless_streamed(operand):
                for address in addresses:
                    self._ops.prefetch(address + distance, 2 if is_far else 1)

    def _cache_lines(self, operand: Operand, spots: Sequence[Spot], *, has_whole_rows: bool) -> list[Value]:
        tiling, access, size = self._tiling, operand.access, operand.dtype.size
        if access is Access.CROSSED:
            firsts = (spot for spot in spots if spot.group * tiling.rows * size % CACHE_LINE == 0)
            return [address for spot in firsts for address in self._addresses(operand, spot)]
        is_short = access is Access.PACKED and tiling.run < tiling.lanes
        if is_short and not has_whole_rows:
            return [address for spot in spots[: tiling.groups] for address in self._addresses(operand, spot)]
        if is_short or access in (Access.DENSE, Access.INTERLEAVED):  # short rows mostly follow each other closely
            start = self._addresses(operand, spots[0])[0]
            return [
                start + offset
                for offset in range(0, len(spots) * tiling.lanes * size, max(CACHE_LINE, tiling.lanes * size))
            ]
        addresses = [self._addresses(operand, spot)[0] for spot in spots]
        are_neighbours = not tiling.across or spots[0].group != spots[-1].group
        return addresses[:: max(1, CACHE_LINE // (tiling.lanes * size)) if are_neighbours else 1]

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
        transfers, vectors = self._transfers(operand, spots), dict[int, Value]()
        loaded = iter(convert([self._gather(operand, addresses) for each in transfers for addresses in each.pieces]))
        for transfer in transfers:
            vectors.update(zip(transfer.members, transfer.sorted(self._ops, [next(loaded) for _ in transfer.pieces])))
        return [vectors[place] for place in range(len(spots))]

    def _transfers(self, operand: Operand, spots: Sequence[Spot]) -> list[Transfer]:
        tiling, size, places = self._tiling, operand.dtype.size, range(len(spots))
        if operand.access is Access.DENSE:
            start = self._row_address(operand, spots[0], 0, len(spots) * tiling.segment * size)
            pieces = [[start + index * tiling.lanes * size] for index in places]
            return [Transfer(places, pieces, dense_order(tiling, len(spots) // tiling.columns))]
        if operand.access is not Access.INTERLEAVED:
            order = crossed_order(tiling) if operand.access is Access.CROSSED else range(tiling.lanes)
            return [Transfer([place], [self._addresses(operand, spots[place])], order) for place in places]
        transfers = []
        for members in zip(
            *([at for at in places if self._column(spots[at]) == each] for each in range(tiling.columns))
        ):
            starts = self._addresses(operand, spots[members[0]])
            pieces = [[start + index * tiling.segment * size for start in starts] for index in range(tiling.columns)]
            transfers.append(Transfer(members, pieces, interleaved_order(tiling)))
        return transfers

    def _after(
        self, steps: Steps, spots: Sequence[Spot], vectors: Sequence[Value], put_off: list[Write] | None = None
    ) -> list[Value]:
        if not steps:
            return list(vectors)
        ops, operands = self._ops, {each.name: each for each in self._layout}
        site = _Bundles(ops, self._call, operands, self._tiling, self, spots, put_off)
        return unbundle(ops, apply_steps(ops, steps, bundle(ops, vectors), self._call, site), len(vectors))

    def _narrowed(self, operand: Operand, vectors: Sequence[Value]) -> list[Value]:
        return unbundle(self._ops, narrow(self._ops, bundle(self._ops, vectors), operand.dtype), len(vectors))

    def _stride(self, operand: Operand, *, across: bool) -> Value:
        dim = self._layout.batch_rank - 1 + (0 if across else self._layout.axis_rank)
        return self._call[stride_name(operand.name, dim)]

    def _origin(self, operand: Operand, spot: Spot) -> Value:
        """Where the spot's slice starts in the line's first row."""
        name, dims = operand.name, range(self._layout.batch_rank, self._layout.batch_rank + self._layout.axis_rank - 1)
        origin, column = self._span.origins[name], self._column(spot)
        origin += self._call[stride_name(name, self._layout.column_dim)] * column if column else 0
        return moved(self._call, {name: origin}, dims, spot.slice_number)[name]

    def _column(self, spot: Spot) -> int:
        return spot.group % self._tiling.columns

    def _gather(self, operand: Operand, addresses: Sequence[Value]) -> Value:
        ops, tiling = self._ops, self._tiling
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
        if self._tiling.across or operand.access is Access.CROSSED:
            origin = self._origin(operand, spot)
            starts = [origin + axis_stride * (spot.position + lane) for lane in range(self._tiling.segment)]
            offsets = self._run_offsets(operand, self._first_row(spot), row_stride)
        else:
            starts = [self._row_address(operand, spot, row, row_stride) for row in range(self._tiling.rows)]
            offsets = self._run_offsets(operand, spot.position, axis_stride)
        return [start + offset for start in starts for offset in offsets]

    def _run_offsets(self, operand: Operand, first: Value, stride: Value) -> list[Value]:
        layout, size = self._layout, operand.dtype.size
        match operand.access:
            case Access.PACKED | Access.CROSSED:
                return [first * size]
            case Access.INTERLEAVED:
                return [first * (size * self._tiling.columns)]
            case Access.BLOCKED:
                return [stride * (first // layout.block) + first % layout.block * size]
            case Access.UNIFORM:
                return [0]
        indices = [first + lane for lane in range(self._tiling.run)]
        if layout.is_padded:  # a plain operand has no padding to read
            indices = [self._ops.minimum(index, self._call["unpadded"] - 1) for index in indices]
        return [stride * index for index in indices]

    def _padded(self, spot: Spot, vector: Value, padding: float) -> Value:
        if not self._layout.is_padded:
            return vector
        first = self._first_row(spot) if self._tiling.across else spot.position
        return self._ops.where(lanes_before(self._ops, self._layout, self._call["unpadded"] - first), vector, padding)


@dataclass(frozen=True)
class _Bundles(VectorSite):
    """Spots of a unit as a `Site`, whose values are bundles."""

    tiling: Tiling
    unit: Unit
    spots: Sequence[Spot]
    put_off: list[Write] | None
    """Where writes go that must wait."""

    def read(self, name: str, dtype: DataType | None = None) -> list[Value]:
        operand = self.operands[name]
        return bundle(self.ops, self.unit.load(operand._replace(dtype=dtype or operand.dtype), self.spots))

    def integers(self, name: str, dtype: DataType) -> list[Value]:
        return bundle(self.ops, self.unit.integers(self.operands[name], self.spots, dtype))

    def write(self, name: str, values: Sequence[Value]) -> None:
        write = self.operands[name], self.spots, unbundle(self.ops, values, len(self.spots))
        if self.put_off is None:
            self.unit.store(*write)
        else:
            self.put_off.append(write)

    def consecutive(self, counter: str) -> Consecutive:
        access = self.operands[counter].access
        runs_along_one_column = self.tiling.columns == 1 and not self.tiling.across
        is_packed = access is Access.PACKED or (access is Access.DENSE and runs_along_one_column)
        return Consecutive(self.tiling.run if is_packed else 1)


def lanes_before(ops: VectorOps, layout: Layout, count: Value) -> Value:
    """Which lanes are among the first `count` of their run."""
    run = layout.tiling.run
    numbers = ops.vector([lane % run for lane in range(layout.tiling.lanes)], ops.real.signed)
    return numbers < ops.convert(ops.minimum(count, run), ops.real.signed)
