"""torch tensors. This module loads once such a tensor is seen."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable, Hashable
from typing import Any

import torch

from primlet.core.arrays.kind import HOST, ArrayInfo, ArrayKind, Glance, strided_desc
from primlet.core.arrays.xpu import queue_of, stream_of, usm_memory_at
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc

_HUGE_PAGES_FROM_BYTES = 4 << 20
"""NumPy's rule. On fresh small pages, the page faults of a large result take longer than its softmax."""

_libc = ctypes.CDLL(None)


class TorchKind(ArrayKind):
    out_of_memory = (torch.OutOfMemoryError,)
    follows_graphs = True
    address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def signature(self, array: torch.Tensor) -> Hashable:
        if array.requires_grad and torch.is_grad_enabled():
            raise InvalidArgumentError(
                "the tensor is tracked by autograd, and this call would cut its graph; "
                "use primlet.torch, pass tensor.detach(), or call under torch.no_grad()"
            )
        _require_strided(array)
        return array.shape, array.stride(), array.dtype, _xpu_queue(array) if array.is_xpu else array.device

    def glance(self, array: torch.Tensor) -> Glance:
        exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        # DLPack does not tell an XPU tensor's queue.
        return Glance(exchange_api, _is_refused) if exchange_api and not array.is_xpu else super().glance(array)

    def describe(self, array: torch.Tensor) -> ArrayInfo:
        _require_strided(array)
        if not (array.is_cpu or array.is_cuda or array.is_xpu):
            raise InvalidArgumentError(f"the tensor is on {array.device}, which no engine serves; move it to the CPU")
        place = HOST if array.is_cpu else str(array.device) if array.is_cuda else _xpu_queue(array)
        return ArrayInfo(self, strided_desc(array.shape, array.stride(), array.dtype), place)

    def allocation(self, array: torch.Tensor) -> Any:
        if not array.is_xpu:
            return array
        storage = array.untyped_storage()
        return usm_memory_at(storage.data_ptr(), storage.nbytes(), _xpu_queue(array))

    def allocator(
        self, like: torch.Tensor, shape: tuple[int, ...], desc: MemoryDesc, stream: Any
    ) -> Callable[[], torch.Tensor]:
        dtype, strides = getattr(torch, desc.dtype.numpy_name), desc.strides[: len(shape)]
        allocate = functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=like.device)
        if like.is_cpu and desc.size >= _HUGE_PAGES_FROM_BYTES:
            return lambda: _on_huge_pages(allocate())
        if stream is None or like.is_cpu:
            return allocate
        # A queue that torch does not know is ordered with the current stream, so that one's memory serves.
        on_stream = stream_of(stream) if like.is_xpu else torch.cuda.get_stream_from_external(stream, like.device)
        switch_to: Any = torch.xpu.stream if like.is_xpu else torch.cuda.stream

        def allocate_on_stream() -> torch.Tensor:
            with switch_to(on_stream):  # torch hands out memory that is free on the current stream only
                return allocate()

        return allocate_on_stream

    def current_stream(self, array: torch.Tensor) -> Callable[[], int]:
        # `torch.cuda.current_stream()` would take as long as the launch. torch.compile's own code calls this one.
        return functools.partial(torch._C._cuda_getCurrentRawStream, array.device.index)

    def writer(self, array: torch.Tensor) -> Callable[[Any], None] | None:
        return torch.autograd.graph.increment_version  # so that autograd notices a saved tensor being overwritten


def _on_huge_pages(tensor: torch.Tensor) -> torch.Tensor:
    """Only advice: the system may say no."""
    if sys.platform == "linux":
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        _libc.madvise(start, length, mmap.MADV_HUGEPAGE)
    return tensor


def _require_strided(tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        raise InvalidArgumentError(
            "the tensor is sparse, nested or lazily negated; call to_dense(), to_padded_tensor() or resolve_neg() first"
        )


def _is_refused(tensor: torch.Tensor) -> bool:
    """The refusals of `signature` that DLPack does not make itself."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or tensor.is_neg()


def _xpu_queue(tensor: torch.Tensor) -> Any:
    return queue_of(torch.xpu.current_stream(tensor.device))
