"""oneDNN's primitives beyond the plain softmax. Each function returns a call that is prepared in full."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_float
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.peers.onednn import (
    DIFF_DST,
    DIFF_SRC,
    DST,
    SOFTMAX,
    SRC,
    TRAINING,
    bound,
    call,
    cpu_engine,
    describe,
    library,
    new,
    primitive_desc,
    version,
)

# From dnnl_types.h, version 3.
_ELTWISE_AND_BINARY: tuple[int, ...] = (*range(0x20, 0x35), *range(0x100, 0x107), *range(0x1FFF0, 0x1FFFC))
_SRC_1, _SCALES = 2, 4096
_MEAN, _VARIANCE, _SCALE, _SHIFT, _DIFF_SCALE, _DIFF_SHIFT = 49, 50, 51, 52, 255, 256
_INFERENCE, _BACKWARD, _USE_SCALE, _USE_SHIFT, _RMS_NORM = 96, 128, 2, 4, 32


def fused_softmax(
    x: Any, y: Any, axis: int, post_ops: Sequence[pl.EltwiseOp], scales: Sequence[float]
) -> Callable[[], Any]:
    """`scales` are those of the source and the destination."""
    attr, chain, arrays = new("primitive_attr_create"), new("post_ops_create"), {SRC: x, DST: y}
    for op in post_ops:
        parameters = c_float(op.alpha or 0), c_float(op.beta or 0)
        call("post_ops_append_eltwise", chain, _algorithm(f"eltwise_{op.alg}"), *parameters)
    call("primitive_attr_set_post_ops", attr, chain)
    for role, scale in zip((SRC, DST), scales):
        call("primitive_attr_set_scales_mask", attr, role, 0)
        arrays[_SCALES | role] = np.array([scale], np.float32)
    return bound(primitive_desc("softmax_forward", TRAINING, SOFTMAX, x, y, axis, attr=attr), arrays)


def eltwise(x: Any, y: Any, name: str, alpha: float, beta: float) -> Callable[[], Any]:
    pd = primitive_desc("eltwise_forward", TRAINING, _algorithm(f"eltwise_{name}"), x, y, c_float(alpha), c_float(beta))
    return bound(pd, {SRC: x, DST: y})


def eltwise_backward(data: Any, dy: Any, dx: Any, name: str, alpha: float, beta: float) -> Callable[[], Any]:
    algorithm, parameters = _algorithm(f"eltwise_{name}"), (c_float(alpha), c_float(beta))
    forward = primitive_desc("eltwise_forward", TRAINING, algorithm, data, data, *parameters)
    pd = primitive_desc("eltwise_backward", algorithm, dx, dy, data, *parameters, forward)
    return bound(pd, {DST if name.endswith("_use_dst_for_bwd") else SRC: data, DIFF_DST: dy, DIFF_SRC: dx})


def binary(a: Any, b: Any, result: Any, name: str) -> Callable[[], Any]:
    return bound(primitive_desc("binary", _algorithm(f"binary_{name}"), a, b, result), {SRC: a, _SRC_1: b, DST: result})


def reorder(x: Any, y: Any) -> Callable[[], Any]:
    pd = new("reorder_primitive_desc_create", describe(x), cpu_engine(), describe(y), cpu_engine(), None)
    return bound(pd, {SRC: x, DST: y})


def layer_norm(x: Any, *others: Any, eps: float, is_rms: bool) -> Callable[[], Any]:
    """The others are the weight, any bias, and the result. oneDNN gets the first two in f32, as it prefers."""
    *vectors, y = others
    pd = primitive_desc("layer_normalization_forward", _INFERENCE, x, y, None, c_float(eps), _norm_flags(is_rms))
    return bound(pd, {SRC: x, DST: y} | {role: each.astype("f4") for role, each in zip((_SCALE, _SHIFT), vectors)})


def layer_norm_backward(x: Any, dy: Any, weight: Any, dx: Any, *, eps: float, is_rms: bool) -> Callable[[], Any]:
    """With the statistics that its forward pass saves."""
    options, wide, weight = (c_float(eps), _norm_flags(is_rms)), x.astype("f4"), weight.astype("f4")
    arrays = {SRC: x, DIFF_DST: dy, DIFF_SRC: dx, _SCALE: weight, _DIFF_SCALE: np.empty_like(weight)}
    arrays[_VARIANCE] = np.square(wide).mean(-1) if is_rms else wide.var(-1)
    arrays |= {} if is_rms else {_MEAN: wide.mean(-1), _DIFF_SHIFT: np.empty_like(weight)}
    arrays |= {} if is_rms else {_SHIFT: np.zeros_like(weight)}  # pip's release refuses to run without it
    forward = primitive_desc("layer_normalization_forward", TRAINING, x, x, arrays[_VARIANCE], *options)
    pd = primitive_desc("layer_normalization_backward", _BACKWARD, dx, dy, x, arrays[_VARIANCE], *options, forward)
    return bound(pd, arrays)


def _norm_flags(is_rms: bool) -> int:
    if is_rms and tuple(map(int, version().split("."))) < (3, 13):
        raise NotImplementedError("3.13 is the oldest oneDNN whose RMS norm was tried, and pip's has none")
    return _USE_SCALE | (_RMS_NORM if is_rms else _USE_SHIFT)


def _algorithm(name: str) -> int:
    library().dnnl_alg_kind2str.restype = ctypes.c_char_p
    for number in _ELTWISE_AND_BINARY:
        if library().dnnl_alg_kind2str(number).decode() == name:
            return number
    raise NotImplementedError(f"oneDNN has no {name}")
