"""Engines under benchdnn's names as well as ours, and the room that the host has for them."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import primlet as pl
from primlet.cli.terminal import format_bytes


def engine_named(name: str) -> pl.Engine:
    """The names "gpu" and "gpu:1" count Intel's GPUs first, then NVIDIA's."""
    match = re.fullmatch("gpu(?::([0-9]{1,9}))?", name)
    if not match:
        return pl.Engine("cpu" if name == "cpu:0" else name)
    found, index = gpus(), int(match[1] or 0)
    if index >= len(found):
        raise pl.EngineError(f"there is no {name} (found: {len(found)} GPUs); 'primlet info' says what is missing")
    return found[index]


def gpus() -> list[pl.Engine]:
    return [engine for engine in pl.list_engines() if engine.device.kind == "gpu"]


def require_host_memory(byte_count: int) -> None:
    """Linux grants more than it has, and kills the process that then uses it."""
    available = available_host_memory()
    if byte_count > available:
        raise pl.EngineError(
            f"it needs {format_bytes(byte_count)} of memory, and {format_bytes(available)} is available"
        )


def available_host_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable: *([0-9]+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"([0-9]+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"([0-9]+)", 1),
    ):
        with contextlib.suppress(OSError):
            limits += [int(count) * unit for count in re.findall(pattern, Path(path).read_text())]
    return min(limits)
