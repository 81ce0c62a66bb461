"""oneDNN's softmax on NumPy arrays, through its C API. `ONEDNN_LIBRARY` names the library if pip's is not wanted."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import ALPHA, BETA, DST_SCALE, RESULT_SCALE, Case

LIBRARY = Path(os.environ.get("ONEDNN_LIBRARY") or Path(sys.prefix, "lib", "libdnnl.so"))

# From dnnl_types.h, version 3.
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int8": 5, "uint8": 6, "float8_e4m3fn": 10}
_CPU, _IN_ORDER, _TRAINING, _SOFTMAX, _RELU, _LINEAR, _UNIMPLEMENTED = 1, 1, 64, 0x30000, 0x20, 0x26, 3
_SRC, _DST, _DIFF_SRC, _DIFF_DST = 1, 17, 129, 145
_SCALES = 4096


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


def version() -> str:
    _library().dnnl_version.restype = ctypes.POINTER(c_int * 3)
    return ".".join(map(str, _library().dnnl_version().contents))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        raise (NotImplementedError if status == _UNIMPLEMENTED else RuntimeError)(f"dnnl_{name} answered {status}")


def _new(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(name, byref(handle), *arguments)
    return handle


def _describe(array: Any) -> c_void_p:
    dims, strides = (c_int64 * 12)(*array.shape), (c_int64 * 12)(*(each // array.itemsize for each in array.strides))
    return _new("memory_desc_create_with_strides", array.ndim, dims, _TYPES[array.dtype.name], strides)


def _quantising_attr() -> c_void_p:
    attr, chain = _new("primitive_attr_create"), _new("post_ops_create")
    _call("post_ops_append_eltwise", chain, _LINEAR, c_float(ALPHA), c_float(BETA))
    _call("post_ops_append_eltwise", chain, _RELU, c_float(0), c_float(0))
    _call("primitive_attr_set_post_ops", attr, chain)
    for role in (_SRC, _DST):
        _call("primitive_attr_set_scales_mask", attr, role, 0)
    return attr


def softmax(case: Case, inputs: list[Any], output: Any) -> Callable[[], Any]:
    """A call that is prepared in full. The handles are small, and are left for the process's exit to free."""
    engine, axis = _new("engine_create", _CPU, c_size_t(0)), case.axis % len(case.shape)
    source, result = _describe(inputs[0]), _describe(output)
    attr = _quantising_attr() if case.quantise_to else None
    pd = _new("softmax_forward_primitive_desc_create", engine, _TRAINING, _SOFTMAX, source, result, axis, attr)
    arrays = {_SRC: inputs[0], _DST: output}
    if case.backward:
        pd = _new("softmax_backward_primitive_desc_create", engine, _SOFTMAX, result, source, source, axis, pd, None)
        arrays = {_DST: inputs[0], _DIFF_DST: inputs[1], _DIFF_SRC: output}
    if case.quantise_to:
        arrays |= {_SCALES | _SRC: np.float32([RESULT_SCALE]), _SCALES | _DST: np.float32([DST_SCALE])}

    memories = [
        _Argument(role, _new("memory_create", _describe(array), engine, c_void_p(array.ctypes.data)))
        for role, array in arrays.items()
    ]
    stream, arguments = _new("stream_create", engine, _IN_ORDER), (_Argument * len(memories))(*memories)
    run = functools.partial(
        _library().dnnl_primitive_execute, _new("primitive_create", pd), stream, len(memories), arguments
    )
    run.arrays = arrays  # type: ignore[attr-defined]  # oneDNN holds bare pointers into them
    return run
