"""Tilings whose neighbouring items lie along a row."""

from dataclasses import replace

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.operands import Access
from primlet.pd.geometry import divide_up, power_of_two_above, power_of_two_below
from primlet.pd.gpu.tiler import MOST_STAGED_ROWS, Tiler, size_class
from primlet.pd.gpu.tuning import Clusters

_REF_ROW_FOR_ONE_ITEM = 64
_DRAWS_IN_A_BLOCK, _SHORTEST_RAGGED_DRAWS = 4, 32


def longest_resident_row(tiler: Tiler) -> int:
    tuning, clusters = tiler.tuning, _clusters(tiler)
    if tiler.work.program.reduces:
        return tuning.reducing_group_size * tiler.values(tuning.values_per_item)
    return (clusters.most_groups if clusters else 1) * tuning.max_group_size * tiler.values(tuning.values_per_item)


def resident_rows(tiler: Tiler) -> Tiling:
    work, tuning, length, (width, ragged) = tiler.work, tiler.tuning, tiler.geometry.length, _row_packs(tiler)
    if _is_staged(tiler) and not (ragged and tiler.has_draws):
        return _staged_rows(tiler)
    clusters = _clusters(tiler)
    clusters = clusters if clusters and length >= clusters.from_length else None
    values = _cluster_values(tiler, clusters) if clusters else tiler.values(tuning.values_per_item)
    row_packs = length // width
    # Narrow packs need more members to cover as many bytes, and are so many that spare ones cost time.
    is_narrow = (work.is_invariant or _is_as_quick_unpacked(tiler)) and width * work.tensors[
        work.inputs[0]
    ].dtype.size <= 4
    fewest_members = tuning.sub_group_size if is_narrow and not work.program.reduces else tuning.fewest_members
    fewest_members = min(fewest_members, power_of_two_above(row_packs))
    team_size = max(fewest_members, power_of_two_above(divide_up(row_packs * width, values)))
    team_size = min(team_size, tuning.max_group_size * (clusters.most_groups if clusters else 1))
    packs = divide_up(row_packs, team_size)
    if not work.summed:  # that kernel is short of registers and of time, so it has no spare packs
        packs = packs + packs % 2 if is_narrow and packs > 4 else size_class(packs)
    return Tiling(
        group_size=max(team_size, tuning.group_size),
        sub_group_size=tuning.sub_group_size,
        team_size=team_size,
        packs=packs,
        width=width,
        rows_per_item=1 if ragged else min(tuning.rows_per_item, power_of_two_below(values // (packs * width))),
        ragged=ragged,
        cluster_size=min(clusters.most_groups, team_size // clusters.group_size) if clusters else 1,
        prefetch_bytes=tuning.prefetch_bytes,
    )


def streamed_rows(tiler: Tiler) -> Tiling:
    tuning, (width, _) = tiler.tuning, _row_packs(tiler)
    packs = max(1, tiler.values(tuning.streamed_values) // width)
    team_size = tuning.reducing_group_size if tiler.work.program.reduces else tuning.streamed_group_size
    ragged = width > 1 and _may_be_ragged(tiler)
    return Tiling(team_size, tuning.sub_group_size, team_size, packs, width, ragged=ragged, loops=True)


def single_elements(tiler: Tiler) -> Tiling:
    """One element at a time, so that each can have any address."""
    tuning, is_minor = tiler.tuning, tiler.work.is_minor
    group_size = tuning.max_group_size if is_minor else tuning.group_size
    team_size = 1 if tiler.geometry.length <= _REF_ROW_FOR_ONE_ITEM and not is_minor else group_size
    return Tiling(group_size, tuning.sub_group_size, team_size, packs=1, loops=True)


def _is_staged(tiler: Tiler) -> bool:
    """Short rows that are no whole number of wide packs, and that lie end to end."""
    length, is_contiguous = tiler.geometry.length, tiler.geometry.axis[-1].strides[tiler.work.inputs[0]] == 1
    return length <= tiler.tuning.staged_up_to and length % _widest(tiler) != 0 and is_contiguous and tiler.is_dense


def _staged_rows(tiler: Tiler) -> Tiling:
    tuning, length, values = tiler.tuning, tiler.geometry.length, tiler.values(tiler.tuning.values_per_item)
    team_size = power_of_two_above(divide_up(length, values))
    packs = size_class(divide_up(length, team_size))
    # A group's rows must start on a pack's boundary, whatever their length and type.
    group_size = max(tuning.group_size, team_size * MAX_ACCESS_BYTES)
    rows_per_item = min(MOST_STAGED_ROWS, power_of_two_below(values // packs))
    return Tiling(group_size, tuning.sub_group_size, team_size, packs, rows_per_item=rows_per_item, staged=True)


def _row_packs(tiler: Tiler) -> tuple[int, bool]:
    """The width of a pack along a row, and whether rows are ragged at that width."""
    (*slices, axis), width = tiler.geometry.axis, _widest(tiler)
    shortest = tiler.tuning.ragged_from_packs * width
    if tiler.has_draws and axis.extent < shortest:  # an element that goes singly needs a whole block of draws
        width, shortest = min(width, _DRAWS_IN_A_BLOCK), _SHORTEST_RAGGED_DRAWS
    whole = tiler.dividing(width, axis.extent, (*tiler.geometry.batch, *slices))
    is_ragged = whole < width and axis.extent >= shortest and _may_be_ragged(tiler) and not _is_as_quick_unpacked(tiler)
    return width if is_ragged else whole, is_ragged


def _is_as_quick_unpacked(tiler: Tiler) -> bool:
    work, lengths = tiler.work, tiler.tuning.unpacked_lengths
    stop = lengths.stop * (4 if work.program.reduces or len(work.inputs) > 1 else 1)
    is_wide = all(work.tensors[name].dtype.size >= 4 for name in work.streams)
    return (
        is_wide and lengths.start <= tiler.geometry.axis[-1].extent < stop and not (work.program.steps or work.summed)
    )


def _widest(tiler: Tiler) -> int:
    return tiler.widest(tiler.values(tiler.tuning.values_per_item), across=False)


def _may_be_ragged(tiler: Tiler) -> bool:
    """Which item gets an element then depends on the row's address, so rows that share a sum must start alike."""
    start_alike = all(tiler.access(name, _widest(tiler), across=False) is Access.PACKED for name in tiler.work.summed)
    return len(tiler.geometry.axis) == 1 and not tiler.work.is_invariant and start_alike


def _clusters(tiler: Tiler) -> Clusters | None:
    """A cluster exchanges f32 numbers."""
    work, clusters, axis = tiler.work, tiler.tuning.clusters, tiler.geometry.axis[-1]
    if not clusters or work.real is not DataType.F32 or work.formula.reduces:
        return None
    # A weight is loaded as each pack is stored. More items, with fewer packs each, hide that wait.
    has_weight = any(work.tensors[name].dims != work.dims and axis.strides[name] for name in work.operands)
    if has_weight and work.program.epilogue and not work.summed:
        return replace(clusters, values_per_item=clusters.values_per_item // 2, group_size=2 * clusters.group_size)
    return clusters


def _cluster_values(tiler: Tiler, clusters: Clusters) -> int:
    """An item has 255 registers."""
    work = tiler.work
    held = 1 if work.summed else max(len(work.inputs), len(work.row_program.prologues))
    most = min(clusters.values_per_item, 128 // power_of_two_above(held))
    return min(most, tiler.values(clusters.values_per_item * len(work.inputs)))
