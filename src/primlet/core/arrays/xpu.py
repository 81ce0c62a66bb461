"""dpctl objects over the raw SYCL queues and pointers that torch for XPU hands out. Importing this imports neither."""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from primlet.core.errors import EngineError

SYCL_RUNTIME_YEAR = "2026"
_CAPSULE_NAME = b"SyclQueueRef"  # a capsule keeps a pointer to its name, so this must stay alive
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class _Wrapped(NamedTuple):
    queue: Any
    is_still_at: Callable[[int], bool]


_by_address: dict[int, _Wrapped] = {}
_streams: dict[int, tuple[Any, Any]] = {}
"""Each queue that `queue_of` made, with its stream, by identity: a caller's equal queue can outlive the stream."""


def require_dpctl() -> None:
    try:
        importlib.import_module("dpctl")
    except ModuleNotFoundError:
        raise EngineError(
            "the sycl engine needs dpctl; in primlet's source folder, run: pip install '.[sycl]'"
        ) from None
    except ImportError as error:
        raise EngineError(
            f"dpctl is installed but does not load ({error}); it needs intel-sycl-rt {SYCL_RUNTIME_YEAR}, and no other "
            "SYCL runtime on LD_LIBRARY_PATH"
        ) from error


def is_torch_stream(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.xpu"), "Stream", ()))


def queue_of(stream: Any) -> Any:
    """A torch stream's queue. An external queue can be destroyed, and another take its address."""
    address = stream.sycl_queue
    known = _by_address.get(address)
    if known is None or not known.is_still_at(address):
        known = _by_address[address] = _wrap(address, sys.modules["torch"].version.xpu)
        _streams[id(known.queue)] = known.queue, stream
    return known.queue


def stream_of(queue: Any) -> Any:
    """The reverse, or None."""
    return _streams.get(id(queue), (None, None))[1]


def _wrap(address: int, runtime_version: str | None) -> _Wrapped:
    if not str(runtime_version).startswith(SYCL_RUNTIME_YEAR):
        raise EngineError(
            f"this torch was built for SYCL runtime {runtime_version}, and its queues could crash dpctl's "
            f"{SYCL_RUNTIME_YEAR} runtime; install torch 2.13 or later for XPU"
        )
    require_dpctl()
    import dpctl

    from primlet.core.arrays.sycl_abi import are_one_queue

    queue = dpctl.SyclQueue(_new_capsule(address, _CAPSULE_NAME, None))  # a copy, which shares the queue's state
    return _Wrapped(queue, functools.partial(are_one_queue, queue.addressof_ref()))


def usm_memory_at(address: int, byte_count: int, queue: Any, owner: Any = None) -> Any:
    """It keeps `owner` alive. In place of a queue, it takes any `syclobj` of the USM array interface."""
    import dpctl.memory

    interface = {"version": 1, "typestr": "|u1", "data": (address, True), "shape": (byte_count,), "syclobj": queue}
    return dpctl.memory.as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=interface, owner=owner))
