"""Size classes: which tiling a problem gets, and how each operand is accessed under it."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from primlet.core.device_info import DeviceInfo
from primlet.kernels.cpu.layout import Tiling
from primlet.kernels.cpu.loops import TAIL
from primlet.kernels.cpu.resident import LEAST_GROUPS
from primlet.kernels.formulas.dropout import Drop
from primlet.kernels.formulas.rows import Products
from primlet.kernels.operands import Access
from primlet.pd.arrangement import crossed_streams
from primlet.pd.geometry import Dim, Geometry, divide_up, power_of_two_below
from primlet.pd.passes import Pass

_LONGEST_DENSE_ROW, _LARGEST_DENSE_SLAB = 8, 16
"""Sorting n vectors takes up to n shuffles for each, so longer rows load in segments."""

_MOST_UNIT_VECTORS = 32
"""Beyond the registers they spill to the first cache, which costs little. The limit is the time to compile."""

_LONGEST_RESIDENT_ROW, _MOST_PLAIN_VECTORS = 192, 12
"""Longer rows spill so much that the loop is faster. It wins sooner with neither an exponential nor a conversion."""

_LONGEST_NARROW_LOOP = 64
"""In vectors."""

_BUSY_VECTORS, _MOST_GROUPS = 16, 8
"""A unit's steps wait for each other, so it needs about this many input vectors to keep the processor busy."""

_COLUMN_GROUPS = 8
"""Columns of 512 bytes took a third less time than those of 256, and wider ones no less."""

_LONGEST_LIGHT_COLUMN = 100
"""AVX2 has 16 registers. Up to here, and without an exponential, wide units lose more to spills than they gain."""

_MOST_STREAMS = 23
"""Each position of a column is a stream in each operand. Beyond the caches, more of them than this run up to twice as
fast in the loop, which takes wider columns."""

_LEAST_COLUMN_BYTES = 128
"""Processors fetch cache lines in pairs, so threads that wrote narrower columns would take lines from each other."""

_SHARED_COLUMN_VECTORS = 4096
"""Threads that share a unit wait for each other and read each other's totals. This much for each makes up for it."""

TEAM_VECTORS = 1024
"""About 4 microseconds of work, which is what it takes to start and join a team."""

_LEAST_THREAD_VECTORS = 128
"""A team starts whole or not at all, so one more of its threads costs only the refill of a cache."""

_STEPS_IN_A_DRAW = 8

_SLICED_GROUPS = 4
"""They share the work of finding each short slice."""

_CROSSED_BYTES = 64
"""Of a crossed operand at each position, for one unit."""

_LEAST_SEGMENT_BYTES = 16
"""Such a piece goes from memory into its place in a vector with one instruction."""


class Blocking(NamedTuple):
    size: int
    unpadded: int
    """The blocked dimension's own extent."""


class SizeClass(NamedTuple):
    tiling: Tiling
    vectors: int | None
    """How many hold a row in registers, or None if the kernel loops over it."""


def most_threads(vectors: int) -> int:
    """How many threads gain from a part of this much work."""
    return vectors // _LEAST_THREAD_VECTORS if vectors >= 2 * TEAM_VECTORS else 1


@dataclass(frozen=True)
class Tiler:
    work: Pass
    geometry: Geometry
    device: DeviceInfo
    blocking: Blocking | None = None
    columns: Dim | None = None
    """A short dimension that each unit spans. It is then no part of the geometry."""

    def best(self) -> SizeClass:
        """Runs along the dimension with the smaller steps, unless a row is too short for the loop's vectors."""
        if self.columns:
            return self.rows()
        if crossed := self._crossed():
            return crossed
        row_step, axis_step = (abs(side[-1].strides[self.work.inputs[0]]) for side in self.geometry)
        along = self.rows()
        is_narrow = not along.vectors and along.tiling.lanes < self._longest_run(self._line.extent)
        return self.across() if 0 < row_step < axis_step or is_narrow else along

    def rows(self) -> SizeClass:
        """Runs along the axis. Rows too short to fill a vector share one."""
        length, lanes, line = self.geometry.axis[-1].extent, self._lanes, self._line.extent
        first = self.work.inputs[0]
        if self._is_dense(first) and not self.blocking:
            segment = min(length & -length, lanes)
            if lanes // segment <= line and (dense := self._resident(segment, lanes // segment, across=segment == 1)):
                return dense

        widest, columns = self._longest_run(length), self._column_count
        unroll = 4 if columns == 1 and not self._is_short_of_registers(length) else TAIL
        looped = SizeClass(Tiling(widest, 1, columns, columns=columns, unroll=unroll), None)
        if len(self.geometry.axis) > 1 and widest * self.work.real.size >= _LEAST_SEGMENT_BYTES:
            rows = min(lanes // widest, power_of_two_below(line))  # neighbouring rows make up for narrow slices
            groups = min(_SLICED_GROUPS, divide_up(line, rows)) if length <= 4 * lanes else 1
            looped = SizeClass(Tiling(widest, rows, groups, unroll=4 if rows * groups == 1 else TAIL), None)
        is_plain = not self.work.formula.exponentiates and self.work.tensors[first].dtype is self.work.real
        is_plain &= not self._has_several_sums
        if length > (_MOST_PLAIN_VECTORS * lanes if is_plain else _LONGEST_RESIDENT_ROW):
            return looped
        least = min(widest, _LEAST_SEGMENT_BYTES // self.work.real.size)
        segments = [segment for segment in (widest, widest // 2, widest // 4) if segment >= least]
        shapes = [(segment, lanes // segment) for segment in segments if lanes // segment <= line] or [(widest, 1)]
        fitting = filter(None, (self._resident(*shape, across=False) for shape in shapes))
        return min(fitting, key=self._instructions_per_row, default=looped)

    def fitted(self, size_class: SizeClass) -> SizeClass:
        """One that was chosen for a larger batch, with as many rows as this one has. Every sum keeps its order."""
        tiling, vectors = size_class
        rows = min(tiling.rows, power_of_two_below(self._line.extent))
        sets = tiling.groups // tiling.columns
        if not vectors:
            sets = min(max(sets, LEAST_GROUPS) if rows > 1 else sets, divide_up(self._line.extent, rows))
        columns = self._column_count
        return SizeClass(tiling._replace(rows=rows, groups=sets * columns, columns=columns), vectors)

    def _crossed(self) -> SizeClass | None:
        """Where streams run in both directions, a vector is a square, which one shuffle transposes."""
        crossed, length = crossed_streams(self.work, self.geometry), self.geometry.axis[-1].extent
        segment = min(_LEAST_SEGMENT_BYTES // self.work.real.size, self._lanes // 2)
        rows = self._lanes // max(1, segment)
        if not crossed or length <= _LONGEST_DENSE_ROW or rows > self._line.extent or segment < 2:
            return None
        size = max(self.work.tensors[name].dtype.size for name in crossed)
        tiling, wanted = Tiling(segment, rows, 1, unroll=TAIL), max(LEAST_GROUPS, _CROSSED_BYTES // (rows * size))
        groups = min(wanted, self._scaled_down(_COLUMN_GROUPS, tiling), divide_up(self._line.extent, rows))
        return SizeClass(tiling._replace(groups=power_of_two_below(groups)), None)

    def across(self) -> SizeClass:
        """Runs across the rows, which need no sums over lanes."""
        lanes = self._longest_run(self._line.extent)
        vectors = divide_up(self._line.extent, lanes)
        is_long = self.geometry.axis[-1].extent >= self._lanes and not self.blocking
        has_draws = any(isinstance(step, Drop) for step in self.work.program.steps)  # which only a run can share
        if 2 * lanes == self._lanes and is_long and not has_draws:  # a second position fills the vector
            return SizeClass(Tiling(2, lanes, vectors, unroll=TAIL), None)
        groups = self._spread_over_cores(vectors, lanes, self._column_groups(vectors, lanes))
        unroll = {1: 4, 2: 2}.get(vectors, 1)
        looped = SizeClass(Tiling(1, lanes, groups, across=True, unroll=unroll), None)
        streams = self.geometry.length * len(self.work.streams)
        is_cached = streams * self.geometry.rows * self.work.real.size <= 2 * self.device.cache_bytes
        if streams > _MOST_STREAMS and vectors > LEAST_GROUPS and not is_cached:
            return looped
        return self._resident(1, lanes, across=True) or looped

    def _column_groups(self, vectors: int, lanes: int) -> int:
        """Units share a line's vectors evenly. A line that is little wider than one unit stays whole."""
        most = self._scaled_down(_COLUMN_GROUPS, Tiling(1, lanes, 1, True))
        if 2 * vectors <= 3 * most:
            return vectors
        is_light = not self.work.formula.exponentiates and self.geometry.length <= _LONGEST_LIGHT_COLUMN
        if is_light and self.device.vector_bytes == 32:
            most = min(most, _COLUMN_GROUPS // 2)
        return divide_up(vectors, divide_up(vectors, most))

    def _spread_over_cores(self, vectors: int, lanes: int, groups: int) -> int:
        """Fewer groups, if the same number of units for each core then leaves fewer cores idle."""
        length, lines = self.geometry.length, prod(dim.extent for dim in self.geometry.batch[:-1])
        cores = min(self.device.compute_units, most_threads(lines * vectors * length))
        rounds = divide_up(lines * divide_up(vectors, groups), cores)
        least = divide_up(_LEAST_COLUMN_BYTES, lanes * self.work.tensors[self.work.output].dtype.size)
        fewer = min(groups, max(least, LEAST_GROUPS, divide_up(vectors, rounds * cores // lines)))
        shares_well = length * groups >= cores * _SHARED_COLUMN_VECTORS
        return groups if shares_well or 2 * lines * divide_up(vectors, fewer) < cores else fewer

    def _resident(self, segment: int, rows: int, *, across: bool) -> SizeClass | None:
        """None if the rows are too long, or of a minor pass."""
        *slices, axis = self.geometry.axis
        vectors, columns = divide_up(axis.extent, segment) * prod(dim.extent for dim in slices), self._column_count
        tiling = Tiling(segment, rows, LEAST_GROUPS * columns, across, columns)
        is_slow = self._has_several_sums and not across  # a row's factors then take longer than a short row itself
        most = self._scaled_down(_MOST_UNIT_VECTORS * min(columns, 2), tiling)
        room = (min(most * 3 // 2, max(most, _MOST_UNIT_VECTORS)) if is_slow else most) // (vectors * columns)
        if room < LEAST_GROUPS or self.work.is_minor:
            return None
        enough = min(
            room if is_slow else _BUSY_VECTORS // (vectors * columns * len(self.work.inputs)), _MOST_GROUPS, room
        )
        return SizeClass(tiling._replace(groups=power_of_two_below(max(LEAST_GROUPS, enough)) * columns), vectors)

    def access(self, name: str, size_class: SizeClass) -> Access:
        tiling, vectors = size_class
        stride = (self._line if tiling.across else self.geometry.axis[-1]).strides[name]
        if self.work.tensors[name].blocks and stride:
            return Access.BLOCKED
        if not self.blocking and self._is_dense(name) and (vectors or 0) * tiling.segment == self.geometry.length:
            return Access.DENSE
        if stride == 1 and not self.is_padded:
            return Access.PACKED
        if self._is_interleaved(name) and not tiling.across:
            return Access.INTERLEAVED
        if stride and self._line.strides[name] == 1 and tiling.rows > 1 and not (tiling.across or self.blocking):
            return Access.CROSSED
        return Access.STRIDED if stride else Access.UNIFORM

    @property
    def is_padded(self) -> bool:
        return self.blocking is not None and self.blocking.unpadded % self.blocking.size != 0

    @property
    def _has_several_sums(self) -> bool:
        return isinstance(statistic := self.work.formula.statistic, Products) and statistic.size > 1

    def _is_short_of_registers(self, length: int) -> bool:
        """For four accumulators of each sum. On a short row, merging them would also take longer than they save."""
        is_crowded = (
            self.device.vector_bytes < 64 and self.work.formula.statistic.size > 2 and not self.work.formula.pivot.size
        )
        return self._has_several_sums and (is_crowded or length <= _LONGEST_NARROW_LOOP * self._lanes)

    @property
    def _lanes(self) -> int:
        return self.device.vector_bytes // self.work.real.size

    @property
    def _line(self) -> Dim:
        return self.geometry.batch[-1]

    def _longest_run(self, extent: int) -> int:
        """A run stays within its dimension, and within a block."""
        longest = self.blocking.size & -self.blocking.size if self.blocking else power_of_two_below(extent)
        return min(self._lanes, longest)

    @property
    def _column_count(self) -> int:
        return self.columns.extent if self.columns else 1

    def _is_interleaved(self, name: str) -> bool:
        if not self.columns:
            return False
        return self.columns.strides[name] == 1 and self.geometry.axis[-1].strides[name] == self.columns.extent

    def _is_dense(self, name: str) -> bool:
        slab = self.geometry.length * self._column_count
        is_whole = self._is_interleaved(name) if self.columns else self.geometry.axis[-1].strides[name] == 1
        is_short = slab <= (_LARGEST_DENSE_SLAB if self.columns else _LONGEST_DENSE_ROW)
        return is_short and is_whole and len(self.geometry.axis) == 1 and self._line.strides[name] == slab

    def _scaled_down(self, vectors: int, tiling: Tiling) -> int:
        """Each vector has its own copy of the steps and of any access by elements, so fewer then fit."""
        gathers = sum(
            self.access(name, SizeClass(tiling, None)) is Access.STRIDED and not self._is_dense(name)
            for name in self.work.operands
        )
        steps = sum(_STEPS_IN_A_DRAW if isinstance(each, Drop) else 1 for each in self.work.program.steps)
        return max(LEAST_GROUPS * TAIL, vectors * 4 // (4 + steps + 4 * gathers))

    def _instructions_per_row(self, size_class: SizeClass) -> float:
        """Short segments waste fewer lanes and reduce in fewer rounds, but each needs an insert and an extract."""
        tiling, vectors = size_class
        arithmetic, reductions = (11, 2) if self.work.formula.exponentiates else (4, 1)
        moves = (tiling.rows - 1) * len(self.work.streams)
        return ((vectors or 0) * (arithmetic + moves) + reductions * (tiling.segment.bit_length() + 1)) / tiling.rows
