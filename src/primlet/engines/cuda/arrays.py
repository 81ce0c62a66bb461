"""Arrays on a GPU that belong to no framework we know: our own, and those that come through DLPack, such as JAX's."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from primlet.core.arrays import dlpack
from primlet.core.arrays.kind import ArrayInfo, ArrayKind, strided_desc
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.cuda.context import Allocation, context_of
from primlet.engines.cuda.driver import Event
from primlet.engines.cuda.streams import DEFAULT_STREAM
from primlet.engines.memory import export_copy

_DLPACK_DEFAULT_STREAM = 1


@dataclass(frozen=True, eq=False)
class CudaArray:
    """It exports DLPack, so `from_dlpack` in any framework takes it without a copy."""

    view: dlpack.View
    owner: Any
    stream: int | None = None
    """Where it was written, if it is a call's result."""
    exporter: Any = None

    @staticmethod
    def imported(exporter: Any) -> CudaArray:
        """The exporter orders its own work before the default stream."""
        return CudaArray(*dlpack.read(exporter, _DLPACK_DEFAULT_STREAM), exporter=exporter)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    def make_ready_on(self, stream: int) -> None:
        """Make `stream` wait for whatever produces this array."""
        if self.exporter is not None and stream != DEFAULT_STREAM:
            dlpack.read(self.exporter, int(stream))  # torch takes no subclass
        elif self.stream not in (None, stream):
            with context_of(self.view.device[1]).entered():
                Event(self.stream or DEFAULT_STREAM).hold_up(stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.view.device

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dlpack.needs_copy(self.view, dl_device, copy):
            return export_copy(self, self.shape, max_version, dl_device)
        if stream != dlpack.NO_STREAM:
            self.make_ready_on(DEFAULT_STREAM if stream in (None, _DLPACK_DEFAULT_STREAM) else stream or 0)
        return dlpack.export(self.view, self, max_version)


def new_array(index: int, shape: tuple[int, ...], desc: MemoryDesc, stream: int | None) -> CudaArray:
    allocation = Allocation(context_of(index), desc.size, stream)
    view = dlpack.View(allocation.address, shape, desc.strides[: len(shape)], desc.dtype, (dlpack.CUDA, index), True)
    return CudaArray(view, allocation, stream)


class CudaArrayKind(ArrayKind):
    def signature(self, array: CudaArray) -> Hashable:
        return array.view[1:], array.exporter is None, array.stream

    def address(self, array: CudaArray) -> int:
        return array.view.address

    def describe(self, array: CudaArray) -> ArrayInfo:
        view = array.view
        desc = strided_desc(view.shape, view.strides, view.dtype)
        return ArrayInfo(self, desc, f"cuda:{view.device[1]}", view.writable)

    def allocator(
        self, like: CudaArray, shape: tuple[int, ...], desc: MemoryDesc, stream: Any
    ) -> Callable[[], CudaArray]:
        index = like.view.device[1]
        return lambda: new_array(index, shape, desc, stream or DEFAULT_STREAM)
