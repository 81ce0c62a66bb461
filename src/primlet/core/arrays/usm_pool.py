"""Allocating USM. Large blocks are used again, since the driver would map, pin and unmap each of them.

The pool keeps one dpctl object for each block, and hands out a second: the lease. dpctl counts an allocation's owners,
and dpnp's unfinished tasks are among them, so a block whose only owner is the pool is free. primlet's own launches hold
the pool's object and are not counted. They need not be: a block serves one queue, whose later work follows them.
"""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import dpctl
from dpctl.memory import MemoryUSMDevice, MemoryUSMHost, MemoryUSMShared, USMAllocationError

from primlet.core.arguments import size_from_environment
from primlet.core.arrays.sycl_abi import owner_count
from primlet.core.errors import EngineError

POOLED_FROM_BYTES = 1 << 20
"""SYCL's own allocator keeps smaller blocks."""
MOST_BLOCKS = 64
_MOST_BYTES = 2 << 30
_SHARE_OF_MEMORY = 16
_ALIGNMENT = 64

_MEMORY_TYPES = {"device": MemoryUSMDevice, "shared": MemoryUSMShared, "host": MemoryUSMHost}
_LEASE_TYPES = {name: type(base.__name__, (base,), {}) for name, base in _MEMORY_TYPES.items()}
"""Unlike their bases, these take an attribute."""

on_shortage: list[Callable[[], None]] = []
"""Each lets go of memory. They are called before a failed allocation is tried again."""


class Pool:
    """One device's latest blocks, leased or free. To forget a leased one only means that it is freed when dropped."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._blocks: list[tuple[Hashable, Any]] = []  # the most recently leased comes last
        self._lock = threading.RLock()

    @property
    def byte_count(self) -> int:
        return sum(block.nbytes for _, block in self._blocks)

    def lease(self, queue: dpctl.SyclQueue, byte_count: int, usm_type: str) -> Any:
        key = byte_count, usm_type, queue
        with self._lock:
            for place, (other_key, block) in enumerate(self._blocks):
                if other_key == key and owner_count(block) == 1:
                    del self._blocks[place]
                    break
            else:
                while len(self._blocks) >= MOST_BLOCKS or self.byte_count + byte_count > self.most_bytes:
                    del self._blocks[0]
                block = new_block(queue, byte_count, usm_type)
            lease = _LEASE_TYPES[usm_type](block)
            lease.pooled_block = block
            self._blocks.append((key, block))
        return lease

    def clear(self) -> None:
        with self._lock:
            self._blocks.clear()


@functools.cache
def pool_of(device: dpctl.SyclDevice) -> Pool:
    usual = min(_MOST_BYTES, device.global_mem_size // _SHARE_OF_MEMORY)
    return Pool(size_from_environment("PRIMLET_SYCL_POOL_MB", usual))


def allocate(queue: dpctl.SyclQueue, byte_count: int, usm_type: str = "device") -> Any:
    """At least so many bytes, which earlier launches in the order of `queue` may still be using."""
    if byte_count >= POOLED_FROM_BYTES:
        step = 1 << (byte_count.bit_length() - 4)  # eight sizes to each doubling, so that similar shapes share blocks
        pool, rounded = pool_of(queue.sycl_device), -(-byte_count // step) * step
        if rounded <= pool.most_bytes:
            return pool.lease(queue, rounded, usm_type)
    return new_block(queue, byte_count, usm_type)


def new_block(queue: dpctl.SyclQueue, byte_count: int, usm_type: str = "device", may_retry: bool = True) -> Any:
    """Memory that nothing else is using."""
    try:
        return _MEMORY_TYPES[usm_type](byte_count or 1, queue=queue, alignment=_ALIGNMENT)
    except USMAllocationError:
        device = queue.sycl_device
    if not may_retry:
        raise EngineError(
            f"{device.name} could not allocate {byte_count} bytes; free some, or pass out=. Its max_mem_alloc_size is "
            f"{device.max_mem_alloc_size}; UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS=1 lifts that on a GPU"
        )
    pool_of(device).clear()
    for release in on_shortage:
        release()
    return new_block(queue, byte_count, usm_type, may_retry=False)
