"""cuDNN's softmax on torch tensors, through the library that torch brings."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_float, c_void_p
from math import prod
from typing import Any

# From cudnn_graph.h and cudnn_ops.h, version 9.
_TYPES = {"f32": 0, "f16": 2, "bf16": 9}
_NCHW, _ACCURATE, _INSTANCE, _CHANNEL = 0, 1, 0, 1


@functools.cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    import torch

    torch.backends.cudnn.version()  # loads it
    library, handle = ctypes.CDLL("libcudnn.so.9"), c_void_p()
    _check(library.cudnnCreate(byref(handle)))
    return library, handle


def _check(status: int) -> None:
    if status:
        raise NotImplementedError(f"cuDNN answered {status}")


def softmax(shape: tuple[int, ...], axis: int, dtype: str, *, backward: bool) -> Callable[..., None]:
    """Takes (*inputs, output), and runs on the default stream."""
    (library, handle), layout = _library(), c_void_p()
    outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
    _check(library.cudnnCreateTensorDescriptor(byref(layout)))
    _check(library.cudnnSetTensor4dDescriptor(layout, _NCHW, _TYPES[dtype], outer, shape[axis], inner, 1))
    function = library.cudnnSoftmaxBackward if backward else library.cudnnSoftmaxForward
    mode, one, zero = _INSTANCE if inner == 1 else _CHANNEL, byref(c_float(1)), byref(c_float(0))

    def run(*tensors: Any) -> None:
        *inputs, output = ((layout, c_void_p(tensor.data_ptr())) for tensor in tensors)
        _check(function(handle, _ACCURATE, mode, one, *(each for pair in inputs for each in pair), zero, *output))

    return run
