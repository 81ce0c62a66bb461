"""Choosing a tiling for a problem. Lengths fall into two classes per doubling, so few kernels serve all shapes."""

from dataclasses import dataclass
from math import gcd

from primlet.core.data_types import DataType
from primlet.core.once import cached_property
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.formulas.dropout import Drop
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.operands import Access
from primlet.kernels.program import Program
from primlet.pd.geometry import Dim, Geometry, divide_up, power_of_two_above, power_of_two_below
from primlet.pd.gpu.tuning import Clusters, Tuning
from primlet.pd.passes import Pass

_MOST_LIGHT_STEPS = 6
_MOST_STAGED_ROWS = 8
_REF_ROW_FOR_ONE_ITEM = 64


def is_heavy(program: Program) -> bool:
    """Each step is repeated for every value of a tile, so such programs get half the tile."""
    return len(program.steps) > _MOST_LIGHT_STEPS or any(isinstance(step, Drop) for step in program.steps)


def size_class(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    whole = power_of_two_above(count)
    return whole * 3 // 4 if whole >= 4 and count <= whole * 3 // 4 else whole


@dataclass(frozen=True)
class Tiler:
    work: Pass
    tuning: Tuning
    aligned: bool

    @property
    def geometry(self) -> Geometry:
        return self.work.geometry

    def best(self) -> Tiling:
        """For a pass that no strategy has checked."""
        (*_, line), (*_, axis), first = *self.geometry, self.work.inputs[0]
        if self.work.is_minor or 1 not in (axis.strides[first], line.strides[first]):
            return self.single_elements()
        if axis.strides[first] != 1:
            return self.columns()
        return self.resident_rows() if self.geometry.length <= self.longest_resident_row else self.streamed_rows()

    @property
    def longest_resident_row(self) -> int:
        if self.work.program.reduces:
            return self.tuning.reducing_group_size * self._values(self.tuning.values_per_item)
        groups = self._clusters.most_groups if self._clusters else 1
        return groups * self.tuning.max_group_size * self._values(self.tuning.values_per_item)

    def resident_rows(self) -> Tiling:
        if self._is_staged:
            return self._staged_rows()
        tuning, length, (width, ragged) = self.tuning, self.geometry.length, self._row_packs
        clusters = self._clusters if self._clusters and length >= self._clusters.from_length else None
        values = self._values(clusters.values_per_item * len(self.work.inputs) if clusters else tuning.values_per_item)
        row_packs = length // width
        fewest_members = min(tuning.fewest_members, power_of_two_above(row_packs))
        team_size = max(fewest_members, power_of_two_above(divide_up(row_packs * width, values)))
        packs = size_class(divide_up(row_packs, team_size))
        return Tiling(
            group_size=max(team_size, tuning.group_size),
            sub_group_size=tuning.sub_group_size,
            team_size=team_size,
            packs=packs,
            width=width,
            rows_per_item=1 if ragged else min(tuning.rows_per_item, power_of_two_below(values // (packs * width))),
            ragged=ragged,
            cluster_size=min(clusters.most_groups, team_size // clusters.group_size) if clusters else 1,
            prefetch_bytes=tuning.prefetch_bytes,
        )

    def _staged_rows(self) -> Tiling:
        tuning, length, values = self.tuning, self.geometry.length, self._values(self.tuning.values_per_item)
        team_size = power_of_two_above(divide_up(length, values))
        packs = size_class(divide_up(length, team_size))
        # A group's rows must start on a pack's boundary, whatever their length and type.
        group_size = max(tuning.group_size, team_size * MAX_ACCESS_BYTES)
        rows_per_item = min(_MOST_STAGED_ROWS, power_of_two_below(values // packs))
        return Tiling(group_size, tuning.sub_group_size, team_size, packs, rows_per_item=rows_per_item, staged=True)

    def streamed_rows(self) -> Tiling:
        tuning, (width, _), is_one_slice = self.tuning, self._row_packs, len(self.geometry.axis) == 1
        packs = max(1, self._values(tuning.streamed_values) // width)
        team_size = tuning.reducing_group_size if self.work.program.reduces else tuning.streamed_group_size
        ragged = width > 1 and is_one_slice
        return Tiling(team_size, tuning.sub_group_size, team_size, packs, width, ragged=ragged, loops=True)

    def columns(self) -> Tiling:
        """A column is resident if a team of modest size can hold it."""
        tuning, geometry = self.tuning, self.geometry
        width = self._widest(tuning.column_width, across=True)
        most_teams = min(tuning.sub_group_size, power_of_two_above(geometry.rows // width))
        values = max(1, self._values(tuning.column_values) // width)
        team_size = power_of_two_above(divide_up(geometry.length, values))
        if team_size * most_teams <= tuning.max_group_size:
            packs = size_class(divide_up(geometry.length, team_size))
        else:
            is_light = self.work.formula.record_size == 1 and not self.work.formula.exponentiates
            largest = tuning.max_column_group_size * (2 if is_light else 1)
            team_size = min(tuning.max_group_size, largest) // most_teams
            packs = max(1, values // 2)
        group_size = max(tuning.group_size, team_size * most_teams)
        loops = team_size * packs < geometry.length
        return Tiling(group_size, tuning.sub_group_size, team_size, packs, width, width, across=True, loops=loops)

    def single_elements(self) -> Tiling:
        """One element at a time, so that each can have any address."""
        group_size = self.tuning.max_group_size if self.work.is_minor else self.tuning.group_size
        team_size = 1 if self.geometry.length <= _REF_ROW_FOR_ONE_ITEM and not self.work.is_minor else group_size
        return Tiling(group_size, self.tuning.sub_group_size, team_size, packs=1, loops=True)

    def access(self, name: str, width: int, *, across: bool) -> Access:
        """An operand is packed if it reaches a pack's boundary wherever the first input does."""
        batch, axis = self.geometry
        pack_dim, others = (batch[-1], (*batch[:-1], *axis)) if across else (axis[-1], (*batch, *axis[:-1]))
        in_step = all((dim.strides[name] - dim.strides[self.work.inputs[0]]) % width == 0 for dim in others)
        if pack_dim.strides[name] == 1 and in_step:
            return Access.PACKED
        return Access.STRIDED if pack_dim.strides[name] else Access.UNIFORM

    @property
    def _clusters(self) -> Clusters | None:
        """A cluster exchanges f32 numbers, once."""
        work = self.work
        is_suited = work.real is DataType.F32 and not work.formula.reduces and len(work.formula.sweeps) == 1
        return self.tuning.clusters if is_suited else None

    @property
    def _is_staged(self) -> bool:
        """Short rows that are no whole number of wide packs, and that lie end to end."""
        length, main = self.geometry.length, self.work.streams
        widest = self._widest(self._values(self.tuning.values_per_item), across=False)
        if not self.aligned or length > self.tuning.staged_up_to or length % widest == 0:
            return False
        dense_stride = 1
        for dim in reversed((*self.geometry.batch, *self.geometry.axis)):
            if dim.extent > 1 and any(dim.strides[name] != dense_stride for name in main):
                return False
            dense_stride *= dim.extent
        return True

    @cached_property
    def _row_packs(self) -> tuple[int, bool]:
        """The width of a pack along a row, and whether rows are ragged at that width."""
        *slices, axis = self.geometry.axis
        width = self._widest(self._values(self.tuning.values_per_item), across=False)
        whole = self._dividing(width, axis.extent, (*self.geometry.batch, *slices))
        is_ragged = whole < width and axis.extent >= self.tuning.ragged_from_packs * width and not slices
        return width if is_ragged else whole, is_ragged

    def _widest(self, limit: int, *, across: bool) -> int:
        """The widest pack that the inputs and the output all allow."""
        main = self.work.streams
        largest = max(self.work.tensors[name].dtype.size for name in main)
        width = max(1, min(limit, self.tuning.pack_bytes // largest)) if self.aligned else 1
        if across:
            batch, axis = self.geometry
            width = self._dividing(width, batch[-1].extent, (*batch[:-1], *axis))
        while width > 1 and any(self.access(name, width, across=across) is Access.STRIDED for name in main):
            width //= 2
        return width

    def _dividing(self, width: int, extent: int, dims: tuple[Dim, ...]) -> int:
        """The largest pack up to `width` that divides an extent, and the first input's strides along `dims`."""
        return gcd(width, extent, *(dim.strides[self.work.inputs[0]] for dim in dims))

    def _values(self, registers: int) -> int:
        """How many elements of each input an item holds."""
        registers //= len(self.work.inputs) * self.work.real.size // DataType.F32.size
        return max(1, registers // 2 if is_heavy(self.work.program) else registers)
