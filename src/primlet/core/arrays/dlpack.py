"""DLPack capsules where NumPy's own support does not reach: device memory, bf16 and f8."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arrays import kind
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError

HOST, CUDA, PINNED_HOST, CUDA_MANAGED, ONE_API = 1, 2, 3, 13, 14

NO_STREAM = -1
"""A consumer's way to say that it orders the work itself."""

_READ_ONLY, _IS_COPIED = 1, 2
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
    tensor, versioned = _tensor(capsule), _versioned(capsule)
    writable = versioned is not None and not versioned.flags & _READ_ONLY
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
        return numpy_view(view, capsule)


def numpy_view(view: View, owner: Any) -> np.ndarray[Any, np.dtype[Any]]:
    return _bits(view, owner).view(view.dtype.numpy)


def hands_over_copy(exporter: Any) -> bool:
    """Whether the exporter says so itself. One from before DLPack 1.0 cannot."""
    try:
        capsule = exporter.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:
        return False
    except (BufferError, ValueError):
        return True
    versioned = _versioned(capsule)
    return versioned is not None and bool(versioned.flags & _IS_COPIED)


def device_of(place: Any) -> tuple[int, int]:
    """For an `ArrayInfo.place`."""
    if isinstance(place, str):
        return (HOST, 0) if place == kind.HOST else (CUDA, int(place.removeprefix("cuda:")))
    import dpctl

    devices = dpctl.get_devices()
    if place.sycl_device not in devices or place.sycl_context != place.sycl_device.sycl_platform.default_context:
        raise BufferError("DLPack can name only a whole SYCL device in its default context; copy the tensor there")
    return ONE_API, devices.index(place.sycl_device)


def needs_copy(view: View, dl_device: Any, copy: bool | None) -> bool:
    """For the arguments of `__dlpack__`. An array goes to its own device or to the host."""
    is_moved = dl_device is not None and tuple(dl_device) != view.device
    if is_moved and dl_device[0] != HOST:
        raise BufferError(f"dl_device is {dl_device} but must be the array's own, {view.device}, or the host")
    if not is_moved and min(view.strides, default=0) >= 0:  # a negative stride makes torch end the process
        return bool(copy)
    if copy is False:
        raise BufferError("an array changes device, or sheds a negative stride, only as a copy; leave copy=False out")
    return True


def export(view: View, owner: Any, max_version: Any = None, *, is_copy: bool = False) -> Any:
    """A capsule that keeps `owner` alive. NumPy makes it, so its deleter is safe on any thread, and we relabel it."""
    strides = (c_int64 * len(view.strides))(*view.strides)  # NumPy may leave them out, and dpnp then crashes
    capsule = _bits(view, (owner, strides)).__dlpack__(**{} if max_version is None else {"max_version": max_version})
    tensor = _tensor(capsule)
    tensor.strides = strides
    (tensor.device_type, tensor.device_id), tensor.code = view.device, _CODES[view.dtype]
    if is_copy and (versioned := _versioned(capsule)) is not None:
        versioned.flags |= _IS_COPIED
    return capsule


class HostExporter:
    """A NumPy array of any of our types. Its own `__dlpack__` knows no bf16 or f8."""

    def __init__(self, array: np.ndarray[Any, np.dtype[Any]]) -> None:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        self._array = array
        self._view = View(array.ctypes.data, array.shape, strides, DataType.of(array.dtype), (HOST, 0), True)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._view.device

    def __dlpack__(self, *, max_version: Any = None, **unused_options: Any) -> Any:
        return export(self._view, self._array, max_version)


def _versioned(capsule: Any) -> _VersionedTensor | None:
    name = _capsule_name(capsule)
    return _VersionedTensor.from_address(capsule_pointer(capsule, name)) if name == b"dltensor_versioned" else None


def _tensor(capsule: Any) -> Any:
    versioned = _versioned(capsule)
    return _Tensor.from_address(capsule_pointer(capsule, b"dltensor")) if versioned is None else versioned.tensor


def _bits(view: View, owner: Any) -> np.ndarray[Any, np.dtype[Any]]:
    """Unsigned integers at the view's addresses, which keep `owner` alive."""
    interface = {
        "version": 3,
        "typestr": view.dtype.unsigned.numpy.str,
        "data": (view.address, not view.writable),
        "shape": view.shape,
        "strides": tuple(stride * view.dtype.size for stride in view.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
