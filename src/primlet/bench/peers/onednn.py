"""oneDNN's softmax on NumPy arrays, through its C API. `ONEDNN_LIBRARY` names the library if pip's is not wanted.

Each function returns a call that is prepared in full. The handles are small, and are left for the process's exit.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

LIBRARY = Path(os.environ.get("ONEDNN_LIBRARY") or Path(sys.prefix, "lib", "libdnnl.so"))

# From dnnl_types.h, version 3.
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int8": 5, "uint8": 6, "float64": 7, "float8_e4m3fn": 10}
_CPU, _IN_ORDER, _UNIMPLEMENTED = 1, 1, 3
TRAINING, SOFTMAX = 64, 0x30000
SRC, DST, DIFF_SRC, DIFF_DST = 1, 17, 129, 145


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


def version() -> str:
    library().dnnl_version.restype = ctypes.POINTER(c_int * 3)
    return ".".join(map(str, library().dnnl_version().contents))


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"dnnl_{name}")(*arguments):
        raise (NotImplementedError if status == _UNIMPLEMENTED else RuntimeError)(f"dnnl_{name} answered {status}")


def new(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def describe(array: Any) -> c_void_p:
    dims, strides = (c_int64 * 12)(*array.shape), (c_int64 * 12)(*(each // array.itemsize for each in array.strides))
    return new("memory_desc_create_with_strides", array.ndim, dims, _TYPES[array.dtype.name], strides)


@functools.cache
def cpu_engine() -> c_void_p:
    return new("engine_create", _CPU, c_size_t(0))


def primitive_desc(primitive: str, *arguments: Any, attr: c_void_p | None = None) -> c_void_p:
    described = (describe(each) if isinstance(each, np.ndarray) else each for each in arguments)
    return new(f"{primitive}_primitive_desc_create", cpu_engine(), *described, attr)


def softmax(x: Any, y: Any, axis: int) -> Callable[[], Any]:
    return bound(primitive_desc("softmax_forward", TRAINING, SOFTMAX, x, y, axis), {SRC: x, DST: y})


def softmax_backward(y: Any, dy: Any, dx: Any, axis: int) -> Callable[[], Any]:
    forward = primitive_desc("softmax_forward", TRAINING, SOFTMAX, y, y, axis)
    backward = primitive_desc("softmax_backward", SOFTMAX, dx, dy, y, axis, forward)
    return bound(backward, {DST: y, DIFF_DST: dy, DIFF_SRC: dx})


def bound(pd: c_void_p, arrays: dict[int, Any]) -> Callable[[], Any]:
    engine = cpu_engine()
    memories = [
        _Argument(role, new("memory_create", describe(array), engine, c_void_p(array.ctypes.data)))
        for role, array in arrays.items()
    ]
    stream, arguments = new("stream_create", engine, _IN_ORDER), (_Argument * len(memories))(*memories)
    primitive = new("primitive_create", pd)
    run = functools.partial(library().dnnl_primitive_execute, primitive, stream, len(memories), arguments)
    run.arrays = arrays  # type: ignore[attr-defined]  # oneDNN holds bare pointers into them
    return run
