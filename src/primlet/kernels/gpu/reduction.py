"""Combining peaks and totals: over an item's steps, over a sub-group's lanes, and over a team's sub-groups.

Every item reaches every shuffle and barrier, and all members of a team end with the same bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import ClusterMath, DeviceMath, GpuOps, Slots, Value
from primlet.kernels.gpu.softmax import Softmax
from primlet.kernels.gpu.tiling import Tiling


class TeamReduction(NamedTuple):
    lanes_peak: Callable[[Value], Value]
    lanes_total: Callable[[Value], Value]
    rescale: Callable[[Value, Value, Value], Value]
    """(total, its peak, another peak): the total against the other peak."""
    open_board: Callable[[], Slots]
    merge_parts: Callable[[Slots, int, Slots, Slots], None]
    """(board, item, peaks, totals): replaces each row's pair, which its lanes agree on, by the whole team's."""


def team_reduction(ops: GpuOps, softmax: Softmax) -> TeamReduction:
    tiling, real, has_peak = softmax.walk.tiling, softmax.real, softmax.program.has_peak
    rows, teams, lanes, parts = tiling.rows_per_item, tiling.teams, tiling.lanes, tiling.parts
    parts_per_lane, zero, lowest = -(-parts // lanes), softmax.number(0), softmax.lowest

    def over_lanes(combine: Callable[[DeviceMath, Value, Value], Value]) -> Callable[[Value], Value]:
        def butterfly(math: DeviceMath, value: Value) -> Value:
            for level in range(lanes.bit_length() - 1):
                value = combine(math, value, math.shuffle_xor(value, tiling.member_stride << level))
            return value

        return ops.traced(butterfly, real)

    def rescaled(math: DeviceMath, total: Value, peak: Value, new_peak: Value) -> Value:
        return total * softmax.weight(math, peak, new_peak) if has_peak else total

    def larger(math: DeviceMath, left: Value, right: Value) -> Value:
        return math.maximum(left, right) if has_peak else left

    lanes_peak = over_lanes(larger) if has_peak else ops.traced(lambda math, peak: peak, real)
    lanes_total = over_lanes(lambda math, left, right: left + right)
    maximum, rescale = ops.traced(larger, real), ops.traced(rescaled, real)
    team_of = ops.traced(lambda math, item: tiling.team_of(item), DataType.S32)
    lane_of = ops.traced(lambda math, item: tiling.member_of(item) % lanes, DataType.S32)

    def place(math: DeviceMath, team: Value, row: Value, part: Value) -> Value:
        return 2 * ((row * parts + part % parts) * teams + team)

    place_of, where = ops.traced(place, DataType.S64), softmax.where(ops)
    open_board, publish = _cluster_board(ops, tiling) if tiling.cluster_size > 1 else _group_board(ops, tiling, place)

    @ops.function
    def merge_parts(board: Slots, item: int, peaks: Slots, totals: Slots) -> None:
        publish(board, item, peaks, totals)
        team, lane = team_of(item), lane_of(item)
        for row in range(ops.unrolled(rows)):
            peak = lowest
            for index in range(ops.unrolled(parts_per_lane)):
                peak = maximum(board[place_of(team, row, index * lanes + lane)], peak)
            peaks[row] = lanes_peak(peak)
            total = zero
            for index in range(ops.unrolled(parts_per_lane)):
                pair = place_of(team, row, index * lanes + lane)
                term = rescale(board[pair + 1], board[pair], peaks[row])
                total += where(index * lanes + lane < parts, term, zero)
            totals[row] = lanes_total(total)

    if parts == 1:
        nothing_to_merge = ops.traced(lambda math, board, item, peaks, totals: None)
        return TeamReduction(lanes_peak, lanes_total, rescale, ops.private_array(1), nothing_to_merge)
    return TeamReduction(lanes_peak, lanes_total, rescale, open_board, merge_parts)


Board: TypeAlias = tuple[Callable[[], Slots], Callable[[Slots, int, Slots, Slots], None]]
"""The steps that make a board in local memory, and that put every part's peaks and totals on it for all to read."""


def _group_board(ops: GpuOps, tiling: Tiling, place: Callable[..., Value]) -> Board:
    def publish(math: DeviceMath, board: Slots, item: Value, peaks: Slots, totals: Slots) -> None:
        member = tiling.member_of(item)
        with math.when(member % tiling.lanes == 0):
            for row in range(tiling.rows_per_item):
                pair = place(math, tiling.team_of(item), row, member // tiling.lanes)
                board[pair], board[pair + 1] = peaks[row], totals[row]
        math.barrier()

    return ops.local_array(2 * tiling.rows_per_group * tiling.parts), ops.traced(publish)


def _cluster_board(ops: GpuOps, tiling: Tiling) -> Board:
    """The cluster is one team with one row."""
    new_board = ops.local_array(2 * tiling.parts + 2)
    prepare = ops.traced(lambda math, board: math.open_board(board, tiling.parts))

    @ops.function
    def open_board() -> Slots:
        board = new_board()
        prepare(board)
        return board

    def publish(math: ClusterMath, board: Slots, item: Value, peaks: Slots, totals: Slots) -> None:
        math.exchange(board, tiling.parts, item // tiling.lanes, peaks[0], totals[0])

    return open_board, ops.traced(publish)


class RunningSum(NamedTuple):
    """Steps on an item's (peaks, totals, carries), whose error does not grow with the number of terms."""

    start: Callable[[Slots, Slots, Slots], None]
    raise_peak: Callable[[Slots, Slots, Slots, int, Value], None]
    add: Callable[[Slots, Slots, int, Value], None]


def running_sum(ops: GpuOps, softmax: Softmax) -> RunningSum:
    rows, has_peak = softmax.walk.tiling.rows_per_item, softmax.program.has_peak
    zero, where = softmax.number(0), softmax.where(ops)
    first_peak = softmax.lowest if has_peak else zero

    @ops.function
    def start(peaks: Slots, totals: Slots, carries: Slots) -> None:
        for row in range(ops.unrolled(rows)):
            peaks[row], totals[row], carries[row] = first_peak, zero, zero

    def raise_peak(math: DeviceMath, peaks: Slots, totals: Slots, carries: Slots, row: Value, candidate: Value) -> None:
        if has_peak:
            # The peak may lag by 1. Each rescaling then shrinks the past e-fold, so its errors cannot pile up.
            with math.when(candidate - peaks[row] > 1.0):
                factor = softmax.weight(math, peaks[row], candidate)
                peaks[row], totals[row], carries[row] = candidate, totals[row] * factor, carries[row] * factor

    @ops.function
    def add(totals: Slots, carries: Slots, row: int, term: Value) -> None:
        """Kahan's compensated sum."""
        corrected = term - carries[row]
        total = totals[row] + corrected
        carry = (total - totals[row]) - corrected
        totals[row], carries[row] = total, where(carry - carry == zero, carry, zero)  # keep an infinite total

    return RunningSum(start, ops.traced(raise_peak), add)
