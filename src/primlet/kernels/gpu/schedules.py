"""The kernels. Each is load, reduce, store; they differ in how much of a row fits in registers at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, ClusterMath, DeviceMath, GpuOps, Slots, Value
from primlet.core.plan import SCRATCH, Parameter
from primlet.kernels.formulas.rows import Numbers, Row, Sweep, concluded
from primlet.kernels.gpu.reduction import Reduction, Running
from primlet.kernels.gpu.tile import RowKernel, tile_rows

Kernel: TypeAlias = Callable[[Call, int, int], None]
Loop: TypeAlias = Callable[[Call, int, int, int, int, Slots], None]
"""(call, group of rows, item, first step, end step, records): one loop of a kernel."""

SPLIT_PARAMETERS = (Parameter(SCRATCH), Parameter("pieces", DataType.U32), Parameter("steps_per_piece", DataType.S64))
_LOADS_AT_ONCE = 4


def resident(ops: GpuOps, constants: RowKernel) -> Kernel:
    """Whole rows stay in registers: one read and one write."""
    walk, formula, reduces = constants.walk, constants.formula, constants.formula.reduces

    def compute(math: DeviceMath, tile: Slots, board: Slots, call: Call, group: Value, item: Value) -> None:
        values, records = tile_rows(math, walk, tile), [Numbers()] * walk.tiling.rows_per_item
        for sweep in formula.sweeps:
            reduction = Reduction(math, call, constants, sweep)
            own = [reduction.of_tiles(*pair) for pair in zip(values, records)]
            whole = reduction.over_parts(board, item, own)
            records = [record + pivot + totals for record, (pivot, totals) in zip(records, whole)]
        rows = [_concluded(math, call, constants, record) for record in records]
        for each, row, part in () if reduces else zip(values, rows, own):
            is_stale = formula.scales_terms and part.pivot and walk.tiling.parts > 1  # its terms have the part's pivot
            factors = reduction.rebased(part._replace(totals=row.factors), row.pivot) if is_stale else row.factors
            each.finish(row._replace(factors=factors))
        walk.store_rows(math, rows, call, group, item)

    open_board, new_tile = _board(ops, constants), ops.private_array(walk.tile_size)
    prefetch, load, store = ops.traced(walk.prefetch), ops.traced(walk.load), ops.traced(walk.store)
    reduce_and_finish = ops.traced(compute)

    def kernel(call: Call, group: int, item: int) -> None:
        board, tile = open_board(), new_tile()
        prefetch(call, group, item)
        load(tile, call, group, item, 0)
        reduce_and_finish(tile, board, call, group, item)
        if not reduces:
            store(tile, call, group, item, 0)

    return kernel


def streaming(ops: GpuOps, constants: RowKernel) -> Kernel:
    """Rows of any length, a team each: one loop for the statistics, and one for the results."""
    scan = _in_turn(ops, [_scan(ops, constants, sweep) for sweep in constants.formula.sweeps])
    emit, new_records = _emit(ops, constants), _records(ops, constants)
    step_count = ops.traced(constants.walk.step_count, DataType.S64)

    def kernel(call: Call, group: int, item: int) -> None:
        records = new_records()
        scan(call, group, item, 0, step_count(call), records)
        emit(call, group, item, 0, step_count(call), records)

    return kernel


def split_scan(ops: GpuOps, constants: RowKernel) -> Kernel:
    """A few long rows, first launch: each work-group leaves the statistics of one piece in scratch memory."""
    return _piece_scan(ops, constants, 0)


def split_rescan(ops: GpuOps, constants: RowKernel) -> Kernel:
    """The same for a formula's second sweep, if it has one."""
    return _piece_scan(ops, constants, 1)


def split_emit(ops: GpuOps, constants: RowKernel) -> Kernel:
    """The last launch. It is a launch of its own because a work-group must never wait for another."""
    gathers = [_gather(ops, constants, sweep) for sweep in constants.formula.sweeps]
    run, new_records = _in_turn(ops, [*gathers, _emit(ops, constants)]), _records(ops, constants)
    rows_of, first_step, end_step = _piece_steps(ops, constants)
    reduces = constants.formula.reduces

    def kernel(call: Call, group: int, item: int) -> None:
        if reduces:  # then there is one work-group for all pieces
            run(call, group, item, 0, 0, new_records())
        else:
            run(call, rows_of(call, group), item, first_step(call, group), end_step(call, group), new_records())

    return kernel


def _piece_scan(ops: GpuOps, constants: RowKernel, number: int) -> Kernel:
    tiling, (*earlier, sweep) = constants.walk.tiling, constants.formula.sweeps[: number + 1]
    run = _in_turn(ops, [*(_gather(ops, constants, each) for each in earlier), _scan(ops, constants, sweep)])
    rows_of, first_step, end_step = _piece_steps(ops, constants)

    def save_records(math: DeviceMath, call: Call, group: Value, item: Value, records: Slots) -> None:
        reduction = Reduction(math, call, constants, sweep)
        with math.when(tiling.member_of(item) == 0):
            for row in range(tiling.rows_per_item):
                for saved, own in zip(_in_scratch(reduction, group, item, row), reduction.indices(row)):
                    saved.store(constants.real, [records[own]])

    save, new_records = ops.traced(save_records), _records(ops, constants)

    def kernel(call: Call, group: int, item: int) -> None:
        records = new_records()
        run(call, rows_of(call, group), item, first_step(call, group), end_step(call, group), records)
        save(call, group, item, records)

    return kernel


def _scan(ops: GpuOps, constants: RowKernel, sweep: Sweep) -> Loop:
    """Finds a sweep's statistics for a range of steps."""

    def add_tile(math: DeviceMath, call: Call, records: Slots, carries: Slots, tile: Slots) -> None:
        for values in tile_rows(math, constants.walk, tile):
            Running(Reduction(math, call, constants, sweep), records, carries, values.number).add_tile(values)

    start, merge_team = _loop_ends(ops, constants, sweep)
    load, add = ops.traced(constants.walk.load), ops.traced(add_tile)
    new_tile, new_records = ops.private_array(constants.walk.tile_size), _records(ops, constants)
    open_board = _board(ops, constants)

    @ops.function
    def scan(call: Call, group: int, item: int, first_step: int, end_step: int, records: Slots) -> None:
        tile, carries = new_tile(), new_records()
        start(call, records, carries)
        for step in ops.range(first_step, end_step):
            load(tile, call, group, item, step)
            add(call, records, carries, tile)
        merge_team(call, records, open_board(), item)

    return scan


def _gather(ops: GpuOps, constants: RowKernel, sweep: Sweep) -> Loop:
    """Finds those of whole rows, from the pieces' in scratch memory."""
    rows, team_size = range(constants.walk.tiling.rows_per_item), constants.walk.tiling.team_size
    turns = -(-_LOADS_AT_ONCE // (sweep.pivot.size + sweep.statistic.size))

    def add_pieces(
        math: DeviceMath, call: Call, records: Slots, carries: Slots, group: Value, item: Value, first_piece: Value
    ) -> None:
        reduction, first = Reduction(math, call, constants, sweep), first_piece + constants.walk.tiling.member_of(item)
        places = [(row, first + turn * team_size) for turn in range(turns) for row in rows]
        requests = [
            [
                saved.request(constants.real, 1, piece < call["pieces"])
                for saved in _in_scratch(reduction, group * call["pieces"] + piece, item, row)
            ]
            for row, piece in places
        ]
        math.issue_loads(sum(map(len, requests)))
        partials = [reduction.partial(number for (number,) in record) for record in requests]
        for (row, piece), partial in zip(places, partials):
            Running(reduction, records, carries, row).add_partial(reduction.counted_if(piece < call["pieces"], partial))

    (start, merge_team), add = _loop_ends(ops, constants, sweep), ops.traced(add_pieces)
    piece_count, new_records = ops.traced(lambda math, call: call["pieces"], DataType.S64), _records(ops, constants)
    open_board = _board(ops, constants)

    @ops.function
    def gather(call: Call, group: int, item: int, first_step: int, end_step: int, records: Slots) -> None:
        carries = new_records()
        start(call, records, carries)
        for first_piece in ops.range(0, piece_count(call), turns * team_size):
            add(call, records, carries, group, item, first_piece)
        merge_team(call, records, open_board(), item)

    return gather


def _loop_ends(ops: GpuOps, constants: RowKernel, sweep: Sweep) -> list[Callable[..., None]]:
    """The steps before and after a loop that keeps running statistics."""
    rows = range(constants.walk.tiling.rows_per_item)

    def start(math: DeviceMath, call: Call, records: Slots, carries: Slots) -> None:
        for row in rows:
            Running(Reduction(math, call, constants, sweep), records, carries, row).start()

    def merge_team(math: DeviceMath, call: Call, records: Slots, board: Slots, item: Value) -> None:
        reduction = Reduction(math, call, constants, sweep)
        own = [reduction.over_lanes([reduction.read(records, row)]) for row in rows]
        for row, whole in enumerate(reduction.over_parts(board, item, own)):
            reduction.write(records, row, whole)

    return [ops.traced(start), ops.traced(merge_team)]


def _emit(ops: GpuOps, constants: RowKernel) -> Loop:
    """Writes the rows' own results, and those of a range of steps."""
    formula, size = constants.formula, constants.formula.record_size
    walk = replace(constants.walk, is_uncached=True)  # or this loop would evict what it is about to read

    def rows_of(math: DeviceMath, call: Call, records: Slots) -> list[Row]:
        firsts = range(0, size * walk.tiling.rows_per_item, size)
        return [_concluded(math, call, constants, tuple(records[first + i] for i in range(size))) for first in firsts]

    def finish_tile(math: DeviceMath, call: Call, records: Slots, tile: Slots) -> None:
        for values, row in zip(tile_rows(math, walk, tile), rows_of(math, call, records)):
            if formula.scales_terms:
                values.statistic(formula.statistic, row)
            values.finish(row)

    def finish_rows(math: DeviceMath, call: Call, records: Slots, group: Value, item: Value) -> None:
        constants.walk.store_rows(math, rows_of(math, call, records), call, group, item)

    load, finish, store = ops.traced(walk.load), ops.traced(finish_tile), ops.traced(walk.store)
    store_rows, new_tile = ops.traced(finish_rows), ops.private_array(walk.tile_size)

    def emit_rows(call: Call, group: int, item: int, first_step: int, end_step: int, records: Slots) -> None:
        store_rows(call, records, group, item)

    def emit(call: Call, group: int, item: int, first_step: int, end_step: int, records: Slots) -> None:
        store_rows(call, records, group, item)
        tile = new_tile()
        for step in ops.range(end_step - 1, first_step - 1, -1):  # backwards, to meet what the scan left in the cache
            load(tile, call, group, item, step)
            finish(call, records, tile)
            store(tile, call, group, item, step)

    return ops.function(emit_rows if formula.reduces else emit)


def _in_turn(ops: GpuOps, loops: list[Loop]) -> Loop:
    if len(loops) == 1:
        return loops[0]
    first, rest = loops[0], _in_turn(ops, loops[1:])

    @ops.function
    def both(call: Call, group: int, item: int, first_step: int, end_step: int, records: Slots) -> None:
        first(call, group, item, first_step, end_step, records)
        rest(call, group, item, first_step, end_step, records)

    return both


def _concluded(math: DeviceMath, call: Call, constants: RowKernel, record: Numbers) -> Row:
    start = constants.formula.pivot.size
    return concluded(math, constants.formula, constants.row(call, record[:start]), record[start:])


def _records(ops: GpuOps, constants: RowKernel) -> Callable[[], Slots]:
    return ops.private_array(constants.walk.tiling.rows_per_item * constants.formula.record_size)


def _board(ops: GpuOps, constants: RowKernel) -> Callable[[], Slots]:
    """Local memory with a record for each part of each of the group's rows."""
    tiling = constants.walk.tiling
    size = tiling.rows_per_group * tiling.parts * constants.formula.record_size
    if tiling.cluster_size == 1:
        return ops.local_array(size) if tiling.parts > 1 else ops.private_array(1)

    def prepare_board(math: ClusterMath, board: Slots) -> None:
        math.open_board(board, size)

    new_board, prepare = ops.local_array(size + 2), ops.traced(prepare_board)

    @ops.function
    def open_board() -> Slots:
        board = new_board()
        prepare(board)
        return board

    return open_board


def _piece_steps(ops: GpuOps, constants: RowKernel) -> list[Callable[[Call, int], int]]:
    """For a work-group of a split launch: the group of rows that it serves, its first step, and its end step."""

    def rows_of(math: DeviceMath, call: Call, group: Value) -> Value:
        return math.convert(group, DataType.U32) // call["pieces"]

    def first_step(math: DeviceMath, call: Call, group: Value) -> Value:
        return math.convert(math.convert(group, DataType.U32) % call["pieces"], DataType.S64) * call["steps_per_piece"]

    def end_step(math: DeviceMath, call: Call, group: Value) -> Value:
        last = first_step(math, call, group) + call["steps_per_piece"]
        return math.minimum(last, constants.walk.step_count(math, call))

    return [ops.traced(formula, DataType.S64) for formula in (rows_of, first_step, end_step)]


def _in_scratch(reduction: Reduction, group: Value, item: Value, row: int) -> list[Value]:
    """Where a split launch's work-group keeps a sweep's numbers for one of its rows."""
    tiling, real = reduction.kernel.walk.tiling, reduction.kernel.real
    place = (group * tiling.rows_per_item + row) * tiling.teams + tiling.team_of(item)
    return [reduction.call[SCRATCH].advanced(index, real) for index in reduction.indices(place)]
