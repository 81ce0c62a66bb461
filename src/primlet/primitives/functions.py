"""The one-line functions. Each describes its arrays, finds a cached primitive and runs it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from primlet.core.algorithms import PropKind, SoftmaxAlg
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp
from primlet.pd.problem import Problem
from primlet.pd.softmax_problem import Axis, backward_problem, forward_problem
from primlet.primitives.request import Operation
from primlet.primitives.shortcuts import run


def _forward_type(inputs: Sequence[MemoryDesc]) -> DataType:
    dtype = inputs[0].dtype
    return dtype if dtype.is_float else DataType.F64 if dtype.size >= DataType.S32.size else DataType.F32


def _forward(inputs: Sequence[MemoryDesc], output: MemoryDesc, attr: Attr, axis: Axis, alg: str) -> Problem:
    return forward_problem(inputs[0], output, axis, alg, PropKind.FORWARD_INFERENCE, attr)


def _backward(inputs: Sequence[MemoryDesc], output: MemoryDesc, attr: Attr, axis: Axis, alg: str) -> Problem:
    return backward_problem(output, inputs[1], inputs[0], axis, alg, attr)


_FORWARD = Operation(_forward_type, _forward)
_BACKWARD = Operation(lambda inputs: inputs[0].dtype, _backward)
_ACCURATE, _LOG, _INF_AS_ZERO = (str(alg) for alg in (SoftmaxAlg.ACCURATE, SoftmaxAlg.LOG, SoftmaxAlg.INF_AS_ZERO))


def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    inf_as_zero: bool = False,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """exp(x) / sum(exp(x)) along `axis`, which may be a tuple. The result has the array type and device of `x`.

    The softmax is multiplied by `result_scale`, passed through `post_ops`, divided by `dst_scale` and rounded once, to
    the type of `out`, else `dtype`, else `x`. Integers give f32, or f64 from 32 and 64 bits. A row of -inf gives NaN,
    or zeros with `inf_as_zero`. `out` may be `x`.

    The call runs where the data is, on its own queue. With `engine`, host arrays are copied there and back. `stream`
    is another queue of the same device, and `impl` keeps the implementations whose names contain it.
    """
    if inf_as_zero is not False and not isinstance(inf_as_zero, int | np.bool_):
        raise InvalidArgumentError(f"inf_as_zero is {inf_as_zero!r} but must be True or False")
    settings = _FORWARD, (axis, _INF_AS_ZERO if inf_as_zero else _ACCURATE), dtype, engine, impl, stream, type(axis)
    return run(settings, (x,), out, post_ops, result_scale, dst_scale)


def log_softmax(
    x: Any,
    axis: Axis = -1,
    *,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """x - log(sum(exp(x))) along `axis`, without forming the softmax. The options are those of `softmax`."""
    settings = _FORWARD, (axis, _LOG), dtype, engine, impl, stream, type(axis)
    return run(settings, (x,), out, post_ops, result_scale, dst_scale)


def softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x, y * (dy - sum(y * dy)), from y = softmax(x) before any scale or post-op.

    `dy` has the type of `y` and broadcasts to its shape, and `out` may be `dy`. The options are those of `softmax`,
    and apply to the gradient.
    """
    settings = _BACKWARD, (axis, _ACCURATE), dtype, engine, impl, stream, type(axis)
    return run(settings, (y, dy), out, post_ops, result_scale, dst_scale)


def log_softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x, dy - exp(y) * sum(dy), from y = log_softmax(x). Otherwise as `softmax_backward`."""
    settings = _BACKWARD, (axis, _LOG), dtype, engine, impl, stream, type(axis)
    return run(settings, (y, dy), out, post_ops, result_scale, dst_scale)
