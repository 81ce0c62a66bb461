"""Passes with an output that rows share, such as the gradient of a bias that serves a whole batch.

A work-group takes a few of that output's rows. In each *turn* it works on one set of the rows that share them.
"""

from dataclasses import replace
from math import prod

from primlet.pd.geometry import Geometry, divide_up
from primlet.pd.gpu.rows import longest_resident_row, resident_rows
from primlet.pd.gpu.tiler import Tiler
from primlet.pd.gpu.tuning import Tuning
from primlet.pd.passes import Pass

_LARGEST_GROUP = 512
"""A larger one would leave an item too few registers for its sums."""


def summing_tiler(work: Pass, tuning: Tuning, *, aligned: bool) -> Tiler:
    """The dimensions of the turns come first."""
    batch, axis = work.geometry
    geometry = Geometry(tuple(sorted(batch, key=lambda dim: dim.strides[work.summed[0]] != 0)), axis)
    tuning = replace(tuning, max_group_size=min(tuning.max_group_size, _LARGEST_GROUP), clusters=None, staged_up_to=0)
    for values in tuning.summing_values:
        tiler = Tiler(work, geometry, replace(tuning, values_per_item=values), aligned)
        if geometry.length <= longest_resident_row(tiler):
            break
    return tiler


def rows_per_turn(tiler: Tiler) -> int:
    return prod(dim.extent for dim in tiler.geometry.batch if all(dim.strides[name] for name in tiler.work.summed))


def suits_summing(tiler: Tiler) -> bool:
    """Whether rows are contiguous and fit in registers, and one turn has enough of them to keep the device busy."""
    work, axis = tiler.work, tiler.geometry.axis
    is_contiguous = axis[-1].strides[work.inputs[0]] == 1 and not tiler.goes_across
    is_summed_along_rows = not all(dim.strides[work.summed[0]] for dim in axis)
    if not is_contiguous or is_summed_along_rows or tiler.geometry.length > longest_resident_row(tiler):
        return False
    tiling = resident_rows(tiler)
    items = divide_up(rows_per_turn(tiler), tiling.rows_per_group) * tiling.group_size
    return 2 * items >= tiler.tuning.busy_items
