"""The kernels. Each is load, reduce, store; they differ in how much of a row fits in registers at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, GpuOps, Slots, Value
from primlet.core.plan import SCRATCH, Parameter
from primlet.kernels.gpu.reduction import running_sum, team_reduction
from primlet.kernels.gpu.softmax import Softmax, steps_of

Kernel: TypeAlias = Callable[[Call, int, int], None]

SPLIT_PARAMETERS = (Parameter(SCRATCH), Parameter("pieces", DataType.U32), Parameter("steps_per_piece", DataType.S64))
_PIECES_AT_ONCE = 4


def resident(ops: GpuOps, softmax: Softmax) -> Kernel:
    """Whole rows stay in registers: one read and one write."""
    walk, one = softmax.walk, softmax.number(1)
    rows, has_parts = walk.tiling.rows_per_item, walk.tiling.parts > 1
    load, store = ops.traced(walk.load), ops.traced(walk.store)
    peak_of, total_of, finish = steps_of(ops, softmax)
    lanes_peak, lanes_total, rescale, open_board, merge_parts = team_reduction(ops, softmax)
    new_tile, one_per_row = ops.private_array(walk.tile_size), ops.private_array(rows)
    prefetch = ops.traced(walk.prefetch)

    def kernel(call: Call, group: int, item: int) -> None:
        board, tile = open_board(), new_tile()
        part_peaks, peaks, totals = one_per_row(), one_per_row(), one_per_row()
        prefetch(call, group, item)
        load(tile, call, group, item, 0)

        for row in range(ops.unrolled(rows)):
            part_peaks[row] = peaks[row] = lanes_peak(peak_of(tile, row))
            totals[row] = lanes_total(total_of(tile, row, peaks[row]))
        merge_parts(board, item, peaks, totals)

        for row in range(ops.unrolled(rows)):
            factor = rescale(one, part_peaks[row], peaks[row]) if has_parts else one
            finish(tile, row, peaks[row], totals[row], factor)
        store(tile, call, group, item, 0)

    return kernel


def streaming(ops: GpuOps, softmax: Softmax) -> Kernel:
    """Rows of any length, a team each: one sweep for the peak and total, and one for the results."""
    scan, _, emit = _sweeps(ops, softmax)
    step_count = ops.traced(softmax.walk.step_count, DataType.S64)
    one_per_row = ops.private_array(softmax.walk.tiling.rows_per_item)

    def kernel(call: Call, group: int, item: int) -> None:
        peaks, totals = one_per_row(), one_per_row()
        scan(call, group, item, 0, step_count(call), peaks, totals)
        emit(call, group, item, 0, step_count(call), peaks, totals)

    return kernel


def split_scan(ops: GpuOps, softmax: Softmax) -> Kernel:
    """A few long rows, first launch: each work-group leaves the peak and total of one piece in scratch memory."""
    tiling = softmax.walk.tiling
    scan, _, _ = _sweeps(ops, softmax)
    rows_of, first_step, end_step = _piece_steps(ops, softmax)
    one_per_row = ops.private_array(tiling.rows_per_item)

    def save_pairs(math: DeviceMath, call: Call, group: Value, item: Value, peaks: Slots, totals: Slots) -> None:
        with math.when(tiling.member_of(item) == 0):
            for row in range(tiling.rows_per_item):
                _pair(softmax, call, group, item, row).store(softmax.real, [peaks[row], totals[row]])

    save = ops.traced(save_pairs)

    def kernel(call: Call, group: int, item: int) -> None:
        peaks, totals = one_per_row(), one_per_row()
        scan(call, rows_of(call, group), item, first_step(call, group), end_step(call, group), peaks, totals)
        save(call, group, item, peaks, totals)

    return kernel


def split_emit(ops: GpuOps, softmax: Softmax) -> Kernel:
    """The second launch. It is a launch of its own because a work-group must never wait for another."""
    _, gather, emit = _sweeps(ops, softmax)
    rows_of, first_step, end_step = _piece_steps(ops, softmax)
    one_per_row = ops.private_array(softmax.walk.tiling.rows_per_item)

    def kernel(call: Call, group: int, item: int) -> None:
        peaks, totals = one_per_row(), one_per_row()
        gather(call, rows_of(call, group), item, peaks, totals)
        emit(call, rows_of(call, group), item, first_step(call, group), end_step(call, group), peaks, totals)

    return kernel


def reducing(ops: GpuOps, softmax: Softmax) -> Kernel:
    """One result for each row: the first sweep of `streaming`, and no second."""
    scan, _, _ = _sweeps(ops, softmax)
    step_count, store_rows = ops.traced(softmax.walk.step_count, DataType.S64), ops.traced(softmax.walk.store_rows)
    one_per_row = ops.private_array(softmax.walk.tiling.rows_per_item)

    def kernel(call: Call, group: int, item: int) -> None:
        peaks, totals = one_per_row(), one_per_row()
        scan(call, group, item, 0, step_count(call), peaks, totals)
        store_rows(peaks, totals, call, group, item)

    return kernel


def split_reduce(ops: GpuOps, softmax: Softmax) -> Kernel:
    """The same after a `split_scan`."""
    _, gather, _ = _sweeps(ops, softmax)
    store_rows, one_per_row = ops.traced(softmax.walk.store_rows), ops.private_array(softmax.walk.tiling.rows_per_item)

    def kernel(call: Call, group: int, item: int) -> None:
        peaks, totals = one_per_row(), one_per_row()
        gather(call, group, item, peaks, totals)
        store_rows(peaks, totals, call, group, item)

    return kernel


class _Sweeps(NamedTuple):
    scan: Callable[[Call, int, int, int, int, Slots, Slots], None]
    """Finds the peaks and totals of a range of steps."""
    gather: Callable[[Call, int, int, Slots, Slots], None]
    """Finds those of whole rows, from the pieces' in scratch memory."""
    emit: Callable[[Call, int, int, int, int, Slots, Slots], None]
    """Writes the results of a range of steps."""


def _sweeps(ops: GpuOps, softmax: Softmax) -> _Sweeps:
    walk, tiling, one = softmax.walk, softmax.walk.tiling, softmax.number(1)
    rows, team_size = tiling.rows_per_item, tiling.team_size
    last_walk = replace(walk, is_uncached=True)  # or the second sweep would evict what it is about to read
    load, reload, store = ops.traced(walk.load), ops.traced(last_walk.load), ops.traced(last_walk.store)
    peak_of, total_of, finish = steps_of(ops, softmax)
    lanes_peak, lanes_total, rescale, open_board, merge_parts = team_reduction(ops, softmax)
    start, raise_peak, add = running_sum(ops, softmax)
    new_tile, one_per_row = ops.private_array(walk.tile_size), ops.private_array(rows)

    def read_pairs(math: DeviceMath, pairs: Slots, call: Call, group: Value, item: Value, first_piece: Value) -> None:
        """The item's next pieces of each row. One past the last has nothing to add."""
        loaded, first_piece = [], first_piece + tiling.member_of(item)
        for piece in (first_piece + index * team_size for index in range(_PIECES_AT_ONCE)):
            present = piece < call["pieces"]
            for row in range(rows):
                pair = _pair(softmax, call, group * call["pieces"] + piece, item, row)
                loaded.append((present, pair.request(softmax.real, 2, present)))
        math.issue_loads(len(loaded))
        for index, (present, (peak, total)) in enumerate(loaded):
            pairs[2 * index], pairs[2 * index + 1] = math.where(present, peak, softmax.lowest), total

    load_pairs, new_pairs = ops.traced(read_pairs), ops.private_array(2 * _PIECES_AT_ONCE * rows)
    piece_count = ops.traced(lambda math, call: call["pieces"], DataType.S64)

    @ops.function
    def merge_members(item: int, peaks: Slots, totals: Slots) -> None:
        for row in range(ops.unrolled(rows)):
            part_peak = lanes_peak(peaks[row])
            totals[row] = lanes_total(rescale(totals[row], peaks[row], part_peak))
            peaks[row] = part_peak
        merge_parts(open_board(), item, peaks, totals)

    @ops.function
    def scan(call: Call, group: int, item: int, first_step: int, end_step: int, peaks: Slots, totals: Slots) -> None:
        tile, carries = new_tile(), one_per_row()
        start(peaks, totals, carries)
        for step in ops.range(first_step, end_step):
            load(tile, call, group, item, step)
            for row in range(ops.unrolled(rows)):
                raise_peak(peaks, totals, carries, row, peak_of(tile, row))
                add(totals, carries, row, total_of(tile, row, peaks[row]))
        merge_members(item, peaks, totals)

    @ops.function
    def gather(call: Call, group: int, item: int, peaks: Slots, totals: Slots) -> None:
        pairs, carries = new_pairs(), one_per_row()
        start(peaks, totals, carries)
        for first_piece in ops.range(0, piece_count(call), _PIECES_AT_ONCE * team_size):
            load_pairs(pairs, call, group, item, first_piece)
            for index in range(ops.unrolled(_PIECES_AT_ONCE * rows)):
                row, peak, total = index % rows, pairs[2 * index], pairs[2 * index + 1]
                raise_peak(peaks, totals, carries, row, peak)
                add(totals, carries, row, rescale(total, peak, peaks[row]))
        merge_members(item, peaks, totals)

    @ops.function
    def emit(call: Call, group: int, item: int, first_step: int, end_step: int, peaks: Slots, totals: Slots) -> None:
        tile = new_tile()
        for step in ops.range(end_step - 1, first_step - 1, -1):  # backwards, to meet what the scan left in the cache
            reload(tile, call, group, item, step)
            for row in range(ops.unrolled(rows)):
                total_of(tile, row, peaks[row])
                finish(tile, row, peaks[row], totals[row], one)
            store(tile, call, group, item, step)

    return _Sweeps(scan, gather, emit)


def _piece_steps(ops: GpuOps, softmax: Softmax) -> list[Callable[[Call, int], int]]:
    """For a work-group of a split launch: the group of rows that it serves, its first step, and its end step."""

    def rows_of(math: DeviceMath, call: Call, group: Value) -> Value:
        return math.convert(group, DataType.U32) // call["pieces"]

    def first_step(math: DeviceMath, call: Call, group: Value) -> Value:
        return math.convert(math.convert(group, DataType.U32) % call["pieces"], DataType.S64) * call["steps_per_piece"]

    def end_step(math: DeviceMath, call: Call, group: Value) -> Value:
        return math.minimum(
            first_step(math, call, group) + call["steps_per_piece"], softmax.walk.step_count(math, call)
        )

    return [ops.traced(formula, DataType.S64) for formula in (rows_of, first_step, end_step)]


def _pair(softmax: Softmax, call: Call, group: Value, item: Value, row: Value) -> Value:
    """Where a split launch's work-group keeps the peak and total of one of its rows."""
    tiling = softmax.walk.tiling
    index = (group * tiling.rows_per_item + row) * tiling.teams + tiling.team_of(item)
    return call[SCRATCH].advanced(2 * index, softmax.real)
