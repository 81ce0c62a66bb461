"""The implementations of each primitive on each engine: best first, the reference last."""

from __future__ import annotations

from typing import Any

from primlet.pd.cpu import softmax as cpu
from primlet.pd.gpu import softmax as gpu
from primlet.pd.implementation import Implementation

_CPU_SOFTMAX = (
    cpu.RowsForward,
    cpu.RowsBackward,
    cpu.ColumnsForward,
    cpu.ColumnsBackward,
    cpu.StridedForward,
    cpu.StridedBackward,
    cpu.BlockedForward,
    cpu.BlockedBackward,
    cpu.RefForward,
    cpu.RefBackward,
)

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
    ("softmax", "cpu"): _CPU_SOFTMAX,
    ("softmax", "sycl"): _GPU_SOFTMAX,
    ("softmax", "cuda"): _GPU_SOFTMAX,
}
