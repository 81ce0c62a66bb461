"""The instruction sets that kernels are compiled for, and which one this machine gets."""

import warnings
from typing import NamedTuple

from primlet.engines import _launcher
from primlet.verbose.settings import environment_variable


class Isa(NamedTuple):
    name: str
    """oneDNN's."""
    architecture: str
    cpu: str
    """LLVM's name for the least processor that has it."""
    features: tuple[str, ...]
    vector_bytes: int


_SSE41 = ("sse4.1", "sse4.2", "ssse3", "popcnt")
_AVX2 = (*_SSE41, "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

LEVELS = (
    Isa("sse41", "x86_64", "x86-64-v2", _SSE41, 16),
    Isa("avx2", "x86_64", "x86-64-v3", _AVX2, 32),
    Isa("avx512_core", "x86_64", "x86-64-v4", _AVX512, 64),
    Isa("avx512_core_bf16", "x86_64", "x86-64-v4", (*_AVX512, "avx512bf16"), 64),
    Isa("asimd", "aarch64", "generic", ("neon",), 16),
)
"""Each architecture's, weakest first."""

_CAPS = {
    **{isa.name: isa.name for isa in LEVELS},
    "avx": "sse41",
    **dict.fromkeys(("avx2_vnni", "avx2_vnni_2"), "avx2"),
    "avx512_core_vnni": "avx512_core",
    "advanced_simd": "asimd",
}
_ABOVE_ALL = ("all", "default", "avx10", "avx512_core_fp16", "avx512_core_amx", "sve")
"""How oneDNN's names start for the levels that add nothing to ours."""


def host_levels() -> list[Isa]:
    """The levels that this machine runs, weakest first."""
    present = set(_launcher.cpu_features())
    return [isa for isa in LEVELS if present.issuperset(isa.features)]


def best_level() -> Isa | None:
    """The strongest that `PRIMLET_MAX_CPU_ISA` allows, or None on a machine that has none."""
    variable, text = environment_variable("MAX_CPU_ISA")
    levels, cap = host_levels(), text.strip().lower()
    if cap and cap not in _CAPS and not cap.startswith(_ABOVE_ALL):
        warnings.warn(f"{variable}: ignoring unknown {text!r}; use one of {', '.join(_CAPS).upper()}", stacklevel=1)
    return next((isa for isa in levels if isa.name == _CAPS.get(cap)), levels[-1] if levels else None)
