"""The kernels. Each is load, reduce, store; they differ in how much of a row fits in registers at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, GpuOps, Slots, Value
from primlet.core.plan import SCRATCH, Parameter
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, Sweep, concluded, terms_of
from primlet.kernels.gpu.board import Board
from primlet.kernels.gpu.exponential import quick_exp
from primlet.kernels.gpu.reduction import Reduction
from primlet.kernels.gpu.walk import MOST_PLAIN_TERMS, Summation, Walk
from primlet.kernels.gpu.work_item import Turn, WorkItem

Kernel: TypeAlias = Callable[[Call, int, int], None]
Phase: TypeAlias = Callable[[Call, int, int, Slots], None]
"""A part of a kernel that loops. It also takes the running records of the item's rows."""

SPLIT_PARAMETERS = (Parameter(SCRATCH), Parameter("pieces", DataType.U32), Parameter("steps_per_piece", DataType.S64))
_LOADS_AT_ONCE = 4


@dataclass(frozen=True)
class RowKernel:
    """The constants of a kernel over rows."""

    walk: Walk
    hardware_exp: bool
    is_split: bool = False
    """Whether a work-group has only a piece of its rows."""
    lookahead: int = 0
    """If not 0, it prefetches the rows of so many work-groups later, or if it sums, of so many turns."""

    @property
    def formula(self) -> RowFormula:
        return self.walk.program.formula

    def reduction(self, math: DeviceMath, call: Call, sweep: Sweep) -> Reduction:
        return Reduction(math, self.walk, sweep, Row(call, self.quick_exp))

    def concluded(self, math: DeviceMath, call: Call, record: Numbers) -> Row:
        start = self.formula.pivot.size
        return concluded(math, self.formula, Row(call, self.quick_exp, record[:start]), record[start:])

    def record(self, running: Slots, row: int) -> Numbers:
        return tuple(running[2 * row * self.formula.record_size + index] for index in range(self.formula.record_size))

    def rows_of(self, math: DeviceMath, call: Call, group: Value) -> Value:
        """The group of rows that a work-group serves."""
        if not self.is_split:
            return group
        return math.convert(math.convert(group, DataType.U32) // call["pieces"], DataType.S64)

    def item(self, math: DeviceMath, call: Call, group: Value, number: Value) -> WorkItem:
        return self.walk.item(math, call, self.rows_of(math, call, group), number)

    def first_step(self, math: DeviceMath, call: Call, group: Value) -> Value:
        if not self.is_split:
            return 0
        return (group - self.rows_of(math, call, group) * call["pieces"]) * call["steps_per_piece"]

    def end_step(self, math: DeviceMath, call: Call, group: Value) -> Value:
        count = (call["length"] + (self.walk.tiling.step_length - 1)) // self.walk.tiling.step_length
        if not self.is_split:
            return count
        return math.minimum(self.first_step(math, call, group) + call["steps_per_piece"], count)

    def quick_exp(self, math: Any, x: Value) -> Value:
        return quick_exp(math, x, by_hardware=self.hardware_exp)


def resident(ops: GpuOps, constants: RowKernel) -> Kernel:
    """Whole rows stay in registers: one read and one write."""
    walk = constants.walk

    def trace(math: Any, board: Slots, call: Call, group: Value, item: Value) -> None:
        _open(math, Board(walk, board))
        walk.prefetch(own_item := walk.item(math, call, group, item))
        later = walk.item(math, call, group + constants.lookahead, item) if constants.lookahead else None
        _whole_rows(constants, own_item, Board(walk, board), later)

    run, new_board = ops.traced(trace), _board(ops, constants)

    def kernel(call: Call, group: int, item: int) -> None:
        run(new_board(), call, group, item)

    return kernel


def summing(ops: GpuOps, constants: RowKernel) -> Kernel:
    """The same in turns, for rows that share an output. Its sums stay in registers for a *round* of turns."""
    walk, has_rounds = constants.walk, constants.walk.summation is Summation.IN_ROUNDS

    def turns(math: DeviceMath, call: Call) -> Value:
        return math.convert((call["rows"] - 1) // call["rows_per_turn"], DataType.S64) + 1

    def round_end(math: DeviceMath, call: Call, first: Value) -> Value:
        return math.minimum(first + MOST_PLAIN_TERMS, turns(math, call)) if has_rounds else turns(math, call)

    def clear(math: DeviceMath, sums: Slots) -> None:
        for index in range(walk.sum_slots):
            sums[index] = math.convert(0.0, math.real)

    def turn(math: DeviceMath, board: Slots, sums: Slots, call: Call, group: Value, item: Value, number: Value) -> None:
        rows = math.convert(call["rows_per_turn"], DataType.S64)
        own, later = (Turn(each * rows, sums) for each in (number, number + constants.lookahead))
        later_item = walk.item(math, call, group, item, later) if constants.lookahead else None
        _whole_rows(constants, walk.item(math, call, group, item, own), Board(walk, board, number), later_item)

    def store(math: DeviceMath, sums: Slots, call: Call, group: Value, item: Value, first: Value) -> None:
        walk.store_sums(walk.item(math, call, group, item, Turn(0, sums)), sums, first > 0 if has_rounds else None)

    starts = ops.traced(
        lambda math, call: turns(math, call) if has_rounds else math.convert(1, DataType.S64), DataType.S64
    )
    open_board, end = (
        ops.traced(lambda math, board: _open(math, Board(walk, board))),
        ops.traced(round_end, DataType.S64),
    )
    clear_sums, take_turn, store_sums = ops.traced(clear), ops.traced(turn), ops.traced(store)
    new_board, new_sums = _board(ops, constants), ops.private_array(walk.sum_slots)

    def kernel(call: Call, group: int, item: int) -> None:
        board, sums = new_board(), new_sums()
        open_board(board)
        for first in ops.range(0, starts(call), MOST_PLAIN_TERMS):
            clear_sums(sums)
            for number in ops.range(first, end(call, first), 1):
                take_turn(board, sums, call, group, item, number)
            store_sums(sums, call, group, item, first)

    return kernel


def streaming(ops: GpuOps, constants: RowKernel) -> Kernel:
    """Rows of any length, a team each: one loop for the statistics, and one for the results."""
    scans = [_scan(ops, constants, sweep) for sweep in constants.formula.sweeps]
    return _in_turn(ops, constants, [*scans, *_emit(ops, constants)])


def split_scan(ops: GpuOps, constants: RowKernel, number: int = 0) -> Kernel:
    """A few long rows, first launch: each work-group leaves the statistics of one piece in scratch memory."""
    tiling, (*earlier, sweep) = constants.walk.tiling, constants.formula.sweeps[: number + 1]

    def save(math: DeviceMath, call: Call, group: Value, item: Value, running: Slots) -> None:
        reduction = constants.reduction(math, call, sweep)
        with math.when(tiling.member_of(item) == 0):
            for row in range(tiling.rows_per_item):
                for saved, own in zip(_in_scratch(reduction, group, item, row), reduction.indices(2 * row)):
                    saved.store(math.real, [running[own]])

    gathers = [_gather(ops, constants, each) for each in earlier]
    return _in_turn(ops, constants, [*gathers, _scan(ops, constants, sweep), ops.traced(save)])


def split_rescan(ops: GpuOps, constants: RowKernel) -> Kernel:
    """The same for a formula's second sweep, if it has one."""
    return split_scan(ops, constants, 1)


def split_emit(ops: GpuOps, constants: RowKernel) -> Kernel:
    """The last launch. It is a launch of its own because a work-group must never wait for another."""
    constants = replace(constants, is_split=not constants.formula.reduces)
    gathers = [_gather(ops, constants, sweep) for sweep in constants.formula.sweeps]
    return _in_turn(ops, constants, [*gathers, *_emit(ops, constants)])


def _whole_rows(constants: RowKernel, item: WorkItem, board: Board, later: WorkItem | None = None) -> None:
    """Traces the work on rows that fit in one tile."""
    walk, formula, math, call = constants.walk, constants.formula, item.math, item.call
    tile, records = walk.load(item, 0), [Numbers()] * walk.tiling.rows_per_item
    if later:
        walk.prefetch_tile(later)
    for sweep in formula.sweeps:
        reduction = constants.reduction(math, call, sweep)
        own, kept = zip(*map(reduction.of_sub_group, tile, records))
        whole = reduction.over_parts(board, item.number, own)
        records = [record + pivot + totals for record, (pivot, totals) in zip(records, whole)]
    rows = [constants.concluded(math, call, record) for record in records]
    walk.store_rows(item, rows)
    if formula.scales_terms and walk.tiling.parts > 1:  # the terms were measured from the sub-group's own pivot
        factors = [reduction.rebased(part._replace(totals=row.factors), row.pivot) for row, part in zip(rows, own)]
        rows = [row._replace(factors=each) for row, each in zip(rows, factors)]
    if not formula.reduces:
        kept = kept if formula.scales_terms else tuple([each.inputs for each in elements] for elements in tile)
        walk.store(item, 0, rows, kept)


def _scan(ops: GpuOps, constants: RowKernel, sweep: Sweep) -> Phase:
    """Finds a sweep's statistics in the work-group's steps."""

    def add_tile(math: DeviceMath, call: Call, group: Value, item: Value, running: Slots, step: Value) -> None:
        reduction = constants.reduction(math, call, sweep)
        tile = constants.walk.load(constants.item(math, call, group, item), step)
        for row, elements in enumerate(tile):
            pivot = reduction.move_pivot(running, row, reduction.of_elements(sweep.pivot, (), elements)[0])
            pivot = pivot or constants.record(running, row)[: sweep.start]
            reduction.add(running, row, reduction.of_elements(sweep.statistic, pivot, elements)[0])

    return _reducing_loop(ops, constants, sweep, add_tile, constants.first_step, constants.end_step, 1)


def _gather(ops: GpuOps, constants: RowKernel, sweep: Sweep) -> Phase:
    """Finds those of whole rows, from the pieces' in scratch memory."""
    tiling, turns = constants.walk.tiling, -(-_LOADS_AT_ONCE // (sweep.pivot.size + sweep.statistic.size))

    def add_pieces(math: DeviceMath, call: Call, group: Value, item: Value, running: Slots, first: Value) -> None:
        reduction, start = constants.reduction(math, call, sweep), constants.rows_of(math, call, group) * call["pieces"]
        pieces = [first + tiling.member_of(item) + turn * tiling.team_size for turn in range(turns)]
        rows = range(tiling.rows_per_item)
        places = [(row, start + piece, piece < call["pieces"]) for piece in pieces for row in rows]
        requests = [
            [saved.request(math.real, 1, present) for saved in _in_scratch(reduction, piece, item, row)]
            for row, piece, present in places
        ]
        math.issue_loads(sum(map(len, requests)))
        loaded = [reduction.partial(number for (number,) in requests.pop(0)) for _ in places]
        for (row, _, present), partial in zip(places, loaded):
            counted = reduction.counted_if(present, partial)
            reduction.add(running, row, reduction.rebased(counted, reduction.move_pivot(running, row, counted.pivot)))

    bounds = lambda math, call, group: 0, lambda math, call, group: call["pieces"]
    return _reducing_loop(ops, constants, sweep, add_pieces, *bounds, turns * tiling.team_size)


def _reducing_loop(
    ops: GpuOps, constants: RowKernel, sweep: Sweep, turn: Any, first: Any, end: Any, step: int
) -> Phase:
    """Starts a sweep's running statistics, traces `turn` for each index, and merges them over the team."""

    def merge_team(math: DeviceMath, call: Call, item: Value, running: Slots, board: Slots) -> None:
        reduction, rows = constants.reduction(math, call, sweep), range(constants.walk.tiling.rows_per_item)
        own = [reduction.over_lanes([reduction.read(running, 2 * row)]) for row in rows]
        for row, whole in enumerate(reduction.over_parts(Board(constants.walk, board), item, own)):
            reduction.write(running, 2 * row, whole)

    start = ops.traced(lambda math, call, running: constants.reduction(math, call, sweep).start(running))
    first_index, end_index = ops.traced(first, DataType.S64), ops.traced(end, DataType.S64)
    add, merge, new_board = ops.traced(turn), ops.traced(merge_team), _board(ops, constants)

    @ops.function
    def loop(call: Call, group: int, item: int, running: Slots) -> None:
        start(call, running)
        for index in ops.range(first_index(call, group), end_index(call, group), step):
            add(call, group, item, running, index)
        merge(call, item, running, new_board())

    return loop


def _emit(ops: GpuOps, constants: RowKernel) -> list[Phase]:
    """Writes the rows' own results, and those of the work-group's steps."""
    formula = constants.formula
    # With the hint this loop does not evict what it is about to read. Sectors that sub-groups share must stay, though.
    walk = replace(constants.walk, is_uncached=not constants.walk.tiling.in_step)

    def concluded_rows(math: DeviceMath, call: Call, running: Slots) -> list[Row]:
        records = (constants.record(running, row) for row in range(walk.tiling.rows_per_item))
        return [constants.concluded(math, call, record) for record in records]

    def emit_rows(math: DeviceMath, call: Call, group: Value, item: Value, running: Slots) -> None:
        constants.walk.store_rows(constants.item(math, call, group, item), concluded_rows(math, call, running))

    def emit_tile(math: DeviceMath, call: Call, group: Value, item: Value, running: Slots, step: Value) -> None:
        own_item, rows = constants.item(math, call, group, item), concluded_rows(math, call, running)
        kept = [[each.inputs for each in elements] for elements in walk.load(own_item, step)]
        if formula.scales_terms:
            kept = [[terms_of(math, formula.statistic, row, *each) for each in own] for row, own in zip(rows, kept)]
        walk.store(own_item, step, rows, kept)

    first_step, end_step = ops.traced(constants.first_step, DataType.S64), ops.traced(constants.end_step, DataType.S64)
    emit = ops.traced(emit_tile)

    @ops.function
    def loop(call: Call, group: int, item: int, running: Slots) -> None:
        # Backwards, to meet what the scan left in the cache.
        for step in ops.range(end_step(call, group) - 1, first_step(call, group) - 1, -1):
            emit(call, group, item, running, step)

    return [ops.traced(emit_rows), *[loop] * (not formula.reduces)]


def _in_turn(ops: GpuOps, constants: RowKernel, phases: list[Phase]) -> Kernel:
    def joined(first: Phase, second: Phase) -> Phase:
        @ops.function
        def both(call: Call, group: int, item: int, running: Slots) -> None:
            first(call, group, item, running)
            second(call, group, item, running)

        return both

    run = functools.reduce(joined, phases)
    new_records = ops.private_array(2 * constants.walk.tiling.rows_per_item * constants.formula.record_size)

    def kernel(call: Call, group: int, item: int) -> None:
        run(call, group, item, new_records())

    return kernel


def _board(ops: GpuOps, constants: RowKernel) -> Callable[[], Slots]:
    return ops.local_array(Board(constants.walk).size) if constants.walk.tiling.parts > 1 else ops.private_array(1)


def _open(math: Any, board: Board) -> None:
    if board.counters:
        math.open_board(board.slots, board.counters)


def _in_scratch(reduction: Reduction, group: Value, item: Value, row: int) -> list[Value]:
    """Where a split launch's work-group keeps a sweep's numbers for one of its rows."""
    tiling, scratch = reduction.walk.tiling, reduction.bare.call[SCRATCH]
    place = (group * tiling.rows_per_item + row) * tiling.teams + tiling.team_of(item)
    return [scratch.advanced(index, reduction.math.real) for index in reduction.indices(place)]
