"""The tensors of a GPU kernel, and how it finds an element in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, Value
from primlet.core.plan import Parameter
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.operands import Access, Operand, extent_name, stride_name

Side: TypeAlias = Literal["batch", "axis"]
"""The dimensions that number the rows, or those that a row spans."""


@dataclass(frozen=True)
class Operands:
    """Extents and strides are run-time arguments; only their number is fixed here."""

    inputs: tuple[Operand, ...]
    output: Operand
    others: tuple[Operand, ...]
    """What the steps read and write."""
    batch_rank: int
    axis_rank: int
    pack_side: Side
    """Packs run along the last dimension of this side."""
    row_index: DataType
    position_index: DataType
    """These two are 32 bits wide where that suffices, since GPUs emulate 64-bit arithmetic. Offsets always have 64."""

    def __iter__(self) -> Iterator[Operand]:
        return iter((*self.inputs, *self.others, self.output))

    def __getitem__(self, name: str) -> Operand:
        return next(operand for operand in self if operand.name == name)

    def parameters(self) -> Iterator[Parameter]:
        yield from (Parameter(name, DataType.S64 if is_counter(name) else None) for name, _, _ in self)
        yield Parameter("rows", self.row_index)
        yield Parameter("length", self.position_index)
        yield from (Parameter(extent_name(dim), self.row_index) for dim in self._dims("batch")[1:])
        yield from (Parameter(extent_name(dim), self.position_index) for dim in self._dims("axis")[1:])
        for operand in self:
            dims = (dim for dim in range(self.batch_rank + self.axis_rank) if self._fixed_stride(operand, dim) is None)
            yield from (Parameter(stride_name(operand.name, dim), DataType.S64) for dim in dims)

    def stride(self, call: Call, operand: Operand, side: Side, dim: int = -1) -> Value:
        fixed = self._fixed_stride(operand, dim := self._dims(side)[dim])
        return call[stride_name(operand.name, dim)] if fixed is None else fixed

    def offset(self, math: DeviceMath, call: Call, operand: Operand, side: Side, index: Value) -> Value:
        """The offset of a row's start, or of a position within any row."""
        index = math.convert(index, self.row_index if side == "batch" else self.position_index)
        offset = math.convert(index, DataType.S64) * self.stride(call, operand, side)
        for dim in reversed(range(1, len(self._dims(side)))):  # each time that a dimension ends, the offset jumps
            extent = call[extent_name(self._dims(side)[dim])]
            index, span = index // extent, math.convert(extent, DataType.S64) * self.stride(call, operand, side, dim)
            offset += math.convert(index, DataType.S64) * (self.stride(call, operand, side, dim - 1) - span)
        return offset

    def _dims(self, side: Side) -> range:
        return range(self.batch_rank) if side == "batch" else range(self.batch_rank, self.batch_rank + self.axis_rank)

    def _fixed_stride(self, operand: Operand, dim: int) -> int | None:
        if operand.access is Access.CROSSED:
            return 1 if dim == self._dims("axis")[-1] else None
        is_along_packs = dim == self._dims(self.pack_side)[-1]
        return {Access.PACKED: 1, Access.UNIFORM: 0}.get(operand.access) if is_along_packs else None
