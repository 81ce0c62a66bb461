"""From a box to its patches, and on to the launch."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd

from primlet.core.data_types import DataType
from primlet.core.plan import KernelSpec, Launch, Plan
from primlet.kernels.gpu.elementwise import Patches, elementwise
from primlet.kernels.operands import Access
from primlet.kernels.program import Map
from primlet.pd.boxes import Box
from primlet.pd.geometry import Dim, Geometry, divide_up, power_of_two_below
from primlet.pd.gpu.plans import alignment, geometry_arguments, operands_of
from primlet.pd.gpu.tiler import is_heavy
from primlet.pd.gpu.tuning import Tuning

_GROUP_SIZE = 256
_MOST_PATCHES_PER_ITEM = 8
_NEIGHBOURS = 8
"""In a transposition, this many neighbouring items take neighbouring packs in each direction: 128 bytes each way."""


def elementwise_plan(box: Box, tuning: Tuning, *, aligned: bool, is_general: bool) -> Plan:
    work, (*outer, along) = box.work, box.dims
    values = tuning.streamed_values // 2 // (work.real.size // DataType.F32.size) // (1 + is_heavy(work.program))

    def widest(names: Iterable[str], limit: int) -> int:
        largest = max(work.tensors[name].dtype.size for name in names)
        return max(1, min(limit, tuning.pack_bytes // largest)) if aligned and not is_general else 1

    moving = [name for name in work.streams if along.strides[name]]
    width = widest(moving, values) if along.strides[work.output] == 1 else 1
    whole = gcd(width, along.extent, *(dim.strides[work.output] for dim in outer))
    is_ragged = bool(outer) and 2 * whole < width and _suits_ragged_lines(box, width, tuning)
    if outer:
        width = width if is_ragged else whole
    elif along.extent < width:  # `Pointer.load` needs a whole pack in the operand
        width = 1
    down, crossed = box.crossing() or (Dim(1, dict.fromkeys(work.tensors, 0)), ())
    outer, height = [dim for dim in outer if dim is not down], 1
    if crossed:
        strides = (dim.strides[name] for dim in (*outer, along) for name in crossed)
        height = gcd(widest(crossed, tuning.column_values // width), down.extent, *strides)

    packs = _in_packs(along._replace(extent=along.extent - (width - 1) * is_ragged), width)
    digits = [*outer, _in_packs(down, height), packs]
    if crossed and not is_general:
        (far_down, near_down), (far_along, near_along) = map(_far_and_near, digits[-2:])
        digits[-2:] = far_down, far_along, near_down, near_along
    batch = tuple(dim for dim in digits if dim.extent > 1) or (digits[-1],)
    geometry = Geometry(batch, (Dim(height, down.strides), Dim(width, along.strides)))

    accesses = [Access.STRIDED if is_general else _access(name, box, width) for name in work.tensors]
    operands = operands_of(work, geometry, accesses, "axis")
    per_item = 1 if is_general else min(_MOST_PATCHES_PER_ITEM, power_of_two_below(values // (width * height)))
    crossed, has_tail = crossed if height > 1 else (), len(box.dims) == 1 and width > 1
    assert isinstance(work.program, Map)
    patches = Patches(work.program, operands, _GROUP_SIZE, per_item, width, height, crossed, has_tail, is_ragged)
    parameters = (*operands.parameters(), *work.number_parameters)
    kernel = KernelSpec(elementwise, patches, work.real, parameters, _GROUP_SIZE, tuning.sub_group_size)

    edge_items = geometry.rows // packs.extent * patches.items_per_line if is_ragged else 0
    launch = Launch(kernel, max(1, divide_up(max(geometry.rows, edge_items * per_item), _GROUP_SIZE * per_item)))
    alignments = tuple(
        height * operands[name].dtype.size if name in crossed else alignment(operands[name], width)
        for name in work.operands
    )
    singles = along.extent - packs.extent * width
    return work.plan((launch,), geometry_arguments(geometry) | {"length": singles}, alignments=alignments)


def _suits_ragged_lines(box: Box, width: int, tuning: Tuning) -> bool:
    """They are long, and each starts alike in all the streams that are not broadcast."""
    work, is_long = box.work, box.dims[-1].extent >= tuning.ragged_from_packs * width
    whole = (name for name in work.streams if work.tensors[name].dims == work.dims)
    return is_long and not box.crossing() and all(_access(name, box, width) is Access.PACKED for name in whole)


def _access(name: str, box: Box, width: int) -> Access:
    """An operand is packed if its packs are aligned wherever the output's are."""
    along, counter_start = box.dims[-1].strides[name], box.work.numbers.get(name, 0)
    lags = (dim.strides[name] - dim.strides[box.work.output] for dim in box.dims[:-1])
    if along == 1 and not any(lag % width for lag in (*lags, counter_start)):
        return Access.PACKED
    return Access.STRIDED if along else Access.UNIFORM


def _in_packs(dim: Dim, size: int) -> Dim:
    return Dim(dim.extent // size, {name: stride * size for name, stride in dim.strides.items()})


def _far_and_near(dim: Dim) -> tuple[Dim, Dim]:
    near = dim.extent if dim.extent <= 4 * _NEIGHBOURS and dim.extent % _NEIGHBOURS else gcd(dim.extent, _NEIGHBOURS)
    return _in_packs(dim, near), Dim(near, dim.strides)
