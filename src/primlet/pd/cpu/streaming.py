"""When an output goes past the caches. An ordinary store first reads its line, which is a third of the traffic."""

from math import prod

from primlet.core.vector_ops import STREAM_BYTES
from primlet.kernels.cpu.layout import Layout, Tiling
from primlet.kernels.formulas.epilogue import AddOld
from primlet.kernels.operands import Access, Operand
from primlet.pd.boxes import Box
from primlet.pd.geometry import Geometry
from primlet.pd.passes import Pass

LEAST_STREAMED_BYTES = 40 << 20
"""Of inputs and output together, which then overflow the 32 MB that a Zen 5 core can reach. The system's own figure for
its last cache is no guide: it counts other chiplets' and other tenants' parts."""

_LEAST_STREAMED_LINE_BYTES = 4096
"""Each line of an elementwise kernel ends in ordinary stores."""


def streams_box(box: Box, output: Operand, elements_a_turn: int) -> bool:
    size = output.dtype.size
    return (
        _repays(box.work)
        and output.access is Access.PACKED
        and elements_a_turn * size >= STREAM_BYTES
        and box.dims[-1].extent * size >= _LEAST_STREAMED_LINE_BYTES
    )


def streams_rows(work: Pass, tiling: Tiling, output: Operand) -> bool:
    size, run = output.dtype.size, tiling.lanes if output.access is Access.DENSE else tiling.run
    return (
        _repays(work)
        and output.access in (Access.PACKED, Access.DENSE)
        and tiling.columns == 1
        and run * size >= STREAM_BYTES
        # Beside an exponential, streaming the pieces of several rows in turn took a quarter longer than storing them.
        and (run == tiling.lanes or not work.formula.exponentiates)
    )


def has_aligned_runs(geometry: Geometry, layout: Layout) -> bool:
    """Whether each run of the output starts at a multiple of `STREAM_BYTES`, also one that steps back from an end."""
    (*outer, line), (*slices, axis), (name, dtype, access) = *geometry, layout.output
    along, other = (line, axis) if layout.tiling.across else (axis, line)
    steps = [line.extent * axis.extent] if access is Access.DENSE else [along.extent, other.strides[name]]
    return not any(
        step * dtype.size % STREAM_BYTES for step in (*steps, *(dim.strides[name] for dim in outer + slices))
    )


def _repays(work: Pass) -> bool:
    traffic = sum(prod(work.tensors[name].dims) * work.tensors[name].dtype.size for name in work.streams)
    return traffic >= LEAST_STREAMED_BYTES and not any(isinstance(step, AddOld) for step in work.program.epilogue)
