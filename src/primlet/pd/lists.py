"""The implementations of each primitive on each engine: best first, the reference last.

A list imports its kernels when it is first walked, so a process loads only the primitives and engines that it uses.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from primlet.pd.implementation import Implementation

_List: TypeAlias = tuple[type[Implementation[Any]], ...]


@cache
def _cpu_softmax() -> _List:
    from primlet.pd.cpu import softmax as cpu

    return (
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


@cache
def _gpu_softmax() -> _List:
    from primlet.pd.gpu import softmax as gpu

    return (
        gpu.RowsForward,
        gpu.RowsBackward,
        gpu.LongForward,
        gpu.LongBackward,
        gpu.ColumnsForward,
        gpu.ColumnsBackward,
        gpu.RefForward,
        gpu.RefBackward,
    )


IMPLEMENTATIONS: dict[tuple[str, str], Callable[[], _List]] = {
    ("softmax", "cpu"): _cpu_softmax,
    ("softmax", "sycl"): _gpu_softmax,
    ("softmax", "cuda"): _gpu_softmax,
}
