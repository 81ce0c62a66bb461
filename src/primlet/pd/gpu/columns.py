"""Tilings for a strided axis, or for operands that disagree on the contiguous one.

Memory moves in *sectors* of 32 bytes. One that is written in two parts, at different times, is also read, and written
twice. So each rule here lets a work-group own whole sectors, and write them at once. Their sizes come from an H100.
"""

from dataclasses import replace

from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.gpu.tiling import Tiling
from primlet.pd.geometry import divide_up, power_of_two_above, power_of_two_below
from primlet.pd.gpu.tiler import MOST_STAGED_ROWS, Tiler, size_class

_SECTOR_BYTES = 32
_LOCAL_BYTES, _MOST_STAGED_BYTES = 48 << 10, 40 << 10
"""Every GPU has 48 KiB of local memory for a work-group, and the records need some."""
_BUSY_GROUP = 512
"""A compute unit holds two of these, so one loads while the other stores."""
_MOST_CACHED_BYTES = 160 << 10
"""Of a slab that is read twice, if the second cache is to hold two for each compute unit."""
_MOST_LOOPED_PACKS, _MOST_LOOPED_BYTES = 16, 1 << 10
"""Of one step: the packs of an item, and the bytes of a line."""
_TEAMS_ON_SLICES = 8
_FEWEST_PACKS = 8
"""A member with fewer would have too few bytes on their way."""


def column_tiling(tiler: Tiler) -> Tiling:
    tuning, line = tiler.tuning, _line(tiler)
    if tiler.crossed:
        return _crossed(tiler)
    if tiler.has_narrow_slices:
        teams = min(_TEAMS_ON_SLICES, power_of_two_above(line))
        return _resident(tiler, 1, teams, _BUSY_GROUP) or _looping(tiler, 1, teams, _BUSY_GROUP)
    if not _has_whole_sectors(tiler) and (staged := _staged(tiler)):
        return staged
    # Very short columns need wider packs, to keep as many bytes on their way, and dropout draws for four at once.
    filling = tiler.values(tuning.column_values) // 4 // power_of_two_above(tiler.geometry.length)
    usual = tuning.long_column_width if tiler.has_draws else tuning.column_width
    width = tiler.widest(max(usual, power_of_two_below(filling)), across=True)
    if 2 * line <= tuning.sub_group_size * width:
        return _narrow(tiler, width)
    return _aligned(tiler, width) if _has_whole_sectors(tiler) else _unaligned(tiler, width)


def _narrow(tiler: Tiler, width: int) -> Tiling:
    """A sub-group spans several lines."""
    teams, size = _teams_for_line(tiler, width), _element_size(tiler)
    slab_bytes = tiler.geometry.length * _line(tiler) * size * len(tiler.work.inputs)
    # Loads of two bytes take so many instructions that a second read from the cache beats a group that waits alone.
    resident = _resident(tiler, width, teams, _BUSY_GROUP if width * size > 2 else _BUSY_GROUP // 2)
    return resident or _looping(tiler, width, teams, _BUSY_GROUP * (1 + (slab_bytes > _MOST_CACHED_BYTES)))


def _aligned(tiler: Tiler, width: int) -> Tiling:
    """Longer columns stay in registers if a group takes fewer of them, down to two sectors."""
    teams, pack_bytes = min(tiler.tuning.sub_group_size, _teams_for_line(tiler, width)), width * _element_size(tiler)
    for count in teams, teams // 2, teams // 4:
        is_wide_enough = count == teams or count * pack_bytes >= 2 * _SECTOR_BYTES
        if is_wide_enough and (tiling := _resident(tiler, width, count, _BUSY_GROUP)):
            return tiling
    if _line(tiler) * _element_size(tiler) % (4 * _SECTOR_BYTES):
        return _long_lines(tiler)
    return _looping(tiler, width, teams, tiler.tuning.max_group_size)


def _unaligned(tiler: Tiler, width: int) -> Tiling:
    """Groups share a sector wherever they meet within a line, so each takes as much of it as it can."""
    tuning, length, whole = tiler.tuning, tiler.geometry.length, _teams_for_line(tiler, width)
    if width == 1 and _line(tiler) > whole and tiler.values(tuning.values_per_item) >= 4 * length:
        # An item takes several very short columns, a work-group's width apart.
        rows = min(MOST_STAGED_ROWS, tiler.values(tuning.values_per_item) // power_of_two_above(length))
        return Tiling(2 * tuning.group_size, tuning.sub_group_size, 1, size_class(length), 1, rows, in_step=True)
    fewest = tuning.sub_group_size * (1 if tiler.work.summed else 2)  # a loop cannot sum, and would add whole passes
    for count in whole, *(power_of_two_below(whole - 1) >> level for level in range(2)):
        if count >= min(whole, fewest) and (tiling := _resident(tiler, width, count, _BUSY_GROUP)):
            return tiling
    return _long_lines(tiler)


def _long_lines(tiler: Tiler) -> Tiling:
    width = tiler.widest(tiler.tuning.long_column_width, across=True)
    most_teams = min(_MOST_LOOPED_BYTES // (width * _element_size(tiler)), _BUSY_GROUP // 2)
    return _looping(tiler, width, min(most_teams, _teams_for_line(tiler, width)), _BUSY_GROUP)


def _staged(tiler: Tiler) -> Tiling | None:
    """Whole slabs pass through local memory, if they are dense and small."""
    tuning, length, line = tiler.tuning, tiler.geometry.length, _line(tiler)
    is_small = length * line <= tuning.staged_slabs_up_to or (tuning.staged_slabs_up_to and line > _BUSY_GROUP)
    if not (is_small and tiler.is_dense and tiler.geometry.rows >= MAX_ACCESS_BYTES):
        return None
    values = tiler.values(tuning.values_per_item)
    team_size = power_of_two_above(divide_up(length, values))
    if length * line * _element_size(tiler) % 64 == 0:  # the slabs of one sub-group would start in one bank
        team_size = max(team_size, power_of_two_below(min(length // 2, 16 // line)))
    packs = size_class(divide_up(length, team_size))
    rows_per_item = min(MOST_STAGED_ROWS, power_of_two_below(values // packs))
    group_size = max(tuning.group_size, team_size * power_of_two_above(divide_up(line, rows_per_item)))
    bytes_for_element = sum(tiler.work.tensors[name].dtype.size for name in tiler.work.streams)
    if group_size * packs * rows_per_item * bytes_for_element > _MOST_STAGED_BYTES or group_size > _BUSY_GROUP:
        return None
    return Tiling(group_size, tuning.sub_group_size, team_size, packs, 1, rows_per_item, trimmed=True, staged=True)


def _crossed(tiler: Tiler) -> Tiling:
    """A group takes two sectors' worth of rows if they fit, and else one."""

    def packs(limit: int) -> tuple[int, int]:
        width = tiler.widest(limit, across=True)
        return width, min(max(1, _SECTOR_BYTES // _element_size(tiler) // width), _teams_for_line(tiler, width))

    width, teams = packs(tiler.tuning.long_column_width)
    if tiling := _resident(tiler, width, 2 * teams, _BUSY_GROUP // 2) or _resident(tiler, width, teams, _BUSY_GROUP):
        return tiling
    width, teams = packs(2 * tiler.tuning.long_column_width)
    if _has_whole_sectors(tiler) or tiler.work.output in tiler.crossed:
        teams = 2 * teams
    else:  # it shares the first and the last sector that it writes, so it takes more
        teams = min(8 * teams, _BUSY_GROUP // 8, _teams_for_line(tiler, width))
    return replace(_looping(tiler, width, teams, _BUSY_GROUP), in_step=True)


def _resident(tiler: Tiler, width: int, teams: int, largest_group: int) -> Tiling | None:
    length, values = tiler.geometry.length, _values(tiler, width)
    height = tiler.height(values)
    # Where a line is short, neighbouring members fill the group, so that a sub-group takes one stretch of memory.
    fewest = power_of_two_below(min(tiler.tuning.group_size // teams, length // _FEWEST_PACKS))
    team_size = max(fewest if teams < tiler.tuning.sub_group_size else 1, power_of_two_above(divide_up(length, values)))
    if team_size * teams > min(largest_group, tiler.tuning.max_group_size):
        return None
    packs = size_class(divide_up(length // height, team_size)) * height
    tiling = _across(tiler, width, teams, team_size, packs, height)
    return tiling if _has_room_for_boards(tiler, tiling) else None


def _looping(tiler: Tiler, width: int, teams: int, largest_group: int) -> Tiling:
    tuning, formula = tiler.tuning, tiler.work.formula
    packs = max(1, min(_MOST_LOOPED_PACKS, _values(tiler, width) // 2))
    is_light = formula.record_size == 1 and not formula.exponentiates
    largest = min(largest_group, tuning.max_group_size, tuning.max_column_group_size * (2 if is_light else 1))
    tiling = _across(tiler, width, teams, power_of_two_below(largest // teams), packs, tiler.height(packs))
    return tiling if _has_room_for_boards(tiler, tiling) else _looping(tiler, width, teams, largest // 2)


def _has_room_for_boards(tiler: Tiler, tiling: Tiling) -> bool:
    """A kernel that loops has a board for each sweep, and one that sums has a board with two sides."""
    work = tiler.work
    copies = len(work.formula.sweeps) if tiling.loops else 1 + bool(work.summed)
    records = copies * tiling.board_records
    return tiling.parts == 1 or records * work.formula.record_size * work.real.size <= _LOCAL_BYTES


def _across(tiler: Tiler, width: int, teams: int, team_size: int, packs: int, height: int) -> Tiling:
    tuning, geometry = tiler.tuning, tiler.geometry
    group_size = team_size * teams * power_of_two_below(tuning.group_size // (team_size * teams))
    tiling = Tiling(group_size, tuning.sub_group_size, team_size, packs, width, width, across=True, height=height)
    trimmed = len(geometry.batch) > 1 and 0 < tiling.rows_per_group % _line(tiler) < tiling.rows_per_group
    in_step = not (_has_whole_sectors(tiler) or tiler.crossed) or tiler.has_narrow_slices
    return replace(tiling, trimmed=trimmed, loops=tiling.step_length < geometry.length, in_step=in_step)


def _teams_for_line(tiler: Tiler, width: int) -> int:
    """A power of two, or a multiple of the sub-group."""
    packs = min(_line(tiler) // width, _BUSY_GROUP, tiler.tuning.max_group_size)
    return size_class(packs) if packs > 4 * tiler.tuning.sub_group_size else power_of_two_above(packs)


def _has_whole_sectors(tiler: Tiler) -> bool:
    return _line(tiler) * _element_size(tiler) % _SECTOR_BYTES == 0


def _line(tiler: Tiler) -> int:
    return tiler.geometry.batch[-1].extent


def _element_size(tiler: Tiler) -> int:
    return min(tiler.work.tensors[name].dtype.size for name in tiler.work.streams)


def _values(tiler: Tiler, width: int) -> int:
    """For each of an item's rows."""
    return power_of_two_below(tiler.values(tiler.tuning.column_values) // width)
