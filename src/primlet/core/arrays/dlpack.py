"""DLPack capsules where NumPy's own support does not reach: device memory, bf16 and f8."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError

HOST, CUDA, PINNED_HOST, CUDA_MANAGED, ONE_API = 1, 2, 3, 13, 14

_READ_ONLY = 1
_SPECIAL_CODES = {DataType.BF16: 4, DataType.BOOLEAN: 6, DataType.F8_E4M3: 10, DataType.F8_E5M2: 12}
_CODES = {dtype: _SPECIAL_CODES.get(dtype, "suf".find(dtype[0])) for dtype in DataType}
_TYPES = {(code, dtype.bits, 1): dtype for dtype, code in _CODES.items()}


class View(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DataType
    device: tuple[int, int]
    writable: bool


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (("version", c_uint32 * 2), ("manager", c_void_p * 2), ("flags", c_uint64), ("tensor", _Tensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(exporter: Any, stream: int | None) -> tuple[View, Any]:
    """The exporter's array, ready on `stream`, and the capsule that keeps it alive.

    As in NumPy, an exporter from before DLPack 1.0, which cannot say whether it may be written, is read-only.
    """
    try:
        capsule = exporter.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = exporter.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(capsule_pointer(capsule, name))
        tensor, writable = versioned.tensor, not versioned.flags & _READ_ONLY
    else:
        tensor, writable = _Tensor.from_address(capsule_pointer(capsule, name)), False
    dtype = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise InvalidArgumentError(f"unsupported datatype: DLPack code {tensor.code} with {tensor.bits} bits")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else [prod(shape[dim + 1 :]) for dim in range(len(shape))]
    address = (tensor.data or 0) + tensor.byte_offset
    return View(address, shape, tuple(strides), dtype, (tensor.device_type, tensor.device_id), writable), capsule


def host_array(exporter: Any) -> np.ndarray[Any, np.dtype[Any]]:
    """A view of an exporter's host memory."""
    try:
        return np.from_dlpack(exporter)  # much the quicker, but it knows no bf16 or f8
    except (BufferError, RuntimeError):
        view, capsule = read(exporter, None)
        return _bits(view, capsule, writable=view.writable).view(view.dtype.numpy)


def export(view: View, owner: Any) -> Any:
    """A capsule that keeps `owner` alive. NumPy makes it, so its deleter is safe on any thread, and we relabel it."""
    capsule = _bits(view, owner, writable=True).__dlpack__()
    tensor = _Tensor.from_address(capsule_pointer(capsule, b"dltensor"))
    (tensor.device_type, tensor.device_id), tensor.code = view.device, _CODES[view.dtype]
    return capsule


def _bits(view: View, owner: Any, *, writable: bool) -> np.ndarray[Any, np.dtype[Any]]:
    """Unsigned integers at the view's addresses, which keep `owner` alive."""
    interface = {
        "version": 3,
        "typestr": view.dtype.unsigned.numpy.str,
        "data": (view.address, not writable),
        "shape": view.shape,
        "strides": tuple(stride * view.dtype.size for stride in view.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
