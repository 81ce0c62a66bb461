"""The implementations of each primitive on each engine: best first, the reference last."""

from __future__ import annotations

from typing import Any

from primlet.pd.cpu import softmax as cpu
from primlet.pd.gpu import softmax as gpu
from primlet.pd.implementation import Implementation

_GPU_SOFTMAX = (
    gpu.RowsForward,
    gpu.RowsBackward,
    gpu.LongForward,
    gpu.LongBackward,
    gpu.ColumnsForward,
    gpu.ColumnsBackward,
    gpu.RefForward,
    gpu.RefBackward,
)

IMPLEMENTATIONS: dict[tuple[str, str], tuple[type[Implementation[Any]], ...]] = {
    ("softmax", "cpu"): (cpu.RefForward, cpu.RefBackward),
    ("softmax", "sycl"): _GPU_SOFTMAX,
    ("softmax", "cuda"): _GPU_SOFTMAX,
}
