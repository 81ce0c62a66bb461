"""NumPy arrays, and NumPy views of raw host memory."""

import ctypes
import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from primlet.core.arrays.kind import HOST, ArrayInfo, ArrayKind, SignatureReader, strided_desc
from primlet.core.memory_desc import MemoryDesc

HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_WRITEABLE, _WARNS_ON_WRITE = 1 << 10, 1 << 31
"""Among NumPy's array flags."""


class NumpyKind(ArrayKind):
    def signature(self, array: HostArray) -> Hashable:
        return array.shape, array.strides, array.dtype, _is_writable(array)

    def address(self, array: HostArray) -> int:
        return array.ctypes.data

    def signature_reader(self, array: HostArray) -> SignatureReader:
        return SignatureReader(None, operator.attrgetter("dtype"))

    def describe(self, array: HostArray) -> ArrayInfo:
        size = array.itemsize or 1
        desc = strided_desc(array.shape, [stride // size for stride in array.strides], array.dtype)
        steps = zip(array.shape, array.strides)
        addressable = array.dtype.isnative and not any(stride % size for extent, stride in steps if extent != 1)
        return ArrayInfo(self, desc if addressable else desc.packed(), HOST, _is_writable(array), addressable)

    def allocator(
        self, like: HostArray, shape: tuple[int, ...], desc: MemoryDesc, stream: Any
    ) -> Callable[[], HostArray]:
        order = desc.order
        if order == tuple(range(desc.rank)):
            return functools.partial(np.empty, shape, desc.dtype.numpy)
        stored_shape, logical_order = [desc.dims[dim] for dim in order], np.argsort(order)
        return lambda: np.empty(stored_shape, desc.dtype.numpy).transpose(logical_order)


def _is_writable(array: HostArray) -> bool:
    """As the buffer protocol tells C. For a view from `broadcast_arrays`, `flags.writeable` would warn and say yes."""
    return array.flags.num & (_WRITEABLE | _WARNS_ON_WRITE) == _WRITEABLE


def bytes_at(address: int, count: int) -> HostArray:
    """The bytes at a host address. Their owner must outlive the view."""
    return np.asarray((ctypes.c_uint8 * count).from_address(address), np.uint8)


def span_bytes(address: int, desc: MemoryDesc) -> HostArray:
    """The bytes that a tensor reaches, given the address of its first element."""
    return bytes_at(address + desc.span.start * desc.dtype.size, len(desc.span) * desc.dtype.size)


def digit_view(span: HostArray, desc: MemoryDesc) -> HostArray:
    """A tensor within its span's bytes. It has an axis for each digit, so a plain tensor has its own shape."""
    extents, strides = zip(*(digit for digits in desc.digits for digit in digits))
    size = desc.dtype.size
    return np.ndarray(extents, desc.dtype.numpy, span, -desc.span.start * size, [stride * size for stride in strides])
