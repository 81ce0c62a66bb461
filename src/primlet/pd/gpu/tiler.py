"""What the operands of a pass allow its tiling: how wide a pack may be, and how each operand is then accessed."""

from dataclasses import dataclass, replace
from math import gcd

from primlet.core.data_types import DataType
from primlet.core.once import cached_property
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.formulas.dropout import Drop
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.operands import Access
from primlet.kernels.program import Program
from primlet.pd.arrangement import crossed_streams
from primlet.pd.geometry import Dim, Geometry, power_of_two_above, power_of_two_below
from primlet.pd.gpu.blocks import NO_PADDING, Padding
from primlet.pd.gpu.tuning import Tuning
from primlet.pd.passes import Pass

_MOST_LIGHT_STEPS = 6
MOST_STAGED_ROWS = 8


def is_heavy(program: Program) -> bool:
    """Each step is repeated for every value of a tile, so such programs get half the tile."""
    return len(program.steps) > _MOST_LIGHT_STEPS or any(isinstance(step, Drop) for step in program.steps)


def size_class(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... With two classes to a doubling, few kernels serve all shapes."""
    whole = power_of_two_above(count)
    return whole * 3 // 4 if whole >= 4 and count <= whole * 3 // 4 else whole


@dataclass(frozen=True)
class Tiler:
    work: Pass
    geometry: Geometry
    tuning: Tuning
    aligned: bool
    padding: Padding = NO_PADDING
    rows_per_turn: int = 0
    """For a pass with summed outputs."""

    def fitted(self, tiling: Tiling) -> Tiling:
        """A tiling that was chosen for another batch, with what this one allows. Every sum keeps its order."""
        if tiling.across:
            width = self.widest(tiling.width, across=True)
            tiling = replace(tiling, width=width, rows_per_item=width)
        line, axis = self.geometry.batch[-1], self.geometry.axis[-1]
        fits = self.is_dense and (line.extent if tiling.trimmed else 1) == axis.strides[self.work.inputs[0]]
        fills_pack = self.geometry.rows * self.geometry.length >= MAX_ACCESS_BYTES  # as Intel's absent loads need
        return tiling if fits and fills_pack else replace(tiling, staged=False, trimmed=False)

    def accesses(self, tiling: Tiling) -> list[Access]:
        """For each tensor."""
        width, (*slices, _) = tiling.width, self.geometry.axis
        starts = () if tiling.across or tiling.ragged else (*self.geometry.batch, *slices)
        has_packs = width == 1 or (self.aligned and self.dividing(width, width, starts) == width)
        # With one element a step there is nothing to gain from fixed strides, and one kernel can serve all.
        is_general = tiling.tile_size == 1 and not (tiling.across or tiling.staged)

        def access(name: str) -> Access:
            found = self.access(name, width, across=tiling.across)
            if found is not Access.GUARDED and (is_general or (found is Access.PACKED and not has_packs)):
                return Access.STRIDED
            return Access.CROSSED if tiling.height > 1 and name in self.crossed else found

        return list(map(access, self.work.tensors))

    def access(self, name: str, width: int, *, across: bool) -> Access:
        """An operand is packed if its packs are aligned, or along a row, if they are wherever the first input's are."""
        (*outer, line), (*slices, axis), first = *self.geometry, self.work.inputs[0]
        pack_dim, others = (line, (*outer, *slices, axis)) if across else (axis, (*outer, line, *slices))
        offsets = (dim.strides[name] - (0 if across else dim.strides[first]) for dim in others)
        if name in self.padding.lacking:
            return Access.GUARDED
        if pack_dim.strides[name] == 1 and not any(offset % width for offset in offsets):
            return Access.PACKED
        return Access.STRIDED if pack_dim.strides[name] else Access.UNIFORM

    @cached_property
    def crossed(self) -> tuple[str, ...]:
        """The streams that run along the axis, if others run across it."""
        if not crossed_streams(self.work, self.geometry) or self.padding.counters:
            return ()
        return tuple(name for name in self.work.streams if self.geometry.axis[-1].strides[name] == 1)

    @property
    def goes_across(self) -> bool:
        """Whether neighbouring items should take neighbouring rows, though the first input's axis is contiguous."""
        return bool(self.crossed) or self.has_narrow_slices

    @property
    def has_narrow_slices(self) -> bool:
        """Whether the rows take turns in memory, a few elements at a time."""
        (*_, line), (*slices, axis), first = *self.geometry, self.work.inputs[0]
        is_narrow = axis.extent * self.work.tensors[first].dtype.size < 2 * MAX_ACCESS_BYTES
        takes_turns = axis.strides[first] == 1 and line.strides[first] == axis.extent
        return bool(slices) and is_narrow and takes_turns and not self.work.tensors[first].blocks

    @property
    def has_draws(self) -> bool:
        return any(isinstance(step, Drop) for step in self.work.program.steps)

    def height(self, limit: int) -> int:
        """The widest pack that the crossed streams allow."""
        if not (self.crossed and self.aligned):
            return 1
        (*slices, axis), largest = self.geometry.axis, max(self.work.tensors[name].dtype.size for name in self.crossed)
        strides = (dim.strides[name] for dim in (*self.geometry.batch, *slices) for name in self.crossed)
        return gcd(limit, max(1, self.tuning.pack_bytes // largest), axis.extent, *strides)

    @property
    def is_dense(self) -> bool:
        """Whether the streams hold the rows, or the slabs of interleaved rows, end to end and aligned."""
        (*outer, line), axis = self.geometry
        is_slab = line.strides[self.work.inputs[0]] == 1 and axis[-1].extent > 1
        dense_stride = 1
        for dim in reversed((*outer, *axis, line) if is_slab else (*outer, line, *axis)):
            if dim.extent > 1 and any(dim.strides[name] != dense_stride for name in self.work.streams):
                return False
            dense_stride *= dim.extent
        return self.aligned and not self.padding.counters

    def widest(self, limit: int, *, across: bool) -> int:
        """The widest pack that the inputs and the output all allow."""
        main = [name for name in self.work.streams if not (across and name in self.crossed)]
        largest = max(self.work.tensors[name].dtype.size for name in main)
        width = max(1, min(limit, self.tuning.pack_bytes // largest)) if self.aligned else 1
        width = gcd(width, self.geometry.batch[-1].extent) if across else width
        slow = Access.STRIDED, Access.GUARDED
        while width > 1 and any(self.access(name, width, across=across) in slow for name in main):
            width //= 2
        return width

    def dividing(self, width: int, extent: int, dims: tuple[Dim, ...]) -> int:
        """The largest pack up to `width` that divides an extent, and the first input's strides along `dims`."""
        return gcd(width, extent, *(dim.strides[self.work.inputs[0]] for dim in dims))

    def values(self, registers: int) -> int:
        """How many elements of each input an item holds."""
        registers //= len(self.work.inputs) * self.work.real.size // DataType.F32.size
        registers = power_of_two_below(registers) if len(self.work.inputs) > 2 else registers
        return max(1, registers // 2 if is_heavy(self.work.program) else registers)
