"""From a size class to the kernel, arguments, scratch memory and threads of a pass over rows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.plan import KernelSpec, Launch, Parameter, Plan
from primlet.kernels.cpu.layout import PREFETCH_BYTES, Layout
from primlet.kernels.cpu.loops import TAIL
from primlet.kernels.cpu.pipelined import Pipelined, pipelined
from primlet.kernels.cpu.resident import Resident, resident
from primlet.kernels.cpu.summing import SUM_PLANES
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.operands import Access, Operand
from primlet.pd.arrangement import arranged, for_any_batch
from primlet.pd.cpu.streaming import has_aligned_runs, streams_rows
from primlet.pd.cpu.tilings import TEAM_VECTORS, SizeClass, Tiler, most_threads
from primlet.pd.geometry import Dim, Geometry, dim_arguments, divide_up
from primlet.pd.passes import Pass

_BLOCK_TURNS = 32
"""Terms in each accumulator of a block. Their sum is at most 16 ulp off, a quarter of the accuracy bound."""

_MOST_BLOCKS = 256
"""Longer rows get longer blocks, so that scratch memory has a limit."""

_MOST_KEPT_BYTES = 1 << 20
"""And at most half of the second cache: beyond that, a second exponential is cheaper than keeping the first."""

_MOST_COLUMNS = 7
"""Sorting n columns takes up to n - 1 shuffles for each vector."""

_SHORTEST_PIECE, _LONG_PIECE, _MOST_PIECES_FOR_A_CORE = 4, 128, 4
"""In units. Each piece of a pass with summed outputs costs about as much as two more units."""

_FEW_ROWS = 16
"""A vector has no more lanes. So few rows are as quick with a large batch's tiling, and then get its bits."""


def jit_plan(
    work: Pass,
    builder: Callable[..., Any],
    constants: Hashable,
    dims: Sequence[Dim],
    indices: dict[str, int],
    units: int,
    *,
    most_threads: int,
    most_members: int = 1,
    scratch_bytes: int = 0,
) -> Plan:
    """The launcher fills in the operands and scalars, so they come first."""
    indices = dim_arguments(dims, {name: desc.dtype.size for name, desc in work.tensors.items()}) | indices
    integers = (Parameter(name, DataType.S64) for name in (*filter(is_counter, work.tensors), *indices))
    parameters = (*map(Parameter, work.operands), *work.number_parameters, *integers)
    launch = Launch(KernelSpec(builder, constants, work.real, parameters, flushes_denormals=work.may_flush), units)
    threads, members = max(1, most_threads), max(1, most_members)
    return work.plan((launch,), indices, scratch_bytes=scratch_bytes, most_threads=threads, most_members=members)


def plain_tiling(work: Pass, device: DeviceInfo) -> tuple[Tiler, SizeClass]:
    """For a pass over rows whose tensors have no blocks."""
    geometry = arranged(work)
    is_contiguous = len(geometry.axis) == 1 and all(geometry.axis[0].strides[name] == 1 for name in work.streams)
    if not (work.is_invariant or (geometry.rows < _FEW_ROWS and is_contiguous)):
        tiler = _with_columns(Tiler(work, geometry, device))
        return tiler, tiler.best()
    model = _with_columns(Tiler(work, for_any_batch(work, geometry), device))
    tiler = Tiler(work, geometry, device)
    tiler = _with_columns(tiler) if model.columns else tiler
    return tiler, tiler.fitted(model.best())


def _with_columns(tiler: Tiler) -> Tiler:
    """A line too short to fill a vector becomes a unit's columns, if they interleave or their rows are short."""
    (*outer, line), axis, first = *tiler.geometry, tiler.work.inputs[0]
    lanes = tiler.device.vector_bytes // tiler.work.real.size
    is_interleaved = line.strides[first] == 1 and axis[-1].strides[first] == line.extent
    are_short = axis[-1].strides[first] == 1 and axis[-1].extent < lanes and outer and outer[-1].extent >= lanes
    if not ((is_interleaved or are_short) and 1 < line.extent < min(lanes, _MOST_COLUMNS + 1) and len(axis) == 1):
        return tiler
    batch = tuple(outer) or (Dim(1, dict.fromkeys(line.strides, 0)),)
    return replace(tiler, geometry=Geometry(batch, axis), columns=line)


def row_plan(tiler: Tiler, size_class: SizeClass) -> Plan:
    work, geometry, (tiling, vectors) = tiler.work, tiler.geometry, size_class
    layout = _layout(tiler, size_class)
    *outer, line = geometry.batch
    units_per_line = divide_up(line.extent, tiling.unit_rows)
    indices = {"length": geometry.axis[-1].extent, "units_per_line": units_per_line}
    indices |= {"unpadded": tiler.blocking.unpadded} if tiler.blocking else {}

    if layout.streams:
        indices["is_aligned"] = has_aligned_runs(geometry, layout)
    constants: Resident | Pipelined
    if vectors:
        row_bytes = abs(line.strides[work.inputs[0]]) * layout.inputs[0].dtype.size
        indices["rows_ahead"] = divide_up(PREFETCH_BYTES, row_bytes or 1)
        constants, scratch_vectors = (
            Resident(work.row_program, layout, vectors, geometry.length // indices["length"]),
            0,
        )
    else:
        constants, scratch_vectors = _pipeline(tiler, layout, indices)

    row_vectors = divide_up(geometry.length, tiling.segment) * tiling.groups
    units = units_per_line * prod(dim.extent for dim in outer)
    threads, members = most_threads(units * row_vectors), min(indices.get("blocks", 1), row_vectors // TEAM_VECTORS)
    if work.summed:
        segments, piece_units = summed_segments(tiler, size_class), _units_in_a_piece(units, tiler.device)
        indices.update(units=units, piece_units=piece_units, first_sum=scratch_vectors, sum_segments=segments)
        units, members = divide_up(units, piece_units), 1
        scratch_vectors += SUM_PLANES * len(work.summed) * segments
    return jit_plan(
        work,
        resident if vectors else pipelined,
        constants,
        (*geometry.batch, *geometry.axis, *filter(None, [tiler.columns])),
        indices,
        units,
        scratch_bytes=scratch_vectors * tiling.lanes * work.real.size,
        most_threads=threads,
        most_members=members,
    )


def summed_segments(tiler: Tiler, size_class: SizeClass) -> int:
    tiling, vectors = size_class
    return vectors or max(0 if tiling.across else TAIL, divide_up(tiler.geometry.length, tiling.segment))


def _units_in_a_piece(units: int, device: DeviceInfo) -> int:
    """A piece for each core, or a few if they stay long, so that any number of threads can share them evenly."""
    pieces = device.compute_units * min(_MOST_PIECES_FOR_A_CORE, divide_up(units, device.compute_units * _LONG_PIECE))
    return max(_SHORTEST_PIECE, divide_up(units, pieces))


def _layout(tiler: Tiler, size_class: SizeClass) -> Layout:
    work, count = tiler.work, len(tiler.work.inputs)
    *read, output = (Operand(name, desc.dtype, tiler.access(name, size_class)) for name, desc in work.tensors.items())
    block = tiler.blocking.size if tiler.blocking else 0
    (batch, axis), streams = tiler.geometry, streams_rows(work, size_class.tiling, output)
    inputs, others = tuple(read[:count]), tuple(read[count:])
    return Layout(
        size_class.tiling, inputs, others, output, len(batch), len(axis), block, tiler.is_padded, streams, work.summed
    )


def _pipeline(tiler: Tiler, layout: Layout, arguments: dict[str, int]) -> tuple[Pipelined, int]:
    """The constants, and the vectors of scratch memory. It adds the kernel's own `arguments`."""
    tiling, inputs, program, formula = layout.tiling, layout.inputs, tiler.work.row_program, tiler.work.formula
    tail, turn = 0 if tiling.across else TAIL, tiling.unroll
    segments = max(0, divide_up(arguments["length"], tiling.segment) - tail)
    turns, slices = max(1, divide_up(segments, turn)), tiler.geometry.length // arguments["length"]
    block_turns = divide_up(turns, min(divide_up(turns, _BLOCK_TURNS), max(1, _MOST_BLOCKS // slices)))
    block_slices = min(slices, max(_BLOCK_TURNS // (turns + tail), divide_up(slices, _MOST_BLOCKS)))
    block_segments, cuts = block_turns * turn, divide_up(turns, block_turns)
    blocks, is_vast = cuts * divide_up(slices, block_slices), block_turns * block_slices > _BLOCK_TURNS

    # A second read is as cheap as scratch memory only if it is packed, and not a stride that maps to few cache sets.
    is_packed = not tiling.across and all(each.access in (Access.PACKED, Access.INTERLEAVED) for each in inputs)
    rereads_cheaply = is_packed and not (formula.exponentiates and any(program.prologues))
    kept = slices * (segments + tail) * tiling.groups * len(program.prologues)
    fits = kept * tiling.lanes * tiler.work.real.size <= min(tiler.device.cache_bytes // 2, _MOST_KEPT_BYTES)
    keeps = fits and not formula.reduces and (formula.scales_terms or not rereads_cheaply)
    stages = formula.pivot.size > 0 and not is_vast and not (rereads_cheaply and inputs[0].dtype is tiler.work.real)
    stages &= blocks == 1 or len(formula.sweeps) == 1
    has_gaps = any(
        tiler.geometry.batch[-1].strides[operand.name] != tiler.geometry.length * tiling.columns for operand in inputs
    )
    reads_straight = (
        not (formula.exponentiates or formula.pivot.size)
        and rereads_cheaply
        and (blocks > 1 or not has_gaps)
        and tiling.rows == 1
    )

    first_staged = 2 * blocks * tiling.groups * formula.record_size  # for the unit being scanned, and the one before
    first_kept = first_staged + stages * block_slices * (block_segments + tail) * tiling.groups * len(program.prologues)
    arguments.update(segments=segments, block_segments=block_segments, slices=slices, block_slices=block_slices)
    arguments.update(cuts=cuts, blocks=blocks, first_staged=first_staged, first_kept=first_kept)
    return Pipelined(program, layout, blocks > 1, keeps, stages, is_vast, reads_straight), first_kept + keeps * kept
