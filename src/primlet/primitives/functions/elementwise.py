"""Eltwise, binary and reorder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primlet.core.arguments import exactly, is_one_of, real_number
from primlet.core.arrays.registry import is_array
from primlet.core.data_types import DataType
from primlet.core.dropout import Dropout
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp, PostOp
from primlet.engines.engine import Engine
from primlet.kernels.formulas.binary import COMPARISONS
from primlet.pd.integers import makes_fractions
from primlet.pd.kinds.binary import BinaryProblem
from primlet.pd.kinds.eltwise import EltwiseProblem, data_name
from primlet.pd.kinds.reorder import ReorderProblem, crossing_of
from primlet.pd.problem import Problem
from primlet.primitives.extras import NO_EXTRAS, extras_of
from primlet.primitives.request import Operands, Operation, Shape, float_for, with_rank
from primlet.primitives.shortcuts import run


class _Eltwise(Operation):
    def result_type(self, inputs: Sequence[MemoryDesc], *options: Any) -> DataType:
        dtype = inputs[0].dtype
        return float_for(dtype) if not dtype.is_float and makes_fractions(EltwiseOp(*options)) else dtype

    def problem(self, operands: Operands, *options: Any) -> Problem:
        return EltwiseProblem.forward(
            {"src": operands.inputs[0], "dst": operands.output}, operands.attr, function=EltwiseOp(*options)
        )


class _EltwiseBackward(Operation):
    number_places = (1,)

    def problem(self, operands: Operands, *options: Any) -> Problem:
        (data, diff_dst), function = operands.inputs, EltwiseOp(*options)
        return EltwiseProblem.backward(
            {data_name(function): data, "diff_dst": diff_dst, "diff_src": operands.output},
            operands.attr,
            function=function,
        )


class _Binary(Operation):
    number_places = (0, 1)

    def __init__(self, model_place: int) -> None:
        self.model_place = model_place

    def result_type(self, inputs: Sequence[MemoryDesc], *options: Any) -> DataType:
        if is_one_of(options[0], ["div", "binary_div"]) and not any(desc.dtype.is_float for desc in inputs):
            return DataType.F64
        try:
            return DataType.of(np.result_type(*(desc.dtype.numpy for desc in inputs)))
        except np.exceptions.DTypePromotionError:  # such as bf16 with f16, which NumPy does not relate
            return DataType.F32

    def result_shape(self, shapes: Mapping[int | str, Shape], *options: Any) -> Shape:
        sources = [shape for key, shape in shapes.items() if key in (0, 1, "src2")]
        try:
            return np.broadcast_shapes(*sources)
        except ValueError:
            raise InvalidArgumentError(f"the shapes {' and '.join(map(str, sources))} do not broadcast") from None

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, *options: Any) -> str | None:
        return next((desc.tag for desc in inputs if desc.dims == dims and 0 not in desc.strides), None)

    def aligned(self, inputs: Sequence[MemoryDesc], dims: Shape) -> list[MemoryDesc]:
        """The primitive wants one of the two to fill each dimension, which a condition alone may do here."""
        first, second = (with_rank(desc, len(dims)) for desc in inputs)
        is_filled = all(extent in pair for extent, *pair in zip(dims, first.dims, second.dims))
        return [first if is_filled else first.broadcast_to(dims) or first, second]

    def list_type(self, place: int, values: Any, model: DataType, *options: Any) -> DataType | None:
        """As in NumPy, a Python number yields to an array of its own kind. A comparison rounds it to that type."""
        if model.is_integer and type(values) is int:
            limits = np.iinfo(model.numpy)
            return model if limits.min <= values <= limits.max else None
        is_compared = isinstance(options[0], str) and options[0].removeprefix("binary_") in COMPARISONS
        return model if model.has_infinity and is_compared else super().list_type(place, values, model)

    def problem(self, operands: Operands, *options: Any) -> Problem:
        (first, second), condition = operands.inputs, operands.named.get("src2")
        condition = condition and with_rank(condition, first.rank)
        return BinaryProblem.forward(
            {"src0": first, "src1": second, "src2": condition, "dst": operands.output}, operands.attr, alg=options[0]
        )


class _Reorder(Operation):
    crosses_engines = True

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, *options: Any) -> str | None:
        return inputs[0].tag if is_one_of(options[0], ["any"]) else options[0]

    def problem(self, operands: Operands, *options: Any) -> Problem:
        (src,), dst, (tag,) = operands.inputs, operands.output, options
        if tag is not None and not dst.same_layout(
            MemoryDesc(dst.dims, dst.dtype, self.result_tag([src], dst.dims, tag))
        ):
            raise InvalidArgumentError(f"out is {dst} but the tag is {tag!r}; leave out the tag, or pass such an out")
        crossing = crossing_of(Engine(operands.places[0]).device, Engine(operands.places[-1]).device)
        return ReorderProblem.forward({"src": src, "dst": dst}, operands.attr, crossing=crossing)


_ELTWISE, _ELTWISE_BACKWARD, _REORDER = _Eltwise(), _EltwiseBackward(), _Reorder()
_BINARY, _BINARY_LIKE_SECOND = _Binary(model_place=0), _Binary(model_place=1)


def eltwise(
    x: Any,
    alg: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The function named `alg`, such as "gelu_tanh", of each element; then `dropout` and `post_ops`.

    A function that uses `alpha` or `beta` requires it, except relu. Integers take only relu, linear and clip, and give
    a float if a step can make a fraction. `out` may be `x`, and the last five options are those of `softmax`.
    """
    settings = _ELTWISE, (alg, alpha, beta), dtype, engine, impl, stream, (exactly(alpha), exactly(beta))
    return run(settings, (x,), out, extras_of(dropout=dropout, post_ops=post_ops))


def eltwise_backward(
    x: Any,
    dy: Any,
    alg: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x. For an `alg` that ends in "_use_dst_for_bwd", pass the forward result as `x`.

    `dy` broadcasts to the shape of `x`, and `out` may be either.
    """
    settings = _ELTWISE_BACKWARD, (alg, alpha, beta), dtype, engine, impl, stream, (exactly(alpha), exactly(beta))
    return run(settings, (x, dy), out, NO_EXTRAS)


def threshold(
    x: Any,
    t: float,
    v: float,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """`v` where x <= `t`, and x elsewhere. As in torch, NaN passes through."""
    t, v = real_number("t", t), real_number("v", v)
    return eltwise(x, "threshold", alpha=t, beta=v, out=out, dtype=dtype, engine=engine, impl=impl, stream=stream)


def threshold_backward(
    x: Any,
    dy: Any,
    t: float,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """0 where x <= `t`, and `dy` elsewhere."""
    t = real_number("t", t)
    return eltwise_backward(
        x, dy, "threshold", alpha=t, beta=0.0, out=out, dtype=dtype, engine=engine, impl=impl, stream=stream
    )


def powi(
    x: Any,
    n: int,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """x to the integer power `n`, by squaring and multiplying. Each `n` has a kernel of its own."""
    return eltwise(x, "powi", alpha=real_number("n", n), out=out, dtype=dtype, engine=engine, impl=impl, stream=stream)


def powi_backward(
    x: Any,
    dy: Any,
    n: int,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """n * powi(x, n - 1) * dy, and exactly 0 if `n` is 0."""
    return eltwise_backward(
        x, dy, "powi", alpha=real_number("n", n), out=out, dtype=dtype, engine=engine, impl=impl, stream=stream
    )


def binary(
    a: Any,
    b: Any,
    alg: str,
    *,
    condition: Any = None,
    post_ops: Iterable[PostOp] = (),
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """`alg`, such as "add", "max" or "ge", of each pair of elements. Shapes and types combine as in NumPy.

    A comparison gives 1 or 0, and "select" takes `a` where `condition` is not 0 and `b` elsewhere. Integers are exact,
    and saturate. Their "div" gives f64, or the nearest integer if `out` or `dtype` asks for one. `out` may be an input.
    """
    operation = _BINARY if is_array(a) or not is_array(b) else _BINARY_LIKE_SECOND
    extras = extras_of(post_ops=post_ops, operands=None if condition is None else {"src2": condition})
    return run((operation, (alg,), dtype, engine, impl, stream, None), (a, b), out, extras)


def reorder(
    x: Any,
    tag: str | None = None,
    *,
    result_scale: float | None = None,
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """A copy in the layout `tag`, by default row-major, times `result_scale` and divided by `dst_scale`.

    The shape stays the same. A blocked tag gives a `Memory`. `out` may lie on another engine than `x`. With the same
    type and no scales, the copy is bit for bit.
    """
    extras = extras_of(result_scale=result_scale, dst_scale=dst_scale)
    return run((_REORDER, (tag,), dtype, engine, impl, stream, None), (x,), out, extras)
