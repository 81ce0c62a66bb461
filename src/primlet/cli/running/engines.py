"""Engines under benchdnn's names as well as ours."""

from __future__ import annotations

import re

import primlet as pl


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
