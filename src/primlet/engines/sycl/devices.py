"""Finding SYCL devices. Importing this module does not import dpctl."""

import contextlib
import ctypes
import os
import platform
import re
import sys
from collections.abc import Sequence
from typing import Any

from primlet.core.arrays.xpu import require_dpctl
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.once import once
from primlet.engines.sycl.compilers import chosen_compiler

_INTEL = "Intel"
_GPU_ARGUMENT_BYTES = 2048  # CL_DEVICE_MAX_PARAMETER_SIZE on Intel's GPUs; the CPU device allows more
_CACHE_CONTROLS_FROM_BUILD = 30049
"""Release 24.26. SPV_INTEL_cache_controls dates from late 2023, and a driver that lacks it refuses the whole kernel."""
_NO_GPU_ADVICE = (
    "An Intel GPU needs its drivers (on Ubuntu libze1, libze-intel-gpu1 and intel-opencl-icd; the 23.43 release in "
    "24.04 predates Arc B) and access to /dev/dri/renderD*, usually through the group 'render'"
)
_NO_CPU_ADVICE = (
    "The CPU device needs the package intel-opencl-rt, and primlet to be imported before anything loads OpenCL or "
    "looks for SYCL devices"
)
_OPENCL_LOADER = ("libintlc.so.5", "libimf.so", "libirng.so", "libsvml.so", "libOpenCL.so.1")
"""It comes last, after the libraries that it needs and cannot find by itself."""


def expose_cpu_device() -> None:
    """Name pip's OpenCL CPU runtime to the loader, whose own .icd file holds a path from a build machine.

    dpctl and dpnp look for devices only once, so `import primlet` does this before they can. A shell with oneAPI
    loaded has set the variable already, to a runtime of its own.
    """
    # pip puts it two folders above the packages, also with --user or in a prefix that a .pth file names.
    folders = [os.path.dirname(os.path.dirname(entry)) for entry in sys.path if entry.endswith("-packages")]
    runtime = _first_file("libintelocl.so", [*folders, os.path.join(sys.prefix, "lib")])
    if runtime is None or os.environ.setdefault("OCL_ICD_FILENAMES", runtime) != runtime:
        return
    # Another loader on the library path would win over pip's, and Debian's ignores that variable.
    if _first_file(_OPENCL_LOADER[-1], os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        with contextlib.suppress(OSError):  # then there is no CPU device, and asking for it says so
            for name in _OPENCL_LOADER:
                ctypes.CDLL(os.path.join(os.path.dirname(runtime), name))


def _first_file(name: str, folders: Sequence[str]) -> str | None:
    return next(filter(os.path.exists, (os.path.join(folder, name) for folder in folders)), None)


@once()
def _found_devices() -> list[Any]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise EngineError(f"the sycl engine needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}")
    require_dpctl()
    import dpctl

    return list(dpctl.get_devices())


def usable_devices() -> list[Any]:
    """Intel's GPUs, then its CPU device. A GPU shows under Level Zero and again under OpenCL; it is listed once."""
    gpus = _matching("level_zero", "gpu") or _matching("opencl", "gpu")
    return gpus + _matching("opencl", "cpu")


def _matching(backend: str, kind: str) -> list[Any]:
    ours = (device for device in _found_devices() if _INTEL in device.sycl_platform.vendor)
    return [device for device in ours if (device.backend.name, device.device_type.name) == (backend, kind)]


def named(kind: str | None, index: int) -> Any:
    """From the parts of an engine's name."""
    devices, kind = (_matching("opencl", "gpu"), "gpu") if kind == "opencl:gpu" else (usable_devices(), kind)
    candidates = [device for device in devices if kind in (None, device.device_type.name)]
    if index < len(candidates):
        return candidates[index]
    found = ", ".join(device.name for device in devices) or "none"
    advice = _NO_GPU_ADVICE if kind == "gpu" else _NO_CPU_ADVICE
    raise EngineError(f"there is no SYCL {kind or 'device'} number {index} (found: {found}). {advice}")


def default_queue(device: Any) -> Any:
    """The queue that dpnp uses too."""
    import dpctl

    try:
        return dpctl.get_device_cached_queue(device)
    except (dpctl.SyclQueueCreationError, dpctl.SyclContextCreationError) as error:
        advice = f". {_NO_GPU_ADVICE}. The engine 'sycl:cpu' needs neither" if device.is_gpu else ""
        raise EngineError(
            f"{device.name} is listed but does not open; DPCTL_VERBOSITY=error shows why{advice}"
        ) from error


def identify(device: Any) -> tuple[str, DeviceInfo]:
    """Its engine's name, and its properties. A GPU under OpenCL shares no memory with itself under Level Zero."""
    listed, under_opencl = usable_devices(), _matching("opencl", "gpu")
    is_twin = device in under_opencl and device not in listed
    info = describe(device, under_opencl if is_twin else listed)
    return f"sycl:opencl:{info.label}" if is_twin else f"sycl:{info.label}", info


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
        has_bf16_rounding=device.is_gpu and _converts_to_bf16(device),
        has_cache_controls=device.is_gpu and _driver_build(device) >= _CACHE_CONTROLS_FROM_BUILD,
    )


def _driver_build(device: Any) -> int:
    """Level Zero's "1.3.30049" and OpenCL's "24.26.30049.6" share their third number. It is 0 in any other form."""
    found = re.match(r"\d+\.\d+\.(\d+)", device.driver_version)
    return int(found[1]) if found else 0


def _converts_to_bf16(device: Any) -> bool:
    from primlet.core.arrays.sycl_abi import has_extension

    return has_extension(device, "cl_intel_bfloat16_conversions")
