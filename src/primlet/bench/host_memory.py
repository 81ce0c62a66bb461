"""Whether the host has room for a problem."""

import contextlib
import os
import re
from pathlib import Path

import primlet as pl


def require_host_memory(byte_count: int) -> None:
    """Linux grants more than it has, and kills the process that then uses it."""
    available = available_host_memory()
    if byte_count > available:
        needed, room = format_bytes(byte_count), format_bytes(available)
        raise pl.EngineError(f"it needs {needed} of memory, and {room} is available")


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


def format_bytes(count: float) -> str:
    units = ("bytes", "KiB", "MiB", "GiB", "TiB")
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{count / 1024**power:.4g} {units[power]}"
