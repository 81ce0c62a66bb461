"""torch tensors. This module loads once such a tensor is seen."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable, Hashable
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch

from primlet.core.arrays import torch_checks as checks
from primlet.core.arrays.kind import CUDA_DEFAULT_STREAMS, HOST, ArrayInfo, ArrayKind, SignatureReader, strided_desc
from primlet.core.arrays.xpu import queue_of, stream_of, usm_memory_at
from primlet.core.memory_desc import MemoryDesc

_HUGE_PAGES_FROM_BYTES = 4 << 20
"""NumPy's rule. On fresh small pages, the page faults of a large result take longer than its softmax."""

_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)

_libc = ctypes.CDLL(None)
_increment_version = torch._C._increment_version
_layout_of: Callable[[Any, Any], bytes | None] = resolve_name("primlet.engines._launcher:layout_of")
"""By name, since the C extension is installed a layer above."""


class TorchSource(NamedTuple):
    """What native/view.c needs to read a tensor, and to make the checks of `signature` that DLPack does not."""

    exchange_api: Any
    storage_size: int | None
    storage_offset: int | None
    handle_offset: int
    """Where a tensor's Python object holds its at::Tensor, which is the one pointer that `_cdata` shows."""
    requires_grad: str = "requires_grad"
    is_neg: Callable[[torch.Tensor], bool] = torch.Tensor.is_neg
    is_grad_enabled: Callable[[], bool] = torch.is_grad_enabled


class TorchKind(ArrayKind):
    out_of_memory = (torch.OutOfMemoryError,)
    follows_graphs = can_move = True
    address = staticmethod(torch.Tensor.data_ptr)  # type: ignore[assignment]

    def __init__(self, example: torch.Tensor) -> None:
        self._source = _source(example)

    def signature(self, array: torch.Tensor) -> Hashable:
        is_usual = self._source and not array.is_xpu and not checks.is_watched()
        if is_usual and (layout := _layout_of(self._source, array)):
            return layout
        checks.require_usable(array)
        checks.require_no_graph(array)
        return array.shape, array.stride(), array.dtype, _xpu_queue(array) if array.is_xpu else array.device

    def signature_reader(self, array: torch.Tensor) -> SignatureReader:
        if self._source and not (array.is_xpu or torch.version.xpu):  # DLPack does not tell an XPU tensor's queue
            return SignatureReader(self._source, None, checks.is_watched, super().signature_reader(array))
        return super().signature_reader(array)

    def check_new(self, array: torch.Tensor) -> None:
        checks.require_real_result(array)

    def describe(self, array: torch.Tensor) -> ArrayInfo:
        checks.require_usable(array)
        place = HOST if array.is_cpu else str(array.device) if array.is_cuda else _xpu_queue(array)
        return ArrayInfo(self, strided_desc(array.shape, array.stride(), array.dtype), place)

    def allocation(self, array: torch.Tensor) -> Any:
        if not array.is_xpu:
            return array
        storage = array.untyped_storage()
        return usm_memory_at(storage.data_ptr(), storage.nbytes(), _xpu_queue(array))

    def pin(self, array: torch.Tensor) -> Any:
        """The tensor can be given another storage. As after `Tensor.numpy()`, one on the host cannot be resized."""
        storage = array.untyped_storage()
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy() if array.is_cpu else storage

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
        on_stream = stream_of(stream) if like.is_xpu else _cuda_stream(stream, like.device)
        switch_to: Any = torch.xpu.stream if like.is_xpu else torch.cuda.stream

        def allocate_on_stream() -> torch.Tensor:
            with switch_to(on_stream):  # torch hands out memory that is free on the current stream only
                return allocate()

        return allocate_on_stream

    def current_stream(self, array: torch.Tensor) -> Callable[[], int]:
        return _current_stream(array.device.index)

    def writer(self, array: torch.Tensor) -> Callable[[Any], None] | None:
        return _note_write


def _source(example: torch.Tensor) -> TorchSource | None:
    """None for a type that may be only a wrapper, which Python's checks judge."""
    exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if exchange_api is None or type(example).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return None
    library = ctypes.CDLL(torch._C.__file__)
    getters = library.aoti_torch_get_storage_size, library.aoti_torch_get_storage_offset
    size, offset = (ctypes.cast(each, ctypes.c_void_p).value for each in getters)
    fields = (ctypes.c_void_p * (torch._C.TensorBase.__basicsize__ // _POINTER_BYTES)).from_address(id(example))
    return TorchSource(exchange_api, size, offset, list(fields).index(example._cdata) * _POINTER_BYTES)


def _note_write(tensor: torch.Tensor) -> None:
    """So that autograd notices a saved tensor being overwritten. The public function takes twice as long."""
    _increment_version((tensor,))


@functools.cache
def _current_stream(index: int) -> Callable[[], int]:
    # `torch.cuda.current_stream()` would take as long as the launch. torch.compile's own code calls this one.
    return functools.partial(torch._C._cuda_getCurrentRawStream, index)


def _cuda_stream(handle: int, device: torch.device) -> Any:
    """torch cannot wrap CUDA's default streams. They are all ordered with its own, so that one's memory serves."""
    if int(handle) in CUDA_DEFAULT_STREAMS:
        return torch.cuda.default_stream(device)
    return torch.cuda.get_stream_from_external(handle, device)


def _on_huge_pages(tensor: torch.Tensor) -> torch.Tensor:
    """Only advice: the system may say no."""
    checks.require_real_result(tensor)
    if sys.platform == "linux":
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        _libc.madvise(start, length, mmap.MADV_HUGEPAGE)
    return tensor


def _xpu_queue(tensor: torch.Tensor) -> Any:
    return queue_of(torch.xpu.current_stream(tensor.device))
