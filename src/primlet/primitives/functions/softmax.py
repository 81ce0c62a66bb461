"""Softmax and log-softmax, forward and backward."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arguments import exactly
from primlet.core.data_types import DataType
from primlet.core.dropout import Dropout
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp
from primlet.pd.checks import Axis
from primlet.pd.kinds.softmax import SoftmaxProblem
from primlet.pd.problem import Problem
from primlet.primitives.extras import checked_flag, extras_of
from primlet.primitives.request import Operands, Operation, float_for, with_rank
from primlet.primitives.shortcuts import run


class Promoting(Operation):
    """The softmax family gives floats for integers, as SciPy does."""

    def result_type(self, inputs: Sequence[MemoryDesc], *options: Any) -> DataType:
        dtype = inputs[0].dtype
        return dtype if dtype.is_float else float_for(dtype)


class _Forward(Promoting):
    def problem(self, operands: Operands, *options: Any) -> Problem:
        (src,), (axis, alg) = operands.inputs, options
        return SoftmaxProblem.forward({"src": src, "dst": operands.output}, operands.attr, axes=axis, alg=alg)


class _Backward(Operation):
    def problem(self, operands: Operands, *options: Any) -> Problem:
        (y, dy), (axis, alg), named = operands.inputs, options, operands.named
        diff_bias = with_rank(named["diff_bias"], y.rank) if "diff_bias" in named else None
        return SoftmaxProblem.backward(
            {"dst": y, "diff_dst": dy, "src": named.get("src"), "diff_bias": diff_bias, "diff_src": operands.output},
            operands.attr,
            axes=axis,
            alg=alg,
        )


_FORWARD, _BACKWARD = _Forward(), _Backward()
_ACCURATE, _LOG, _INF_AS_ZERO = (str(alg) for alg in (SoftmaxAlg.ACCURATE, SoftmaxAlg.LOG, SoftmaxAlg.INF_AS_ZERO))


def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    inf_as_zero: bool = False,
    result_scale: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """exp(z) / sum(exp(z)) along `axis`, which may be a tuple. The result has the array type and device of `x`.

    The pre-ops give z: x * `scale` / `temperature`; then `softcap` * tanh(z / `softcap`); plus `bias`; and -inf where
    `mask` is false or beyond the `causal` diagonal. Arrays broadcast, and a temperature may be one for each row.

    The softmax is multiplied by `result_scale`, passed through `dropout` and `post_ops`, divided by `dst_scale` and
    rounded once, to the type of `out`, else `dtype`, else `x`. Integers give f32, or f64 from 32 and 64 bits. A row of
    -inf gives NaN, or zeros with `inf_as_zero`. `out` may be `x`.

    The call runs where the data is, on its own queue. With `engine`, host arrays are copied there and back. `stream`
    is another queue of the same device, and `impl` keeps the implementations whose names contain it.
    """
    alg = _INF_AS_ZERO if inf_as_zero is not False and checked_flag("inf_as_zero", inf_as_zero) else _ACCURATE
    extras = extras_of(scale, temperature, softcap, bias, mask, causal, result_scale, dropout, post_ops, dst_scale)
    # Calling `exactly` for an integer would add 4% to a repeated call.
    settings = _FORWARD, (axis, alg), dtype, engine, impl, stream, type(axis) is int or exactly(axis)
    return run(settings, (x,), out, extras)


def log_softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    result_scale: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """z - log(sum(exp(z))) along `axis`, without forming the softmax. The options are those of `softmax`."""
    extras = extras_of(scale, temperature, softcap, bias, mask, causal, result_scale, dropout, post_ops, dst_scale)
    settings = _FORWARD, (axis, _LOG), dtype, engine, impl, stream, type(axis) is int or exactly(axis)
    return run(settings, (x,), out, extras)


def softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    x: Any = None,
    diff_bias: Any = None,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x, from y = softmax(x) before any scale, dropout or post-op, and the same pre-ops.

    Without pre-ops it is y * (dy - sum(y * dy)), and it is exactly 0 where masked. Only `softcap` needs `x`.
    `diff_bias` is an array of the bias's shape that receives its gradient. `dy` broadcasts to the shape of `y`, and
    has its type, or f32 beside 16 bits. `out` may be `dy`. The other options are those of `softmax`, and apply to the
    gradient.
    """
    settings = _BACKWARD, (axis, _ACCURATE), dtype, engine, impl, stream, exactly(axis)
    operands = None if x is diff_bias is None else {"src": x, "diff_bias": diff_bias}
    extras = extras_of(
        scale, temperature, softcap, bias, mask, causal, result_scale, None, post_ops, dst_scale, operands
    )
    return run(settings, (y, dy), out, extras)


def log_softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    x: Any = None,
    diff_bias: Any = None,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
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
    settings = _BACKWARD, (axis, _LOG), dtype, engine, impl, stream, exactly(axis)
    operands = None if x is diff_bias is None else {"src": x, "diff_bias": diff_bias}
    extras = extras_of(
        scale, temperature, softcap, bias, mask, causal, result_scale, None, post_ops, dst_scale, operands
    )
    return run(settings, (y, dy), out, extras)
