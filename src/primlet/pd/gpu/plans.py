"""From a tiling to the launches and arguments of a pass over rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, KernelSpec, Launch, Parameter, Plan
from primlet.kernels.gpu import schedules
from primlet.kernels.gpu.operands import Operands, Side
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.gpu.walk import MOST_PLAIN_TERMS, Summation, Walk
from primlet.kernels.operands import Access, Operand
from primlet.pd.arrangement import for_any_batch
from primlet.pd.geometry import Geometry, dim_arguments, divide_up, power_of_two_above
from primlet.pd.gpu.columns import column_tiling
from primlet.pd.gpu.rows import longest_resident_row, resident_rows, single_elements, streamed_rows
from primlet.pd.gpu.tiler import Tiler
from primlet.pd.passes import Pass

_MOST_STEPS_FOR_A_GROUP, _SHORTEST_COUNTED_STEP = 1 << 14, 32
"""Drivers reset a kernel that runs for seconds, so longer rows are split however many there are."""

_MOST_MINOR_STEPS = 16
"""Up to here, a second launch would take longer than the steps that it saves."""

_INVARIANT_PIECE = 1 << 18
"""The elements for each work-group, where that must not depend on the number of rows. Columns get half."""

Choice: TypeAlias = Callable[[Tiler], Tiling]


def best_tiling(tiler: Tiler) -> Tiling:
    """Along or across the rows, whichever has the smaller steps."""
    row_step, axis_step = (abs(side[-1].strides[tiler.work.inputs[0]]) for side in tiler.geometry)
    if tiler.work.is_minor:
        return single_elements(tiler)
    if 0 < row_step < axis_step or tiler.goes_across:
        return column_tiling(tiler)
    return resident_rows(tiler) if tiler.geometry.length <= longest_resident_row(tiler) else streamed_rows(tiler)


def tiling_of(tiler: Tiler, choose: Choice) -> Tiling:
    """A batch-invariant pass gets that of a large batch."""
    if not tiler.work.is_invariant:
        return choose(tiler)
    return tiler.fitted(
        choose(Tiler(tiler.work, for_any_batch(tiler.work, tiler.geometry), tiler.tuning, aligned=True))
    )


def row_plan(tiler: Tiler, choose: Choice) -> Plan:
    plan = _launches(tiler, choose)
    if plan.launches[0].kernel.cluster_size == 1:
        return plan
    portable = replace(tiler, tuning=replace(tiler.tuning, clusters=None))
    other = _launches(portable, choose if tiler.work.summed else best_tiling)
    return replace(plan, without_clusters=other, alignments=tuple(map(max, plan.alignments, other.alignments)))


def _launches(tiler: Tiler, choose: Choice) -> Plan:
    work, geometry, reduces = tiler.work, tiler.geometry, tiler.work.program.reduces
    tiling = tiling_of(tiler, choose)
    operands = operands_of(work, geometry, tiler.accesses(tiling), "batch" if tiling.across else "axis")
    parameters, arguments = (*operands.parameters(), *work.number_parameters), geometry_arguments(geometry)

    group_rows = tiling.rows_per_group
    if tiling.trimmed:
        group_rows -= group_rows % geometry.batch[-1].extent
        parameters += (Parameter("group_rows", operands.row_index),)
        arguments["group_rows"] = group_rows
    groups = divide_up(tiler.rows_per_turn or geometry.rows, group_rows)
    # A resident tile also holds a ragged row's ends, which may reach past `step_length`.
    steps = divide_up(geometry.length, tiling.step_length) if tiling.loops else 1
    steps_per_piece = _steps_per_piece(tiler, tiling, groups, steps)
    pieces, scratch_bytes = divide_up(steps, steps_per_piece), 0

    whole = schedules.streaming if tiling.loops else schedules.resident
    builders: dict[Callable[..., Any], int] = {whole: groups}
    if work.summed:
        builders = {schedules.summing: groups}
        parameters += (Parameter("rows_per_turn", operands.row_index),)
        arguments["rows_per_turn"] = tiler.rows_per_turn
    elif pieces > 1:
        scans = (schedules.split_scan, schedules.split_rescan)[: len(work.formula.sweeps)]
        builders = {**dict.fromkeys(scans, groups * pieces), schedules.split_emit: groups * (1 if reduces else pieces)}
        parameters += schedules.SPLIT_PARAMETERS
        arguments |= {"pieces": pieces, "steps_per_piece": steps_per_piece}
        scratch_bytes = groups * pieces * tiling.rows_per_group * work.formula.record_size * work.real.size

    walk = Walk(tiling, operands, work.row_program, tiler.padding.counters, work.summed, _summation(tiler))
    constants = schedules.RowKernel(walk, tiler.tuning.hardware_exp, pieces > 1, _lookahead(tiler, walk))
    sizes = tiling.group_size, tiling.sub_group_size, tiling.cluster_size
    launches = tuple(
        Launch(KernelSpec(each, constants, work.real, parameters, *sizes), count) for each, count in builders.items()
    )
    staged = dict.fromkeys(work.streams if tiling.staged else (), MAX_ACCESS_BYTES)
    alignments = tuple(
        staged.get(each) or alignment(operands[each], tiling.width, tiling.height) for each in work.operands
    )
    return work.plan(launches, arguments, scratch_bytes=scratch_bytes, alignments=alignments)


def _lookahead(tiler: Tiler, walk: Walk) -> int:
    """Both these kernels leave memory idle while they reduce, as a compute unit holds so few of their rows."""
    clusters, tiling = tiler.tuning.clusters, walk.tiling
    if walk.summed:
        return int(tiler.tuning.prefetches_turns and walk.summation is Summation.IN_ROUNDS)
    if not clusters or tiling.cluster_size == 1 or walk.program.is_causal:
        return 0
    return clusters.prefetch_bytes // (tiling.step_length * sum(each.dtype.size for each in walk.operands.inputs))


def _summation(tiler: Tiler) -> Summation:
    if any(name in tiler.work.sources for name in tiler.work.summed):  # which are then partial sums in the workspace
        return Summation.IN_ROUNDS
    is_long = tiler.work.summed and tiler.geometry.rows > MOST_PLAIN_TERMS * tiler.rows_per_turn
    return Summation.COMPENSATED if is_long else Summation.PLAIN


def _steps_per_piece(tiler: Tiler, tiling: Tiling, groups: int, steps: int) -> int:
    """Long rows are split if there are too few to keep the device busy."""
    work = tiler.work
    if work.is_invariant and not work.is_minor:
        pieces = divide_up(steps * tiling.step_length * tiling.teams, _INVARIANT_PIECE >> tiling.across)
    else:
        is_large = tiling.across and tiling.width > tiler.tuning.column_width  # a unit holds half as many such items
        pieces = tiler.tuning.busy_items // (groups * power_of_two_above(tiling.group_size) * (1 + is_large))
    most_steps = _MOST_STEPS_FOR_A_GROUP * divide_up(_SHORTEST_COUNTED_STEP, tiling.step_length)
    pieces = max(pieces, divide_up(steps, most_steps))
    return max(divide_up(steps, pieces), _MOST_MINOR_STEPS * work.is_minor)


def alignment(operand: Operand, width: int, height: int = 1) -> int:
    elements = {Access.PACKED: width, Access.CROSSED: height}.get(operand.access, 1)
    return min(MAX_ACCESS_BYTES, operand.dtype.size * elements)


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
