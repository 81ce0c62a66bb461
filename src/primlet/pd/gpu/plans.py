"""From a tiling to the launches and arguments of a softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, KernelSpec, Launch, Parameter, Plan
from primlet.kernels.formulas.epilogue import epilogue_of
from primlet.kernels.gpu import schedules
from primlet.kernels.gpu.operands import Access, Operand, Operands, Side, extent_name, stride_name
from primlet.kernels.gpu.softmax import Softmax
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.gpu.walk import Walk
from primlet.pd.geometry import Dim, Geometry, divide_up
from primlet.pd.gpu.tilings import Tiler
from primlet.pd.softmax_problem import SoftmaxProblem

_MOST_STEPS_FOR_A_GROUP = 1 << 14
"""Drivers reset a kernel that runs for seconds, so longer rows are split however many there are."""


def softmax_plan(problem: SoftmaxProblem, tiler: Tiler, tiling: Tiling, *, loops: bool) -> Plan:
    """Unless it `loops`, one step of the tiling covers a row."""
    operands = _operands(problem, tiler, tiling)
    epilogue, numbers = epilogue_of(problem.attr, problem.output, operands.output.dtype)
    walk = Walk(tiling, operands, float("-inf") if problem.is_forward else 0.0, epilogue)
    constants = Softmax(problem.alg, problem.is_forward, problem.real, walk, tiler.tuning.hardware_exp)
    parameters = (*operands.parameters(), *(Parameter(name, problem.real) for name in (*problem.scalars, *numbers)))
    arguments = numbers | _geometry_arguments(tiler.geometry)

    groups = divide_up(tiler.geometry.rows, tiling.rows_per_group)
    steps = divide_up(tiler.geometry.length, tiling.step_length)
    most_pieces = max(
        tiler.tuning.busy_items // (groups * tiling.group_size), divide_up(steps, _MOST_STEPS_FOR_A_GROUP)
    )
    steps_per_piece = divide_up(steps, most_pieces)
    pieces, scratch_bytes = divide_up(steps, steps_per_piece), 0

    builders: list[Callable[..., Any]] = [schedules.streaming if loops else schedules.resident]
    if loops and pieces > 1:
        builders = [schedules.split_scan, schedules.split_emit]
        parameters += schedules.SPLIT_PARAMETERS
        arguments |= {"pieces": pieces, "steps_per_piece": steps_per_piece}
        groups *= pieces
        scratch_bytes = groups * tiling.rows_per_group * 2 * problem.real.size

    sizes = tiling.group_size, tiling.sub_group_size, tiling.cluster_size
    launches = tuple(Launch(KernelSpec(each, constants, problem.real, parameters, *sizes), groups) for each in builders)
    alignments = tuple(_alignment(operand, tiling, operand not in operands.others) for operand in operands)
    return Plan(launches, tuple(problem.tensors), problem.scalars, arguments, scratch_bytes, alignments)


def _alignment(operand: Operand, tiling: Tiling, is_main: bool) -> int:
    if tiling.staged and is_main:
        return MAX_ACCESS_BYTES
    return min(MAX_ACCESS_BYTES, operand.dtype.size * (tiling.width if operand.access is Access.PACKED else 1))


def _operands(problem: SoftmaxProblem, tiler: Tiler, tiling: Tiling) -> Operands:
    # With one element a step there is nothing to gain from fixed strides, and one kernel can serve all.
    is_general = tiling.packs == tiling.width == tiling.rows_per_item == 1 and not (tiling.across or tiling.staged)
    *read, output = (
        Operand(
            name, desc.dtype, Access.STRIDED if is_general else tiler.access(name, tiling.width, across=tiling.across)
        )
        for name, desc in problem.tensors.items()
    )
    geometry, input_count = tiler.geometry, len(problem.inputs)
    return Operands(
        inputs=tuple(read[:input_count]),
        output=output,
        others=tuple(read[input_count:]),
        batch_rank=len(geometry.batch),
        axis_rank=len(geometry.axis),
        pack_side="batch" if tiling.across else "axis",
        row_index=DataType.U32 if geometry.rows < 2**31 else DataType.U64,
        position_index=DataType.S32 if geometry.length < 2**30 else DataType.S64,
    )


def _geometry_arguments(geometry: Geometry) -> dict[str, float]:
    arguments: dict[str, float] = {"rows": geometry.rows, "length": geometry.length}
    sides: dict[Side, tuple[Dim, ...]] = {"batch": geometry.batch, "axis": geometry.axis}
    for side, dims in sides.items():
        for index, dim in enumerate(dims):
            arguments[extent_name(side, index)] = dim.extent
            arguments |= {stride_name(name, side, index): stride for name, stride in dim.strides.items()}
    return arguments
