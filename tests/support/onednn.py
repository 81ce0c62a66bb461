"""oneDNN 3.2 through its C API: descriptors, and softmax and layer norm on its CPU engine."""

import ctypes
import functools
import itertools
import sys
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

import primlet as pl
from tests.support.optional import absent
from tests.support.oracle import ACCURATE, LOG

_Dims = c_int64 * 12
_TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}
_SOFTMAX = {ACCURATE: 0x30000, LOG: 0x30001}
_ELTWISE_AND_BINARY = (*range(0x20, 0x35), *range(0x1FFF0, 0x1FFFC))
_CPU, _IN_ORDER, _FORWARD_TRAINING, _FIRST_TAG = 1, 1, 64, 2
_SRC, _SRC_1, _DST, _DIFF_SRC, _DIFF_DST, _SCALES, _POST_OP = 1, 2, 17, 129, 145, 4096, 32768
_NORM_ROLES = {"mean": 49, "variance": 50, "weight": 51, "bias": 52, "diff_weight": 255, "diff_bias": 256}
_NORM_ROLES |= {"src": _SRC, "dst": _DST, "diff_src": _DIFF_SRC, "diff_dst": _DIFF_DST}
_NORM_FLAGS, _BACKWARD = {"G": 1, "C": 2, "H": 4}, 128
_STRIDES, _PADDED_DIMS, _BLOCK_COUNT, _BLOCK_SIZES, _BLOCK_DIMS = 14, 260, 263, 264, 265


class Layout(NamedTuple):
    strides: tuple[int, ...]
    padded_dims: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...]
    size: int


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@functools.cache
def _library():
    path = Path(sys.prefix, "lib", "libdnnl.so")
    if not path.exists():
        absent("oneDNN")
    library = ctypes.CDLL(str(path))
    library.dnnl_fmt_tag2str.restype = library.dnnl_alg_kind2str.restype = c_char_p
    library.dnnl_memory_desc_get_size.restype = c_size_t
    return library


def _call(name, *arguments):
    status = getattr(_library(), f"dnnl_{name}")(*arguments)
    assert status == 0, f"dnnl_{name} gave status {status}"


@functools.cache
def tags():
    """Every tag that oneDNN names, with its number."""
    names = (_library().dnnl_fmt_tag2str(number).decode() for number in itertools.count(_FIRST_TAG))
    return dict(zip(itertools.takewhile(lambda name: "last" not in name, names), itertools.count(_FIRST_TAG)))


@functools.cache
def _algorithms():
    return {_library().dnnl_alg_kind2str(number).decode(): number for number in _ELTWISE_AND_BINARY}


class _Objects(ExitStack):
    """Destroys what it has created."""

    def new(self, kind, constructor, *arguments):
        handle = c_void_p()
        _call(constructor, byref(handle), *arguments)
        self.callback(_call, f"{kind}_destroy", handle)
        return handle

    def desc(self, dims, dtype, tag=None, strides=None):
        how, layout = ("tag", tags()[tag]) if tag else ("strides", _Dims(*strides))
        return self.new("memory_desc", f"memory_desc_create_with_{how}", len(dims), _Dims(*dims), _TYPES[dtype], layout)

    def desc_of(self, array):
        strides = [stride // array.itemsize for stride in array.strides]
        return self.desc(array.shape, pl.MemoryDesc((1,), array.dtype).dtype, strides=strides)

    def engine(self):
        return self.new("engine", "engine_create", _CPU, c_size_t(0))

    def pd(self, name, *arguments):
        return self.new("primitive_desc", f"{name}_primitive_desc_create", *arguments)

    def execute(self, engine, pd, operands):
        """`operands` maps a role to a descriptor and the array that holds its bytes."""
        arguments = [
            _Argument(role, self.new("memory", "memory_create", desc, engine, c_void_p(array.ctypes.data)))
            for role, (desc, array) in operands.items()
        ]
        primitive, stream = (
            self.new("primitive", "primitive_create", pd),
            self.new("stream", "stream_create", engine, _IN_ORDER),
        )
        _call("primitive_execute", primitive, stream, len(arguments), (_Argument * len(arguments))(*arguments))
        _call("stream_wait", stream)


def layout(dims, dtype, tag=None, strides=None):
    with _Objects() as objects:
        desc, block_count = objects.desc(dims, dtype, tag, strides), c_int()
        _call("memory_desc_query", desc, _BLOCK_COUNT, byref(block_count))

        def numbers(query, count):
            answer = POINTER(_Dims)()
            _call("memory_desc_query", desc, query, byref(answer))
            return tuple(answer.contents[:count])

        blocks = tuple(zip(numbers(_BLOCK_SIZES, block_count.value), numbers(_BLOCK_DIMS, block_count.value)))
        size = _library().dnnl_memory_desc_get_size(desc)
        return Layout(numbers(_STRIDES, len(dims)), numbers(_PADDED_DIMS, len(dims)), blocks, size)


def reordered(values, tag):
    """The buffer that holds the f32 `values` under `tag`."""
    buffer = np.full(layout(values.shape, "f32", tag).size // 4, np.nan, np.float32)
    with _Objects() as objects:
        engine, source, target = objects.engine(), objects.desc_of(values), objects.desc(values.shape, "f32", tag)
        pd = objects.pd("reorder", source, engine, target, engine, None)
        objects.execute(engine, pd, {_SRC: (source, values), _DST: (target, buffer)})
    return buffer


def softmax(x, dtype, axis, alg=ACCURATE, src_scale=None, post_ops=(), dst_scale=None):
    """`post_ops` are primlet's eltwise and binary ones, over NumPy arrays."""
    arrays = {_SRC: x, _DST: np.zeros(x.shape, dtype)}
    with _Objects() as objects:
        attr, chain = objects.new("primitive_attr", "primitive_attr_create"), objects.new("post_ops", "post_ops_create")
        for role, scale in ((_SRC, src_scale), (_DST, dst_scale)):
            if scale is not None:
                _call("primitive_attr_set_scales_mask", attr, role, 0)
                arrays[_SCALES | role] = np.array([scale], np.float32)
        for place, op in enumerate(post_ops):
            if isinstance(op, pl.EltwiseOp):
                parameters = c_float(op.alpha or 0), c_float(op.beta or 0)
                _call("post_ops_append_eltwise", chain, _algorithms()[f"eltwise_{op.alg}"], *parameters)
            else:
                _call("post_ops_append_binary", chain, _algorithms()[f"binary_{op.alg}"], objects.desc_of(op.operand))
                arrays[_POST_OP * (place + 1) | _SRC_1] = op.operand
        _call("primitive_attr_set_post_ops", attr, chain)

        engine, operands = objects.engine(), {role: (objects.desc_of(array), array) for role, array in arrays.items()}
        descs = operands[_SRC][0], operands[_DST][0]
        pd = objects.pd("softmax_forward", engine, _FORWARD_TRAINING, _SOFTMAX[alg], *descs, axis, attr)
        objects.execute(engine, pd, operands)
    return arrays[_DST]


def softmax_backward(y, dy, axis, alg=ACCURATE):
    dx = np.zeros_like(y)
    with _Objects() as objects:
        engine, desc = objects.engine(), objects.desc_of(y)
        hint = objects.pd("softmax_forward", engine, _FORWARD_TRAINING, _SOFTMAX[alg], desc, desc, axis, None)
        pd = objects.pd("softmax_backward", engine, _SOFTMAX[alg], desc, desc, desc, axis, hint, None)
        objects.execute(engine, pd, {_DST: (desc, y), _DIFF_DST: (desc, dy), _DIFF_SRC: (desc, dx)})
    return dx


def layer_norm(flags, eps, **arrays):
    """Writes to the outputs among `arrays`, which have primlet's names. With a `diff_dst` it goes backward."""
    if "diff_bias" in arrays:  # this release asks for the bias too, though no gradient depends on it
        arrays["bias"] = np.zeros_like(arrays["diff_bias"])
    with _Objects() as objects:
        engine, descs = objects.engine(), {name: objects.desc_of(array) for name, array in arrays.items()}
        src, options = descs["src"], (descs["variance"], c_float(eps), sum(map(_NORM_FLAGS.get, flags)))
        pd = objects.pd("layer_normalization_forward", engine, _FORWARD_TRAINING, src, src, *options, None)
        if "diff_dst" in arrays:
            pd = objects.pd("layer_normalization_backward", engine, _BACKWARD, src, src, src, *options, pd, None)
        objects.execute(engine, pd, {_NORM_ROLES[name]: (descs[name], array) for name, array in arrays.items()})
