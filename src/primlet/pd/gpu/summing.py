"""Passes with an output that rows share, such as the gradient of a weight, or of a bias that serves a whole batch.

A work-group takes a few of that output's rows, or of its partial sums. In each *turn* it works on one set of the rows
that share them.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from primlet.core.plan import Plan
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.gpu.walk import MOST_PLAIN_TERMS
from primlet.pd.arrangement import arranged
from primlet.pd.geometry import Geometry, divide_up, power_of_two_below
from primlet.pd.gpu.plans import best_tiling, row_plan, tiling_of
from primlet.pd.gpu.rows import longest_resident_row, resident_rows
from primlet.pd.gpu.tiler import Tiler
from primlet.pd.gpu.tuning import Tuning
from primlet.pd.partial_sums import PartialSums, is_shared_by_all_rows
from primlet.pd.passes import Pass

_LARGEST_GROUP, _MOST_GROUP_VALUES = 512, 8192
"""With their sums, so many items, or so many elements of each input, take all of a compute unit's registers."""


def suits_summing(work: Pass, tuning: Tuning) -> bool:
    """Whether the rows fit in registers, and a turn has enough of them to keep the device busy."""
    tiler = summing_tiler(work, tuning, aligned=True)
    if (tiling := tiling_of(tiler, best_tiling)).loops or is_shared_by_all_rows(work):
        return not tiling.loops
    is_summed_along_rows = not all(dim.strides[name] for dim in tiler.geometry.axis for name in work.summed)
    if is_summed_along_rows or tiling.across or tiler.geometry.axis[-1].strides[work.inputs[0]] != 1:
        return False
    items = divide_up(tiler.rows_per_turn, tiling.rows_per_group) * tiling.group_size
    return not work.is_invariant and 4 * items >= tuning.busy_items


def summing_plans(work: Pass, tuning: Tuning, workspace_bytes: int, *, aligned: bool) -> Iterator[Plan]:
    tiler = summing_tiler(work, tuning, aligned=aligned)
    if not is_shared_by_all_rows(work):
        yield row_plan(tiler, _in_registers)
        return
    tiling = tiling_of(tiler, _in_registers)
    rows = max(tiling.rows_per_group, tiling.width * tiling.ragged)  # ragged rows that share a sum must start alike
    count = max(1, _groups_at_once(tiling, tuning) * tiling.rows_per_group // rows) * rows
    count = max(count, divide_up(tiler.geometry.rows, rows * MOST_PLAIN_TERMS**2) * rows)
    count = min(count, tiler.geometry.rows)
    partial = PartialSums(work, count, workspace_bytes, tiling.across)
    tiler = replace(tiler, work=partial.writer, geometry=partial.geometry(tiler.geometry), rows_per_turn=count)
    yield partial.reserved_by(row_plan(tiler, _in_registers))
    yield row_plan(Tiler(partial.total, partial.total.geometry, tuning, aligned), best_tiling)


def summing_tiler(work: Pass, tuning: Tuning, *, aligned: bool) -> Tiler:
    """The dimensions of the turns come first."""
    batch, axis = work.geometry
    geometry = Geometry(tuple(sorted(batch, key=lambda dim: dim.strides[work.summed[0]] != 0)), axis)
    rows_per_turn = prod(dim.extent for dim in batch if dim.strides[work.summed[0]])
    if is_shared_by_all_rows(work):
        geometry = PartialSums(work, geometry.rows, 0).geometry(arranged(work))
    for each in _tunings(work, tuning):
        tiler = Tiler(work, geometry, each, aligned, rows_per_turn=rows_per_turn)
        if geometry.length <= longest_resident_row(tiler):
            break
    return tiler


def _tunings(work: Pass, tuning: Tuning) -> Iterator[Tuning]:
    """For ever longer rows."""
    for values in tuning.summing_values[-1:] if is_shared_by_all_rows(work) else tuning.summing_values:
        size = min(tuning.max_group_size, _LARGEST_GROUP, _MOST_GROUP_VALUES // power_of_two_below(values))
        registers = values * len(work.inputs)
        own = replace(tuning, values_per_item=registers, column_values=min(tuning.column_values, registers))
        yield (own := replace(own, max_group_size=size, clusters=None, staged_up_to=0, staged_slabs_up_to=0))
    if tuning.clusters:
        yield replace(own, clusters=replace(tuning.clusters, from_length=0, values_per_item=values, group_size=size))


def _groups_at_once(tiling: Tiling, tuning: Tuning) -> int:
    """A work-group runs from the first turn to the last, so one that has to wait for room doubles the time."""
    load = tuning.summing_load * (tuning.clusters.least_usable if tuning.clusters and tiling.cluster_size > 2 else 1)
    if tuning.summing_load < 1 and tiling.group_size == tuning.group_size:
        load *= 1.5 if 5 * tiling.tile_size <= 3 * tuning.summing_values[-1] else 1  # the registers hold a third group
    return int(tuning.busy_items * load) // tiling.group_size


def _in_registers(tiler: Tiler) -> Tiling:
    """Where operands are misaligned or clusters have no room, the tile grows until it holds the row."""
    if not (tiling := best_tiling(tiler)).loops:
        return replace(tiling, trimmed=False)
    return resident_rows(tiler)
