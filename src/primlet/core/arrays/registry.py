"""Every kind of array, and how to find an array's. A framework is imported only after one of its arrays is seen."""

from __future__ import annotations

import functools
import sys
from array import ArrayType
from collections.abc import Callable, Hashable, Iterable
from importlib import import_module
from typing import Any

import numpy as np

from primlet.core.arrays import dlpack
from primlet.core.arrays.host import NumpyKind
from primlet.core.arrays.kind import ArrayInfo, ArrayKind, tracing_error
from primlet.core.arrays.numbers import Number, NumberKind
from primlet.core.arrays.xpu import require_dpctl
from primlet.core.errors import InvalidArgumentError, a_type

KINDS: dict[type, ArrayKind] = {np.ndarray: NumpyKind(), Number: NumberKind()}
"""The kind of each array type met so far. These two are here from the start, and do not cover their subclasses."""

_LAZY_KINDS = {
    "torch:Tensor": "primlet.core.arrays.torch_tensors:TorchKind",
    "cupy:ndarray": "primlet.core.arrays.cupy_arrays:CupyKind",
    "dpnp:ndarray": "primlet.core.arrays.dpnp_arrays:DpnpKind",
    "dpnp.tensor:usm_ndarray": "primlet.core.arrays.dpnp_arrays:DpnpKind",
    "primlet.core.arrays.usm:UsmArray": "primlet.core.arrays.usm:UsmArrayKind",
    "primlet.engines.cuda.arrays:CudaArray": "primlet.engines.cuda.arrays:CudaArrayKind",
    "primlet.engines.memory:Memory": "primlet.engines.memory:MemoryKind",
}
"""Every other array type, with its kind. Both go by name, since neither is loaded before such an array exists."""

_IMPORT_CUDA_ARRAY = "primlet.engines.engine:import_cuda_array"
_ON_HOST = None, dlpack.HOST, dlpack.PINNED_HOST
_EXPORTS = "__dlpack__", "__sycl_usm_array_interface__", "__array__", "__array_interface__"
_BUFFERS = memoryview, ArrayType
_EXPORT_ERRORS = BufferError, RuntimeError, TypeError, ValueError


def adopt(value: Any) -> Any:
    """`value` as an array whose type is in `KINDS`: itself if possible, else a view, or a copy of a list."""
    if type(value) in KINDS:
        return value
    if kind := _lazy_kind(value.__class__):
        KINDS[type(value)] = _named(kind)(value)
        return value
    return adopt(_import(value))


@functools.lru_cache
def _lazy_kind(given: type) -> str | None:
    return next((kind for array_type, kind in _LAZY_KINDS.items() if issubclass(given, _loaded(array_type))), None)


def kind_of(array: Any) -> ArrayKind:
    """For an array that kernels take as it is, such as one that `adopt` or an allocator gave."""
    return KINDS[type(adopt(array))]


def signatures_of(arrays: Iterable[Any]) -> list[Hashable]:
    """For arrays that have been adopted."""
    return [(type(array), KINDS[type(array)].signature(array)) for array in arrays]


def describe(value: Any) -> ArrayInfo:
    array = adopt(value)
    return KINDS[type(array)].describe(array)


def is_array(value: Any) -> bool:
    """Whether `value` has memory of its own for `adopt` to view, unlike a list or a number."""
    if type(value) in KINDS or isinstance(value, _BUFFERS):
        return True
    return not isinstance(value, np.generic) and any(hasattr(value, name) for name in _EXPORTS)


def require_no_copy(name: str, value: Any) -> None:
    """For an array that will be written. Of two copies that live at once, each has its own address."""
    if type(value) in KINDS or isinstance(value, np.ndarray) or (first := adopt(value)) is value:
        return
    second, kind = adopt(value), KINDS[type(first)]
    if kind.describe(first).desc.element_count and (kind.address(first) != kind.address(second) or _admits_copy(value)):
        raise InvalidArgumentError(
            f"{name} is {a_type(value)} that hands over a copy of its values, so it would never be written; "
            "pass an array that shares its memory"
        )


def exporter_to(like: Any) -> Callable[[Any], Any] | None:
    """What turns a result into the type of `like`, if `adopt` replaced that with a view of another type."""
    if type(like) in KINDS or not hasattr(like, "__array_namespace__") or isinstance(like, np.ndarray | np.generic):
        return None

    def export(result: Any) -> Any:
        exporter = dlpack.HostExporter(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result
        array, device = like.__array_namespace__().from_dlpack(exporter), getattr(like, "device", None)
        # DLPack knows one host, and JAX divides it into several devices.
        return array if getattr(array, "device", device) == device else array.to_device(device)

    return export


def _admits_copy(value: Any) -> bool:
    """It asks in the way that `_import` took."""
    if hasattr(value, "__sycl_usm_array_interface__"):
        return False
    if not hasattr(value, "__array__") or _device_type(value) not in _ON_HOST:
        return hasattr(value, "__dlpack__") and dlpack.hands_over_copy(value)
    try:
        value.__array__(copy=False)
    except TypeError:  # it is from before NumPy 2
        return False
    except (ValueError, RuntimeError):
        return True
    return False


def _device_type(value: Any) -> int | None:
    try:
        return value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    except _EXPORT_ERRORS as error:
        raise InvalidArgumentError(
            f"{a_type(value)} does not lie whole on one device ({error}); if it is sharded, gather it first, as with "
            "jax.device_put(x, device)"
        ) from error


def _named(path: str) -> Any:
    """As `pkgutil.resolve_name`, whose import would add 1% to primlet's."""
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)


def _loaded(array_type: str) -> Any:
    """It imports nothing: a type whose module is not loaded has no instances."""
    module, _, name = array_type.partition(":")
    return getattr(sys.modules.get(module), name, ())


def _import(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgumentError(
            "a masked array's mask would be ignored; pass array.filled(value), with a value that adds nothing, "
            "such as -numpy.inf for a softmax or 0 for a sum"
        )
    if isinstance(value, _loaded("torch.fx:Proxy")):
        raise tracing_error()
    if isinstance(value, _loaded("jax.core:Tracer")):
        raise InvalidArgumentError(
            "the array is a JAX tracer, which has no memory yet; call primlet outside jax.jit, grad and vmap, "
            "or through jax.pure_callback"
        )
    if isinstance(value, _loaded("jax:Array")) and value.is_deleted():
        raise InvalidArgumentError("the JAX array was deleted or donated, so it has no memory; pass a live one")
    device_type = _device_type(value)
    if device_type == dlpack.ONE_API or hasattr(value, "__sycl_usm_array_interface__"):
        require_dpctl()
        from primlet.core.arrays.usm import import_usm

        return import_usm(value)
    if device_type in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        try:
            return _named(_IMPORT_CUDA_ARRAY)(value)
        except BufferError as error:
            raise InvalidArgumentError(f"{a_type(value)} cannot be read as an array: {error}") from error
    if device_type is None and hasattr(value, "__cuda_array_interface__"):
        raise InvalidArgumentError(f"{a_type(value)} does not export DLPack; wrap it with cupy.asarray first")
    if device_type not in _ON_HOST:
        raise InvalidArgumentError(f"the array is on DLPack device type {device_type}, which no engine serves")
    try:
        array = np.asarray(value) if device_type is None or hasattr(value, "__array__") else dlpack.host_array(value)
    except _EXPORT_ERRORS as error:
        raise InvalidArgumentError(f"{a_type(value)} cannot be read as an array: {error}") from error
    if array.dtype == object:
        if isinstance(value, int):
            raise InvalidArgumentError("unsupported datatype: the integer needs more than 64 bits; pass it as a float")
        what = "None" if value is None else f"this {type(value).__name__}"
        raise InvalidArgumentError(f"unsupported datatype: {what} is not an array of numbers; pass the values")
    return array
