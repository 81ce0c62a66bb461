"""Arrays in SYCL's unified shared memory that need no dpnp: other libraries', and the bytes behind a `Memory`."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import dpctl
import dpctl.memory
import numpy as np

from primlet.core.arrays import dlpack, usm_pool
from primlet.core.arrays.kind import ArrayInfo, ArrayKind, strided_desc
from primlet.core.arrays.xpu import usm_memory_at
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.memory_desc import MemoryDesc

_DPCTL_MEMORY = dpctl.memory.MemoryUSMDevice, dpctl.memory.MemoryUSMShared, dpctl.memory.MemoryUSMHost


@dataclass(eq=False, slots=True)
class UsmArray:
    memory: Any
    """The dpctl object that spans the elements and keeps them alive."""
    address: int
    shape: tuple[int, ...]
    desc: MemoryDesc
    writable: bool = True

    @staticmethod
    def of_bytes(memory: Any, byte_count: int) -> UsmArray:
        return UsmArray(memory, memory._pointer, (byte_count,), MemoryDesc((byte_count,), DataType.U8))


class UsmArrayKind(ArrayKind):
    """A result is a dpnp array where dpnp is installed."""

    can_allocate = importlib.util.find_spec("dpnp") is not None

    def signature(self, array: UsmArray) -> Hashable:
        return array.shape, array.desc, array.writable, array.memory.sycl_queue, array.memory.get_usm_type()

    def address(self, array: UsmArray) -> int:
        return array.address

    def describe(self, array: UsmArray) -> ArrayInfo:
        return ArrayInfo(self, array.desc, array.memory.sycl_queue, array.writable)

    def allocation(self, array: UsmArray) -> Any:
        return array.memory

    def allocator(self, like: UsmArray, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
        from primlet.core.arrays.dpnp_arrays import dpnp_allocator

        return dpnp_allocator(like.memory.sycl_queue, like.memory.get_usm_type(), shape, desc, wrapped=True)


def import_usm(exporter: Any) -> UsmArray:
    """Another library's array, without a copy."""
    if isinstance(exporter, _DPCTL_MEMORY):  # its interface says read-only where it means writable
        return UsmArray.of_bytes(exporter, exporter.nbytes)
    interface = getattr(exporter, "__sycl_usm_array_interface__", None)
    try:
        return _from_dlpack(exporter) if interface is None else _from_interface(interface, exporter)
    except (BufferError, LookupError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{a_type(exporter)} cannot be read as a USM array: {error!r}") from error


def _from_interface(interface: dict[str, Any], owner: Any) -> UsmArray:
    shape, (base, read_only) = tuple(interface["shape"]), interface["data"]
    desc = MemoryDesc(shape or (1,), np.dtype(interface["typestr"]), strides=interface.get("strides") or None)
    address = base + interface.get("offset", 0) * desc.dtype.size
    return UsmArray(_span(address, desc, interface["syclobj"], owner), address, shape, desc, not read_only)


def _from_dlpack(exporter: Any) -> UsmArray:
    """DLPack numbers all of SYCL's devices, and implies the default context."""
    view, capsule = dlpack.read(exporter, None)
    desc = strided_desc(view.shape, view.strides, view.dtype)
    queue = dpctl.get_device_cached_queue(dpctl.get_devices()[view.device[1]])
    return UsmArray(_span(view.address, desc, queue, capsule), view.address, view.shape, desc, view.writable)


def _span(address: int, desc: MemoryDesc, syclobj: Any, owner: Any) -> Any:
    if not desc.element_count and isinstance(syclobj, dpctl.SyclQueue):
        return usm_pool.new_block(syclobj, 0)  # its address may be null
    size = desc.dtype.size
    return usm_memory_at(address + desc.span.start * size, max(1, len(desc.span) * size), syclobj, owner)
