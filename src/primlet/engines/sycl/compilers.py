"""The compilers that make SPIR-V, and which of them is in use. Importing this module imports none."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import NamedTuple

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.plan import KernelSpec


class Target(NamedTuple):
    """What of a device shapes the code for it."""

    is_gpu: bool
    has_bf16_rounding: bool
    has_cache_controls: bool


class _Compiler(NamedTuple):
    needs: str
    packages: tuple[str, ...]
    """The distributions that shape its output."""


_COMPILERS = {
    "dpex": _Compiler("numba_dpex", ("numba-dpex", "numba", "llvmlite", "dpcpp-llvm-spirv")),
    "spirv": _Compiler("llvmlite", ("llvmlite",)),
}
"""By the name of their folder, which starts their implementations' names. The first installed is the default."""


def chosen_compiler() -> str:
    installed = [name for name, compiler in _COMPILERS.items() if importlib.util.find_spec(compiler.needs)]
    name = os.environ.get("PRIMLET_SYCL_COMPILER") or installed[0]
    if name not in _COMPILERS:
        raise EngineError(f"PRIMLET_SYCL_COMPILER is {name!r} but must be {' or '.join(_COMPILERS)}")
    if name not in installed:
        raise EngineError(
            f"PRIMLET_SYCL_COMPILER is {name}, but numba-dpex is not installed, and has no wheel after Python 3.11; "
            "unset the variable to use the spirv compiler"
        )
    return name


def spirv_of(spec: KernelSpec, device: DeviceInfo) -> bytes:
    """By the device's compiler, or from the disk cache."""
    from primlet.engines import disk_cache  # not at the top, which `import primlet` runs

    target = Target(device.kind == "gpu", device.has_bf16_rounding, device.has_cache_controls)

    def compile_now() -> bytes:
        module = importlib.import_module(f"primlet.engines.sycl.{device.compiler}.compiler")
        return bytes(module.compile_spirv(spec, target))

    return disk_cache.fetch(spec, f"{device.compiler} for {target}", _COMPILERS[device.compiler].packages, compile_now)
