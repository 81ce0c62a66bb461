"""dpnp arrays, which live in SYCL's unified shared memory. This module loads once such an array is seen."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import dpnp
import dpnp.tensor

from primlet.core.arrays import usm_pool
from primlet.core.arrays.kind import ArrayInfo, ArrayKind, strided_desc
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc

_NOT_IN_DPNP = (DataType.BF16, DataType.F8_E5M2, DataType.F8_E4M3)


class DpnpKind(ArrayKind):
    """`dpnp.tensor.usm_ndarray`, or the `dpnp.ndarray` that wraps one.

    Neither is asked for `__sycl_usm_array_interface__`, because reading that waits for the queue.
    """

    out_of_memory = ()  # the pool raises an EngineError itself

    def __init__(self, example: Any) -> None:
        self._wrapped = isinstance(example, dpnp.ndarray)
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
        return dpnp_allocator(like.sycl_queue, like.usm_type, shape, desc, wrapped=self._wrapped)


def dpnp_allocator(
    queue: Any, usm_type: str, shape: tuple[int, ...], desc: MemoryDesc, *, wrapped: bool
) -> Callable[[], Any]:
    if desc.dtype in _NOT_IN_DPNP:
        raise InvalidArgumentError(f"dpnp has no {desc.dtype} arrays; pass a primlet.Memory as out=")
    dtype, strides, size = desc.dtype.numpy, desc.strides if shape else None, desc.size
    new_memory = usm_pool.allocate if size >= usm_pool.POOLED_FROM_BYTES else usm_pool.new_block

    def allocate() -> Any:
        array = dpnp.tensor.usm_ndarray(shape, dtype, strides, new_memory(queue, size, usm_type))
        return dpnp.ndarray._create_from_usm_ndarray(array) if wrapped else array

    return allocate
