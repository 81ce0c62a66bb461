"""Finding the kind of an array. A framework is imported only after one of its arrays is seen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from primlet.core.arrays import dlpack
from primlet.core.arrays.host import NumpyKind
from primlet.core.arrays.kind import ArrayInfo, ArrayKind
from primlet.core.arrays.xpu import require_dpctl
from primlet.core.errors import InvalidArgumentError

KINDS: dict[type, ArrayKind] = {np.ndarray: NumpyKind()}
"""The array types met so far that kernels take as they are."""

DLPACK_IMPORTERS: dict[int, Callable[[Any], Any]] = {}
"""By DLPack's device type, for the engines that have an array type of their own to import into."""


def adopt(value: Any) -> Any:
    """`value` as an array whose type is in `KINDS`: itself if possible, else a view, or a copy of a list."""
    if type(value) in KINDS:
        return value
    if _is_instance(value, "torch", "Tensor"):
        from primlet.core.arrays.torch_tensors import TorchKind

        KINDS[type(value)] = TorchKind()
    elif _is_instance(value, "dpnp", "ndarray") or _is_instance(value, "dpnp.tensor", "usm_ndarray"):
        from primlet.core.arrays.dpnp_arrays import DpnpKind

        KINDS[type(value)] = DpnpKind(type(value))
    elif _is_instance(value, "cupy", "ndarray"):
        from primlet.core.arrays.cupy_arrays import CupyKind

        KINDS[type(value)] = CupyKind()
    else:
        return adopt(_import(value))
    return value


def signatures_of(arrays: Sequence[Any]) -> list[Hashable]:
    """Raises KeyError for an array that has not been adopted."""
    signatures: list[Hashable] = []
    for array in arrays:  # on every call's path, where a comprehension's frame would show
        kind = KINDS[type(array)]
        signatures += kind, kind.signature(array)
    return signatures


def describe(value: Any) -> ArrayInfo:
    array = adopt(value)
    return KINDS[type(array)].describe(array)


def is_array(value: Any) -> bool:
    """Whether `value` has memory of its own for `adopt` to view, unlike a list or a number."""
    exports = ("__dlpack__", "__sycl_usm_array_interface__")
    return type(value) in KINDS or any(hasattr(value, name) for name in exports)


def exporter_to(like: Any) -> Callable[[Any], Any] | None:
    """What turns a result into the type of `like`, if `adopt` replaced that with a view of another type."""
    if type(like) in KINDS or not hasattr(like, "__array_namespace__") or isinstance(like, np.ndarray | np.generic):
        return None
    return like.__array_namespace__().from_dlpack  # type: ignore[no-any-return]


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _import(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgumentError("a masked array's mask would be ignored; pass array.filled(-numpy.inf)")
    device_type = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    if device_type == dlpack.ONE_API or hasattr(value, "__sycl_usm_array_interface__"):
        require_dpctl()
        from primlet.core.arrays.usm import import_usm

        return import_usm(value)
    if device_type in DLPACK_IMPORTERS:
        return DLPACK_IMPORTERS[device_type](value)
    if device_type is None and hasattr(value, "__cuda_array_interface__"):
        raise InvalidArgumentError(f"a {type(value).__name__} does not export DLPack; wrap it with cupy.asarray first")
    if device_type not in (None, dlpack.HOST, dlpack.PINNED_HOST):
        raise InvalidArgumentError(f"the array is on DLPack device type {device_type}, which no engine serves")
    try:
        array = np.asarray(value) if device_type is None or hasattr(value, "__array__") else dlpack.host_array(value)
    except (ValueError, BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"a {type(value).__name__} cannot be read as an array: {error}") from error
    if array.dtype == object:
        what = "None" if value is None else f"this {type(value).__name__}"
        raise InvalidArgumentError(f"unsupported datatype: {what} is not an array of numbers; pass the values")
    return array
