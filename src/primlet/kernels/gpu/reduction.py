"""Combining peaks and totals: over an item's steps, over a sub-group's lanes, and over a team's sub-groups.

Every item reaches every shuffle and barrier, and all members of a team end with the same bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import DeviceMath, GpuOps, Slots, Value
from primlet.kernels.gpu.softmax import Softmax


class TeamReduction(NamedTuple):
    lanes_peak: Callable[[Value], Value]
    lanes_total: Callable[[Value], Value]
    rescale: Callable[[Value, Value, Value], Value]
    """(total, its peak, another peak): the total against the other peak."""
    open_board: Callable[[], Slots]
    merge_parts: Callable[[Slots, int, Slots, Slots], None]
    """(board, item, peaks, totals): replaces each row's pair, which its lanes agree on, by the whole team's."""


def team_reduction(ops: GpuOps, softmax: Softmax) -> TeamReduction:
    tiling, real, has_peak = softmax.walk.tiling, softmax.real, softmax.is_forward
    rows, teams, lanes, parts = tiling.rows_per_item, tiling.teams, tiling.lanes, tiling.parts
    parts_per_lane, zero, lowest = -(-parts // lanes), softmax.number(0), softmax.lowest

    def over_lanes(combine: Callable[[DeviceMath, Value, Value], Value]) -> Callable[[Value], Value]:
        def butterfly(math: DeviceMath, value: Value) -> Value:
            for level in range(lanes.bit_length() - 1):
                value = combine(math, value, math.shuffle_xor(value, tiling.member_stride << level))
            return value

        return ops.traced(butterfly, real)

    def rescaled(math: DeviceMath, total: Value, peak: Value, new_peak: Value) -> Value:
        return total * softmax.exp(math, peak - new_peak) if has_peak else total

    def larger(math: DeviceMath, left: Value, right: Value) -> Value:
        return math.maximum(left, right) if has_peak else left

    lanes_peak, lanes_total = over_lanes(larger), over_lanes(lambda math, left, right: left + right)
    maximum, rescale = ops.traced(larger, real), ops.traced(rescaled, real)
    team_of = ops.traced(lambda math, item: tiling.team_of(item), DataType.S32)
    lane_of = ops.traced(lambda math, item: tiling.member_of(item) % lanes, DataType.S32)
    part_of = ops.traced(lambda math, item: tiling.member_of(item) // lanes, DataType.S32)
    place_of = ops.traced(lambda math, team, row, part: 2 * ((row * parts + part % parts) * teams + team), DataType.S64)
    barrier = ops.traced(lambda math: math.barrier())

    @ops.function
    def merge_parts(board: Slots, item: int, peaks: Slots, totals: Slots) -> None:
        team, lane = team_of(item), lane_of(item)
        if lane == 0:
            for row in range(ops.unrolled(rows)):
                place = place_of(team, row, part_of(item))
                board[place], board[place + 1] = peaks[row], totals[row]
        barrier()

        for row in range(ops.unrolled(rows)):
            peak = lowest
            for index in range(ops.unrolled(parts_per_lane)):
                peak = maximum(board[place_of(team, row, index * lanes + lane)], peak)
            peaks[row] = lanes_peak(peak)
            total = zero
            for index in range(ops.unrolled(parts_per_lane)):
                place = place_of(team, row, index * lanes + lane)
                term = rescale(board[place + 1], board[place], peaks[row])
                total += term if index * lanes + lane < parts else zero
            totals[row] = lanes_total(total)

    if parts == 1:
        nothing_to_merge = ops.traced(lambda math, board, item, peaks, totals: None)
        return TeamReduction(lanes_peak, lanes_total, rescale, ops.private_array(1), nothing_to_merge)
    return TeamReduction(lanes_peak, lanes_total, rescale, ops.local_array(2 * rows * parts * teams), merge_parts)


class RunningSum(NamedTuple):
    """Steps on an item's (peaks, totals, carries), whose error does not grow with the number of terms."""

    start: Callable[[Slots, Slots, Slots], None]
    raise_peak: Callable[[Slots, Slots, Slots, int, Value], None]
    add: Callable[[Slots, Slots, int, Value], None]


def running_sum(ops: GpuOps, softmax: Softmax, team: TeamReduction) -> RunningSum:
    rows, rescale, has_peak = softmax.walk.tiling.rows_per_item, team.rescale, softmax.is_forward
    zero, one, lowest = softmax.number(0), softmax.number(1), softmax.lowest

    @ops.function
    def start(peaks: Slots, totals: Slots, carries: Slots) -> None:
        for row in range(ops.unrolled(rows)):
            peaks[row], totals[row], carries[row] = lowest, zero, zero

    @ops.function
    def raise_peak(peaks: Slots, totals: Slots, carries: Slots, row: int, candidate: Value) -> None:
        # The peak may lag by 1. Each rescaling then shrinks the past e-fold, so its errors cannot pile up.
        if has_peak and candidate - peaks[row] > one:
            factor = rescale(one, peaks[row], candidate)
            peaks[row], totals[row], carries[row] = candidate, totals[row] * factor, carries[row] * factor

    @ops.function
    def add(totals: Slots, carries: Slots, row: int, term: Value) -> None:
        """Kahan's compensated sum."""
        corrected = term - carries[row]
        total = totals[row] + corrected
        carry = (total - totals[row]) - corrected
        totals[row], carries[row] = total, carry if carry - carry == zero else zero  # keep an infinite total

    return RunningSum(start, raise_peak, add)
