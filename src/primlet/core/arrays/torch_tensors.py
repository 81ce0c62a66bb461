"""torch tensors. This module loads once such a tensor is seen."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch

from primlet.core.arrays.kind import HOST, ArrayInfo, ArrayKind, strided_desc
from primlet.core.arrays.xpu import queue_at, usm_memory_at
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc


class TorchKind(ArrayKind):
    def signature(self, array: torch.Tensor) -> Hashable:
        if array.requires_grad and torch.is_grad_enabled():
            raise InvalidArgumentError(
                "the tensor is tracked by autograd, and this call would cut its graph; "
                "pass tensor.detach(), or call under torch.no_grad()"
            )
        if array.layout is not torch.strided or array.is_neg():
            raise InvalidArgumentError("the tensor is sparse or lazily negated; call to_dense() or resolve_neg() first")
        return array.shape, array.stride(), array.dtype, _xpu_queue(array) if array.is_xpu else array.device

    def address(self, array: torch.Tensor) -> int:
        return array.data_ptr()

    def describe(self, array: torch.Tensor) -> ArrayInfo:
        if not (array.is_cpu or array.is_xpu):
            raise InvalidArgumentError(f"the tensor is on {array.device}, which no engine serves; move it to the CPU")
        place = HOST if array.is_cpu else _xpu_queue(array)
        return ArrayInfo(self, strided_desc(array.shape, array.stride(), array.dtype), place)

    def allocation(self, array: torch.Tensor) -> Any:
        if not array.is_xpu:
            return array
        storage = array.untyped_storage()
        return usm_memory_at(storage.data_ptr(), storage.nbytes(), _xpu_queue(array))

    def allocator(self, like: torch.Tensor, desc: MemoryDesc) -> Callable[[], torch.Tensor]:
        dtype = getattr(torch, desc.dtype.numpy.name)
        strides = desc.strides[: like.ndim]
        return functools.partial(torch.empty_strided, like.shape, strides, dtype=dtype, device=like.device)

    def writer(self, array: torch.Tensor) -> Callable[[Any], None] | None:
        return torch.autograd.graph.increment_version  # so that autograd notices a saved tensor being overwritten


def _xpu_queue(tensor: torch.Tensor) -> Any:
    return queue_at(torch.xpu.current_stream(tensor.device).sycl_queue, torch.version.xpu)
