"""When an output goes past the caches. An ordinary store first reads its line, which is a third of the traffic."""

from __future__ import annotations

from math import prod

from primlet.core.vector_ops import STREAM_BYTES
from primlet.kernels.cpu.layout import Access, Layout, Operand, Tiling
from primlet.kernels.formulas.epilogue import AddOld
from primlet.pd.boxes import Box
from primlet.pd.geometry import Geometry
from primlet.pd.passes import Pass

LEAST_STREAMED_BYTES = 32 << 20
"""On a Zen 5 with a last cache of this size, streaming breaks even here, and is 1.3 times as fast at twice the size."""

_LEAST_STREAMED_LINE_BYTES = 4096
"""Each line of an elementwise kernel ends in ordinary stores."""


def streams_box(box: Box, output: Operand, elements_a_turn: int) -> bool:
    size = output.dtype.size
    return (
        _repays(box.work, prod(dim.extent for dim in box.dims) * size)
        and output.access is Access.PACKED
        and elements_a_turn * size >= STREAM_BYTES
        and box.dims[-1].extent * size >= _LEAST_STREAMED_LINE_BYTES
    )


def streams_rows(work: Pass, tiling: Tiling, output: Operand) -> bool:
    size, run = output.dtype.size, tiling.lanes if output.access is Access.DENSE else tiling.run
    return (
        _repays(work, prod(work.dims) * size)
        and output.access in (Access.PACKED, Access.DENSE)
        and run * size >= STREAM_BYTES
        # Beside an exponential, streaming the pieces of several rows in turn took a quarter longer than storing them.
        and (run == tiling.lanes or not work.program.exponentiates)
    )


def has_aligned_runs(geometry: Geometry, layout: Layout) -> bool:
    """Whether each run of the output starts at a multiple of `STREAM_BYTES`, also one that steps back from an end."""
    (*outer, line), (axis,), (name, dtype, access) = *geometry, layout.output
    along, other = (line, axis) if layout.tiling.across else (axis, line)
    steps = [line.extent * axis.extent] if access is Access.DENSE else [along.extent, other.strides[name]]
    return not any(step * dtype.size % STREAM_BYTES for step in (*steps, *(dim.strides[name] for dim in outer)))


def _repays(work: Pass, output_bytes: int) -> bool:
    return output_bytes >= LEAST_STREAMED_BYTES and not any(isinstance(step, AddOld) for step in work.program.epilogue)
