"""CuPy arrays. This module loads once such an array is seen."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import cupy

from primlet.core.arrays.kind import ArrayInfo, ArrayKind, strided_desc
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc


class CupyKind(ArrayKind):
    def signature(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.data.device_id

    def address(self, array: Any) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def describe(self, array: Any) -> ArrayInfo:
        if any(stride % array.itemsize for stride in array.strides):
            raise InvalidArgumentError(f"the byte strides {array.strides} are no whole elements; copy the array first")
        desc = strided_desc(array.shape, (stride // array.itemsize for stride in array.strides), array.dtype)
        return ArrayInfo(self, desc, f"cuda:{array.data.device_id}")

    def allocator(self, like: Any, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
        index, dtype = like.data.device_id, desc.dtype.numpy
        strides = tuple(stride * dtype.itemsize for stride in desc.strides[: len(shape)])

        def allocate() -> Any:
            with cupy.cuda.Device(index), _as_cupy_stream(stream, index):
                return cupy.ndarray(shape, dtype, cupy.cuda.alloc(desc.size), strides)

        return allocate

    def current_stream(self, array: Any) -> Callable[[], int]:
        return _current_stream(array.data.device_id)


@functools.cache
def _current_stream(index: int) -> Callable[[], int]:
    return lambda: cupy.cuda.get_current_stream(index).ptr


def _as_cupy_stream(stream: int | None, index: int) -> Any:
    if stream is None:
        return cupy.cuda.get_current_stream(index)
    if not hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 brought it, and warns of the older way
        return cupy.cuda.ExternalStream(stream, index)
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
