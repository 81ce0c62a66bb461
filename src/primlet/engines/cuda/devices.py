"""Finding NVIDIA GPUs. Nothing here creates a context, and importing this module loads no CUDA library."""

import importlib.util

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.once import once

OLDEST_CAPABILITY = (7, 5)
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
    from primlet.engines.cuda import driver

    return driver.initialise()


def describe(index: int) -> DeviceInfo:
    if index >= device_count():
        raise EngineError(f"there is no cuda:{index}; this machine has {device_count()} NVIDIA GPU(s)")
    from primlet.engines.cuda import driver

    name, capability = driver.device_name(index), driver.capability(index)
    if capability < OLDEST_CAPABILITY:
        raise EngineError(f"{name} has compute capability {capability}, and primlet needs {OLDEST_CAPABILITY}")
    units = driver.attribute(index, "MULTIPROCESSOR_COUNT")
    is_large = capability[0] in (9, 10) and units >= _MULTIPROCESSORS_FOR_LARGE_CLUSTERS
    cluster_size = _LARGE_CLUSTER if is_large else _PORTABLE_CLUSTER
    return DeviceInfo(
        engine="cuda",
        name=name,
        kind="gpu",
        index=index if device_count() > 1 else None,
        compute_units=units,
        sub_group_sizes=(driver.attribute(index, "WARP_SIZE"),),
        max_group_size=driver.attribute(index, "MAX_THREADS_PER_BLOCK"),
        max_argument_bytes=_ARGUMENT_BYTES,
        max_cluster_size=cluster_size if driver.attribute(index, "CLUSTER_LAUNCH") else 1,
        compiler="cuda",
    )
