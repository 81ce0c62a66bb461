"""cuDNN's softmax on torch tensors, through the library that torch brings."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_void_p
from math import prod
from typing import Any

# From cudnn_graph.h and cudnn_ops.h, version 9.
_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 9}
_NCHW, _ACCURATE, _INSTANCE, _CHANNEL = 0, 1, 0, 1


@functools.cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    import torch

    torch.backends.cudnn.version()  # type: ignore[no-untyped-call]  # loads it
    library, handle = ctypes.CDLL("libcudnn.so.9"), c_void_p()
    _check(library.cudnnCreate(byref(handle)))
    return library, handle


def version() -> str:
    import torch

    number = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _check(status: int) -> None:
    if status:
        raise NotImplementedError(f"cuDNN answered {status}")


def softmax(shape: tuple[int, ...], axis: int, dtype: str, *, backward: bool) -> Callable[..., None]:
    """The accurate softmax along one axis, as `nchw_softmax` gives it."""
    outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
    mode = _INSTANCE if inner == 1 else _CHANNEL
    return nchw_softmax((outer, shape[axis], inner, 1), dtype, _ACCURATE, mode, 1, 0, backward=backward)


def nchw_softmax(
    shape: tuple[int, ...], dtype: str, algorithm: int, mode: int, alpha: float, beta: float, *, backward: bool
) -> Callable[..., None]:
    """Takes contiguous (*inputs, output), and runs on the default stream."""
    (library, handle), layout = _library(), c_void_p()
    _check(library.cudnnCreateTensorDescriptor(byref(layout)))
    _check(library.cudnnSetTensor4dDescriptor(layout, _NCHW, _TYPES[dtype], *shape))
    function = library.cudnnSoftmaxBackward if backward else library.cudnnSoftmaxForward
    factor = c_double if dtype == "f64" else c_float
    head, blend = (handle, int(algorithm), int(mode), byref(factor(alpha))), byref(factor(beta))

    def run(*tensors: Any) -> None:
        *inputs, output = ((layout, c_void_p(tensor.data_ptr())) for tensor in tensors)
        _check(function(*head, *(each for pair in inputs for each in pair), blend, *output))

    return run
