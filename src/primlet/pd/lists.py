"""Which list of implementations an engine walks. Each is imported on first use, with its kernels."""

from __future__ import annotations

from primlet.core.once import once
from primlet.pd.implementation import Implementation


@once()
def implementations(kind: str, engine: str) -> tuple[type[Implementation], ...]:
    if engine == "cpu":
        from primlet.pd.cpu.lists import IMPLEMENTATIONS
    else:
        from primlet.pd.gpu.lists import IMPLEMENTATIONS
    return IMPLEMENTATIONS[kind]
