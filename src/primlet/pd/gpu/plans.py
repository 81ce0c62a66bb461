"""From a tiling to the launches and arguments of a pass over rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, KernelSpec, Launch, Plan
from primlet.kernels.gpu import schedules
from primlet.kernels.gpu.operands import Operands, Side
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.gpu.walk import Walk
from primlet.kernels.operands import Access, Operand
from primlet.pd.geometry import Geometry, dim_arguments, divide_up
from primlet.pd.gpu.tilings import Tiler
from primlet.pd.passes import Pass

_MOST_STEPS_FOR_A_GROUP = 1 << 14
"""Drivers reset a kernel that runs for seconds, so longer rows are split however many there are."""

_MOST_MINOR_STEPS = 16
"""Up to here, a second launch would take longer than the steps that it saves."""


def row_plan(tiler: Tiler, tiling: Tiling) -> Plan:
    plan = _launches(tiler, tiling)
    if tiling.cluster_size == 1:
        return plan
    plain = replace(tiler, tuning=replace(tiler.tuning, clusters=None))
    other = _launches(plain, plain.best())
    return replace(plan, without_clusters=other, alignments=tuple(map(max, plan.alignments, other.alignments)))


def _launches(tiler: Tiler, tiling: Tiling) -> Plan:
    work, geometry, reduces = tiler.work, tiler.geometry, tiler.work.program.reduces
    # With one element a step there is nothing to gain from fixed strides, and one kernel can serve all.
    is_general = tiling.packs == tiling.width == tiling.rows_per_item == 1 and not (tiling.across or tiling.staged)
    accesses = [
        Access.STRIDED if is_general else tiler.access(name, tiling.width, across=tiling.across)
        for name in work.tensors
    ]
    operands = operands_of(work, geometry, accesses, "batch" if tiling.across else "axis")
    parameters, arguments = (*operands.parameters(), *work.number_parameters), geometry_arguments(geometry)

    groups = divide_up(geometry.rows, tiling.rows_per_group)
    # A resident tile also holds a ragged row's ends, which may reach past `step_length`.
    steps = divide_up(geometry.length, tiling.step_length) if tiling.loops else 1
    most_pieces = max(
        tiler.tuning.busy_items // (groups * tiling.group_size), divide_up(steps, _MOST_STEPS_FOR_A_GROUP)
    )
    steps_per_piece = max(divide_up(steps, most_pieces), _MOST_MINOR_STEPS * work.is_minor)
    pieces, scratch_bytes = divide_up(steps, steps_per_piece), 0

    whole = schedules.streaming if tiling.loops else schedules.resident
    builders: dict[Callable[..., Any], int] = {whole: groups}
    if pieces > 1:
        scans = (schedules.split_scan, schedules.split_rescan)[: len(work.formula.sweeps)]
        builders = {**dict.fromkeys(scans, groups * pieces), schedules.split_emit: groups * (1 if reduces else pieces)}
        parameters += schedules.SPLIT_PARAMETERS
        arguments |= {"pieces": pieces, "steps_per_piece": steps_per_piece}
        scratch_bytes = groups * pieces * tiling.rows_per_group * work.formula.record_size * work.real.size

    constants = schedules.RowKernel(Walk(tiling, operands, work.row_program), tiler.tuning.hardware_exp, pieces > 1)
    sizes = tiling.group_size, tiling.sub_group_size, tiling.cluster_size
    launches = tuple(
        Launch(KernelSpec(each, constants, work.real, parameters, *sizes), count) for each, count in builders.items()
    )
    alignments = tuple(
        MAX_ACCESS_BYTES if tiling.staged and name in work.streams else alignment(operands[name], tiling.width)
        for name in work.operands
    )
    return work.plan(launches, arguments, scratch_bytes=scratch_bytes, alignments=alignments)


def alignment(operand: Operand, width: int) -> int:
    return min(MAX_ACCESS_BYTES, operand.dtype.size * (width if operand.access is Access.PACKED else 1))


def operands_of(work: Pass, geometry: Geometry, accesses: list[Access], pack_side: Side) -> Operands:
    *used, output = (Operand(name, desc.dtype, access) for (name, desc), access in zip(work.tensors.items(), accesses))
    return Operands(
        inputs=tuple(used[: len(work.inputs)]),
        output=output,
        others=tuple(used[len(work.inputs) :]),
        batch_rank=len(geometry.batch),
        axis_rank=len(geometry.axis),
        pack_side=pack_side,
        row_index=DataType.U32 if geometry.rows < 2**31 else DataType.U64,
        position_index=DataType.S32 if geometry.length < 2**30 else DataType.S64,
    )


def geometry_arguments(geometry: Geometry) -> dict[str, float]:
    return {"rows": geometry.rows, "length": geometry.length, **dim_arguments(geometry.batch + geometry.axis, {})}
