"""What dpctl does not tell of its objects, asked of the SYCL runtime that it has loaded.

The mangled names are those of libsycl.so.9, which is the only version that dpctl 0.22 can load.
"""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_bool, c_char_p, c_int, c_size_t, c_void_p, py_object
from typing import Any

import dpctl
import dpctl.memory

from primlet.core.arrays.dlpack import capsule_pointer

_libraries = ctypes.PyDLL(dpctl._sycl_queue.__file__)  # a look-up also searches the libraries that this one needs

is_recording = PYFUNCTYPE(c_int, c_void_p)(("_ZNK4sycl3_V15queue20ext_oneapi_get_stateEv", _libraries))
"""Whether the queue at an address adds commands to a graph, instead of running them."""

are_one_queue = PYFUNCTYPE(c_bool, c_void_p, c_void_p)(("DPCTLQueue_AreEq", _libraries))
"""Takes two queues' addresses."""

_has_extension = PYFUNCTYPE(c_bool, c_void_p, c_char_p, c_size_t)(
    ("_ZNK4sycl3_V16device13has_extensionENS0_6detail11string_viewE", _libraries)
)
_native_context = PYFUNCTYPE(c_void_p, c_void_p)(("_ZNK4sycl3_V17context9getNativeEv", _libraries))
_native_device = PYFUNCTYPE(c_void_p, c_void_p)(("_ZNK4sycl3_V16device9getNativeEv", _libraries))


class _ControlBlock(ctypes.Structure):
    _fields_ = (("virtual_table", c_void_p), ("use_count", c_int))


class _SharedPtr(ctypes.Structure):
    """As libstdc++ lays it out."""

    _fields_ = (("pointee", c_void_p), ("control", POINTER(_ControlBlock)))


_shared_ptr_of = PYFUNCTYPE(POINTER(_SharedPtr), py_object)(
    capsule_pointer(dpctl.memory._memory.__pyx_capi__["Memory_GetOpaquePointer"], b"void *(struct Py_MemoryObject *)")
)


def has_extension(device: Any, name: str) -> bool:
    return bool(_has_extension(device.addressof_ref(), name.encode(), len(name)))


def native_handles(context: Any, device: Any) -> tuple[c_void_p, c_void_p]:
    """Level Zero's or OpenCL's."""
    return c_void_p(_native_context(context.addressof_ref())), c_void_p(_native_device(device.addressof_ref()))


def owner_count(memory: Any) -> int:
    """How many memory objects and unfinished dpnp tasks share an allocation that dpctl made."""
    return int(_shared_ptr_of(memory).contents.control.contents.use_count)
