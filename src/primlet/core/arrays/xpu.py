"""dpctl objects over the raw SYCL queues and pointers that torch for XPU hands out."""

from __future__ import annotations

import ctypes
import functools
from types import SimpleNamespace
from typing import Any

from primlet.core.errors import EngineError

SYCL_RUNTIME_YEAR = "2026"
_CAPSULE_NAME = b"SyclQueueRef"  # a capsule keeps a pointer to its name, so this must stay alive
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@functools.cache
def queue_at(address: int, runtime_version: str | None) -> Any:
    """The `sycl::queue` at `address`, which stays its owner's."""
    if not str(runtime_version).startswith(SYCL_RUNTIME_YEAR):
        raise EngineError(
            f"this torch was built for SYCL runtime {runtime_version}, and its queues could crash dpctl's "
            f"{SYCL_RUNTIME_YEAR} runtime; install torch 2.13 or later for XPU"
        )
    import dpctl

    return dpctl.SyclQueue(_new_capsule(address, _CAPSULE_NAME, None))


def usm_memory_at(address: int, byte_count: int, queue: Any) -> Any:
    import dpctl.memory

    interface = {"version": 1, "typestr": "|u1", "data": (address, True), "shape": (byte_count,), "syclobj": queue}
    return dpctl.memory.as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=interface))
