"""From a box to the elementwise kernel and its units of work."""

from math import prod

from primlet.core.device_info import DeviceInfo
from primlet.core.plan import Plan
from primlet.kernels.cpu.elementwise import Elementwise, elementwise
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.operands import Access, Operand
from primlet.kernels.program import Map
from primlet.pd.boxes import Box
from primlet.pd.cpu.plans import jit_plan
from primlet.pd.cpu.streaming import streams_box
from primlet.pd.cpu.tilings import most_threads
from primlet.pd.geometry import Dim, power_of_two_below

_UNIT_ELEMENTS = 8192
_LEAST_UNIT_ELEMENTS = 16
"""Finding a unit takes divisions. Below this, going over the same cache lines several times is quicker."""
_LEAST_TRANSPOSED_SIDE = 64
"""A unit then uses every cache line that it touches in full, in both directions."""
_MAPS_PER_ROW_PASS = 2
"""In time per vector, which is what decides whether threads pay."""
_UNROLL, _MOST_LIGHT_STEPS = 4, 3
"""Each vector has its own copy of the steps, so with more of them a turn has fewer vectors."""


def elementwise_plan(box: Box, device: DeviceInfo) -> Plan:
    work, (*outer, along), most_lanes = box.work, box.dims, device.vector_bytes // box.work.real.size
    lanes, is_light = min(most_lanes, power_of_two_below(along.extent)), len(work.program.epilogue) <= _MOST_LIGHT_STEPS
    down, crossed = box.crossing() or (outer[-1] if outer else Dim(1, along.strides), ())
    if outer and down.extent * along.extent < _LEAST_UNIT_ELEMENTS:
        down, crossed = max(outer, key=lambda dim: dim.extent), ()
    dims = [*(dim for dim in outer if dim is not down), down, along]
    height = min(most_lanes if is_light else 2, power_of_two_below(down.extent)) if crossed else 1

    accesses = {
        name: {0: Access.UNIFORM, 1: Access.PACKED}.get(each, Access.STRIDED) for name, each in along.strides.items()
    }
    operands = tuple(Operand(name, desc.dtype, accesses[name]) for name, desc in work.tensors.items())
    gathers = any(each.access is Access.STRIDED and not is_counter(each.name) for each in operands)
    unroll = 1 if gathers or work.is_minor or lanes < most_lanes else _UNROLL if is_light else 2
    count = len(work.inputs)
    streams = unroll > 1 and not crossed and streams_box(box, operands[-1], lanes * unroll)
    assert isinstance(work.program, Map)
    groups = operands[:count], operands[count:-1], operands[-1]
    constants = Elementwise(work.program, *groups, len(dims), lanes, unroll, height, crossed, streams)

    least_lines = power_of_two_below(min(down.extent, _LEAST_TRANSPOSED_SIDE)) if crossed else 1
    length = min(along.extent, _UNIT_ELEMENTS // least_lines)
    arguments, units = dict[str, int](), prod(dim.extent for dim in dims[:-2])
    for index, size in enumerate((power_of_two_below(_UNIT_ELEMENTS // length), length), len(dims) - 2):
        pieces = max(1, dims[index].extent // size)
        arguments |= {f"piece[{index}]": size, f"pieces[{index}]": pieces}
        units *= pieces
    threads = most_threads(prod(dim.extent for dim in dims) // most_lanes // _MAPS_PER_ROW_PASS)
    return jit_plan(work, elementwise, constants, dims, arguments, units, most_threads=threads)
