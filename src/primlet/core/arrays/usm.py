"""dpnp arrays, which live in SYCL's unified shared memory. This module loads once such an array is seen."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import dpctl.memory
import dpnp
import dpnp.tensor
import numpy as np

from primlet.core.arrays.kind import ArrayInfo, ArrayKind, strided_desc
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc

_NOT_IN_DPNP = (DataType.BF16, DataType.F8_E5M2, DataType.F8_E4M3)


class UsmKind(ArrayKind):
    """`dpnp.tensor.usm_ndarray`, or the `dpnp.ndarray` that wraps one.

    Neither is asked for `__sycl_usm_array_interface__`, because reading that waits for the queue.
    """

    out_of_memory = (dpctl.memory.USMAllocationError,)

    def __init__(self, array_type: type) -> None:
        self._wrapped = issubclass(array_type, dpnp.ndarray)
        self._unwrap: Callable[[Any], Any] = dpnp.ndarray.get_array if self._wrapped else lambda array: array

    def signature(self, array: Any) -> Hashable:
        array = self._unwrap(array)
        return array.shape, array.strides, array.dtype, array.sycl_queue, array.usm_type, array.flags.writable

    def address(self, array: Any) -> int:
        return self._unwrap(array)._pointer  # type: ignore[no-any-return]

    def describe(self, array: Any) -> ArrayInfo:
        array = self._unwrap(array)
        desc = strided_desc(array.shape, array.strides, array.dtype)
        return ArrayInfo(self, desc, array.sycl_queue, array.flags.writable)

    def allocation(self, array: Any) -> Any:
        return self._unwrap(array).usm_data

    def allocator(self, like: Any, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
        if desc.dtype in _NOT_IN_DPNP:
            raise InvalidArgumentError(f"dpnp has no {desc.dtype} arrays; pass a primlet.Memory as out=")
        usm_type, options = like.usm_type, {"queue": like.sycl_queue}
        strides = desc.strides if shape else None

        def allocate() -> Any:
            array = dpnp.tensor.usm_ndarray(
                shape, desc.dtype.numpy, buffer=usm_type, strides=strides, buffer_ctor_kwargs=options
            )
            return dpnp.ndarray._create_from_usm_ndarray(array) if self._wrapped else array

        return allocate


def import_usm(exporter: Any) -> Any:
    """Another library's USM array as a dpnp one, without a copy."""
    interface = getattr(exporter, "__sycl_usm_array_interface__", None)
    if interface is None:
        return dpnp.from_dlpack(exporter)
    # `dpnp.asarray` would copy an array from any queue but its default, fail on negative strides and ignore read-only.
    shape, strides, (_, read_only) = interface["shape"], interface.get("strides"), interface["data"]
    desc = MemoryDesc(shape or (1,), np.dtype(interface["typestr"]), strides=strides or None)
    if not desc.element_count:
        return dpnp.asarray(exporter)
    span = dpctl.memory.as_usm_memory(exporter)
    array = dpnp.tensor.usm_ndarray(shape, interface["typestr"], strides=strides, buffer=span, offset=-desc.span.start)
    array.flags.writable = not read_only or isinstance(exporter, type(span))  # dpctl's memory always sets the flag
    return dpnp.asarray(array)
