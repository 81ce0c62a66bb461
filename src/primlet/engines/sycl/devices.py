"""Finding SYCL devices. Importing this module does not import dpctl."""

from __future__ import annotations

import importlib.util
import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.once import once
from primlet.engines.sycl.compilers import chosen_compiler

_INTEL = "Intel"
_GPU_ARGUMENT_BYTES = 2048  # CL_DEVICE_MAX_PARAMETER_SIZE on Intel's GPUs; the CPU device allows more
_NO_GPU_ADVICE = (
    "An Intel GPU needs its drivers (on Ubuntu libze1, libze-intel-gpu1 and intel-opencl-icd; the 23.43 release in "
    "24.04 predates Arc B) and access to /dev/dri/renderD*, usually through the group 'render'"
)


def expose_cpu_device() -> None:
    """Name pip's OpenCL CPU runtime to the loader, whose own .icd file holds a path from a build machine.

    dpctl and dpnp look for devices only once, so `import primlet` does this before they can. A shell with oneAPI
    loaded has set the variable already, to a runtime of its own.
    """
    runtime = os.path.join(sys.prefix, "lib", "libintelocl.so")
    if os.path.exists(runtime):
        os.environ.setdefault("OCL_ICD_FILENAMES", runtime)


def require_toolchain() -> None:
    if sys.version_info >= (3, 12):
        raise EngineError(
            f"the sycl engine needs Python 3.11, and this is {platform.python_version()}: "
            "numba-dpex has no wheel for later versions"
        )
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise EngineError(f"the sycl engine needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}")
    for module in ("dpctl", "dpnp", "numba_dpex"):
        if importlib.util.find_spec(module) is None:
            raise EngineError(f"the sycl engine needs {module}; in primlet's source folder, run: pip install '.[sycl]'")


@once()
def usable_devices() -> list[Any]:
    require_toolchain()
    import dpctl

    return preferred(dpctl.get_devices())


def preferred(devices: Sequence[Any]) -> list[Any]:
    """Intel's GPUs, then its CPU device. A GPU shows under Level Zero and again under OpenCL; it is listed once."""

    def matching(backend: str, kind: str) -> list[Any]:
        ours = (device for device in devices if _INTEL in device.sycl_platform.vendor)
        return [device for device in ours if (device.backend.name, device.device_type.name) == (backend, kind)]

    return (matching("level_zero", "gpu") or matching("opencl", "gpu")) + matching("opencl", "cpu")


def select(devices: Sequence[Any], kind: str | None, index: int) -> Any:
    candidates = [device for device in devices if kind in (None, device.device_type.name)]
    if index < len(candidates):
        return candidates[index]
    found = ", ".join(device.name for device in devices) or "none"
    advice = (
        _NO_GPU_ADVICE if kind == "gpu" else "The CPU device needs primlet to be imported before dpctl finds devices"
    )
    raise EngineError(f"there is no SYCL {kind or 'device'} number {index} (found: {found}). {advice}")


def describe(device: Any, devices: Sequence[Any]) -> DeviceInfo:
    alike = [each for each in devices if each.device_type == device.device_type]
    return DeviceInfo(
        engine="sycl",
        name=device.name,
        kind=device.device_type.name,
        index=alike.index(device) if len(alike) > 1 and device in alike else None,
        has_f64=device.has_aspect_fp64,
        compute_units=device.max_compute_units,
        sub_group_sizes=tuple(device.sub_group_sizes),
        max_group_size=device.max_work_group_size,
        max_argument_bytes=_GPU_ARGUMENT_BYTES,
        compiler=chosen_compiler(),
    )
