"""Finding NVIDIA GPUs. Nothing here creates a context, and importing this module loads no CUDA library."""

from __future__ import annotations

import importlib.util

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.once import once

OLDEST_CAPABILITY = (7, 5)
OLDEST_DRIVER = 12010
"""CUDA 12.1, which brought the PTX that we write. native/cuda_job.c declares its functions as that version has them."""
OVERLAPS_LAUNCHES_FROM = (9, 0)
"""From this compute capability on, a kernel can be set up while the one before it still runs."""

_ARGUMENT_BYTES = 4096
_PORTABLE_CLUSTER, _LARGE_CLUSTER = 8, 16
_MULTIPROCESSORS_FOR_LARGE_CLUSTERS = 120
"""A cluster runs within one processing cluster of the chip. Only the full data-centre chips have 16 units in those."""


@once()
def device_count() -> int:
    if not all(map(importlib.util.find_spec, ("cuda", "cuda.bindings"))):
        raise EngineError("the cuda engine needs cuda-bindings; in primlet's source folder, run: pip install '.[cuda]'")
    from cuda.bindings import driver as cu

    from primlet.engines.cuda.driver import checked

    try:
        checked(cu.cuInit(0))
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise EngineError(f"the cuda engine found no NVIDIA GPU with a driver ({reason})") from error
    if (version := checked(cu.cuDriverGetVersion())) < OLDEST_DRIVER:
        raise EngineError(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and the cuda engine needs 12.1 "
            "or later; install driver 530 or a newer one"
        )
    return int(checked(cu.cuDeviceGetCount()))


def capability(index: int) -> tuple[int, int]:
    return _attribute(index, "COMPUTE_CAPABILITY_MAJOR"), _attribute(index, "COMPUTE_CAPABILITY_MINOR")


def has_memory_pools(index: int) -> bool:
    """Virtual GPUs may not."""
    return bool(_attribute(index, "MEMORY_POOLS_SUPPORTED"))


def describe(index: int) -> DeviceInfo:
    if index >= device_count():
        raise EngineError(f"there is no cuda:{index}; this machine has {device_count()} NVIDIA GPU(s)")
    from cuda.bindings import driver as cu

    from primlet.engines.cuda.driver import checked

    name = checked(cu.cuDeviceGetName(256, index)).partition(b"\0")[0].decode()
    if capability(index) < OLDEST_CAPABILITY:
        raise EngineError(f"{name} has compute capability {capability(index)}, and primlet needs {OLDEST_CAPABILITY}")
    units = _attribute(index, "MULTIPROCESSOR_COUNT")
    is_large = capability(index)[0] in (9, 10) and units >= _MULTIPROCESSORS_FOR_LARGE_CLUSTERS
    cluster_size = _LARGE_CLUSTER if is_large else _PORTABLE_CLUSTER
    return DeviceInfo(
        engine="cuda",
        name=name,
        kind="gpu",
        index=index if device_count() > 1 else None,
        compute_units=units,
        sub_group_sizes=(_attribute(index, "WARP_SIZE"),),
        max_group_size=_attribute(index, "MAX_THREADS_PER_BLOCK"),
        max_argument_bytes=_ARGUMENT_BYTES,
        max_cluster_size=cluster_size if _attribute(index, "CLUSTER_LAUNCH") else 1,
        compiler="cuda",
    )


def _attribute(index: int, name: str) -> int:
    from cuda.bindings import driver as cu

    from primlet.engines.cuda.driver import checked

    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), index)))
