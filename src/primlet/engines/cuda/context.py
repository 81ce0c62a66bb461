"""A GPU's primary context, which torch, CuPy and JAX use too, with its memory and its loaded kernels."""

from __future__ import annotations

import contextlib
import functools
import weakref

from cuda.bindings import driver as cu

from primlet.core.errors import EngineError
from primlet.core.once import once
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines import disk_cache
from primlet.engines.cuda import driver
from primlet.engines.cuda.driver import checked, current, is_capturing, is_green, load_ptx, outside_capture

_POOL_KEEPS_BYTES = 64 << 20
"""Without a reserve the pool returns its memory at every synchronisation, and the next call pays to get it back."""


class Allocation:
    """Device memory that is freed with this object. On a `stream`, neither step waits for the device."""

    def __init__(self, context: Context, byte_count: int, stream: int | None = None) -> None:
        with context.entered():
            if stream is None:
                self.address = int(checked(cu.cuMemAlloc(max(byte_count, 1))))
            else:
                self.address = context.allocate_on(stream, max(byte_count, 1))
        weakref.finalize(self, _free, context, self.address, stream).atexit = False


def _free(context: Context, address: int, stream: int | None) -> None:
    # A forked child has nothing to free.
    with contextlib.suppress(EngineError), context.entered(), outside_capture():
        if stream is None:
            checked(cu.cuMemFree(address))
        else:
            context.free_on(stream, address)


class Context:
    def __init__(self, index: int) -> None:
        self.index, self.capability = index, driver.capability(index)
        self.handle = checked(cu.cuDevicePrimaryCtxRetain(index))
        self.has_pools = bool(driver.attribute(index, "MEMORY_POOLS_SUPPORTED"))  # a virtual GPU may have none
        self.load_kernel = once()(self._load_kernel)  # never unloaded, since a captured graph may hold it

    def has_green_context_current(self) -> bool:
        """A green context shares our kernels and memory, but has a default stream of its own."""
        return is_green(0) and int(checked(cu.cuCtxGetDevice())) == self.index

    def entered(self) -> contextlib.AbstractContextManager[None]:
        """For work on a caller's stream."""
        return contextlib.nullcontext() if self.has_green_context_current() else current(self.handle)

    def allocate_on(self, stream: int, byte_count: int) -> int:
        """In stream order. Call it and `free_on` in this context."""
        if self.has_pools:
            return int(checked(cu.cuMemAllocFromPoolAsync(byte_count, self._pool, stream)))
        with outside_capture():
            return int(checked(cu.cuMemAlloc(byte_count)))

    def free_on(self, stream: int, address: int) -> None:
        """Without pools this waits for the stream, and what a graph has captured is never freed."""
        if self.has_pools:
            checked(cu.cuMemFreeAsync(address, stream))
        elif not is_capturing(stream):
            checked(cu.cuStreamSynchronize(stream))
            checked(cu.cuMemFree(address))

    @functools.cached_property
    def _pool(self) -> cu.CUmemoryPool:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type, properties.location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self.index
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with outside_capture():
            pool = checked(cu.cuMemPoolCreate(properties))
            checked(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES)))
        return pool

    def _load_kernel(self, spec: KernelSpec) -> cu.CUfunction:
        # The compile is inside too: it sets off the garbage collector, and freeing an old graph would spoil a capture.
        with current(self.handle), outside_capture():
            module = load_ptx(ptx_of(spec, self.capability))
            function = checked(cu.cuModuleGetFunction(module, ENTRY_NAME.encode()))
            if spec.cluster_size > 1:
                any_size = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
                checked(cu.cuFuncSetAttribute(function, any_size, 1))
        return function


context_of = once()(Context)


def ptx_of(spec: KernelSpec, capability: tuple[int, int]) -> bytes:
    def compile_now() -> bytes:
        from primlet.engines.cuda.compiler import compile_ptx  # not needed while the disk cache is warm

        return compile_ptx(spec, capability).encode()

    return disk_cache.fetch(spec, f"ptx {capability}", ("llvmlite",), compile_now)
