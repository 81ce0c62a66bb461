"""oneDNN's primitives on NumPy arrays, through its C API. `ONEDNN_LIBRARY` names the library if pip's is not wanted.

Each function returns a call that is prepared in full. The handles are small, and are left for the process's exit.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

import primlet as pl

LIBRARY = Path(os.environ.get("ONEDNN_LIBRARY") or Path(sys.prefix, "lib", "libdnnl.so"))

# From dnnl_types.h, version 3.
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int8": 5, "uint8": 6, "float8_e4m3fn": 10}
_CPU, _IN_ORDER, _TRAINING, _SOFTMAX, _UNIMPLEMENTED = 1, 1, 64, 0x30000, 3
_ELTWISE_AND_BINARY: tuple[int, ...] = (*range(0x20, 0x35), *range(0x100, 0x107), *range(0x1FFF0, 0x1FFFC))
_SRC, _SRC_1, _DST, _DIFF_SRC, _DIFF_DST = 1, 2, 17, 129, 145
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


@functools.cache
def _engine() -> c_void_p:
    return _new("engine_create", _CPU, c_size_t(0))


def _algorithm(name: str) -> int:
    _library().dnnl_alg_kind2str.restype = ctypes.c_char_p
    for number in _ELTWISE_AND_BINARY:
        if _library().dnnl_alg_kind2str(number).decode() == name:
            return number
    raise NotImplementedError(f"oneDNN has no {name}")


def _pd(primitive: str, *arguments: Any, attr: c_void_p | None = None) -> c_void_p:
    described = (_describe(each) if isinstance(each, np.ndarray) else each for each in arguments)
    return _new(f"{primitive}_primitive_desc_create", _engine(), *described, attr)


def softmax(
    x: Any, y: Any, axis: int, post_ops: Sequence[pl.EltwiseOp] = (), scales: Sequence[float] = ()
) -> Callable[[], Any]:
    """`scales` are those of the source and the destination."""
    attr, chain, arrays = _new("primitive_attr_create"), _new("post_ops_create"), {_SRC: x, _DST: y}
    for op in post_ops:
        parameters = c_float(op.alpha or 0), c_float(op.beta or 0)
        _call("post_ops_append_eltwise", chain, _algorithm(f"eltwise_{op.alg}"), *parameters)
    _call("primitive_attr_set_post_ops", attr, chain)
    for role, scale in zip((_SRC, _DST), scales):
        _call("primitive_attr_set_scales_mask", attr, role, 0)
        arrays[_SCALES | role] = np.array([scale], np.float32)
    return _bound(_pd("softmax_forward", _TRAINING, _SOFTMAX, x, y, axis, attr=attr), arrays)


def softmax_backward(y: Any, dy: Any, dx: Any, axis: int) -> Callable[[], Any]:
    forward = _pd("softmax_forward", _TRAINING, _SOFTMAX, y, y, axis)
    return _bound(_pd("softmax_backward", _SOFTMAX, dx, dy, y, axis, forward), {_DST: y, _DIFF_DST: dy, _DIFF_SRC: dx})


def eltwise(x: Any, y: Any, name: str, alpha: float, beta: float) -> Callable[[], Any]:
    pd = _pd("eltwise_forward", _TRAINING, _algorithm(f"eltwise_{name}"), x, y, c_float(alpha), c_float(beta))
    return _bound(pd, {_SRC: x, _DST: y})


def eltwise_backward(data: Any, dy: Any, dx: Any, name: str, alpha: float, beta: float) -> Callable[[], Any]:
    algorithm, parameters = _algorithm(f"eltwise_{name}"), (c_float(alpha), c_float(beta))
    forward = _pd("eltwise_forward", _TRAINING, algorithm, data, data, *parameters)
    pd = _pd("eltwise_backward", algorithm, dx, dy, data, *parameters, forward)
    return _bound(pd, {_DST if name.endswith("_use_dst_for_bwd") else _SRC: data, _DIFF_DST: dy, _DIFF_SRC: dx})


def binary(a: Any, b: Any, result: Any, name: str) -> Callable[[], Any]:
    return _bound(_pd("binary", _algorithm(f"binary_{name}"), a, b, result), {_SRC: a, _SRC_1: b, _DST: result})


def reorder(x: Any, y: Any) -> Callable[[], Any]:
    pd = _new("reorder_primitive_desc_create", _describe(x), _engine(), _describe(y), _engine(), None)
    return _bound(pd, {_SRC: x, _DST: y})


def _bound(pd: c_void_p, arrays: dict[int, Any]) -> Callable[[], Any]:
    engine = _engine()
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
