"""Logsumexp and cross-entropy, forward and backward."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from primlet.core.arguments import exactly, is_one_of, real_number
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.floats import float_format
from primlet.pd.checks import Axis, checked_axes
from primlet.pd.kinds.cross_entropy import CrossEntropyProblem, Loss
from primlet.pd.kinds.logsumexp import LogsumexpProblem
from primlet.pd.problem import Problem
from primlet.pd.rows import with_unit_axes, without_axes
from primlet.primitives.extras import checked_flag, extras_of
from primlet.primitives.functions.softmax import Promoting
from primlet.primitives.request import Operands, Shape
from primlet.primitives.shortcuts import run


class _PerRow(Promoting):
    """Its first input is the logits, and its others have one element for each row."""

    def aligned(self, inputs: Sequence[MemoryDesc], dims: Shape) -> list[MemoryDesc]:
        return list(inputs)


class _Logsumexp(_PerRow):
    def result_shape(self, shapes: Mapping[int | str, Shape], *options: Any) -> Shape:
        axis, keepdims = options
        axes = checked_axes("logsumexp", axis, len(shapes[0]) or 1)
        return (with_unit_axes if keepdims else without_axes)(shapes[0], axes)

    def problem(self, operands: Operands, *options: Any) -> Problem:
        return LogsumexpProblem.forward(
            {"src": operands.inputs[0], "dst": operands.output, **operands.named}, operands.attr, axes=options[0]
        )


class _LogsumexpBackward(_PerRow):
    number_places = (1, 2)

    def __init__(self, *, is_shard: bool) -> None:
        self.is_shard = is_shard

    def problem(self, operands: Operands, *options: Any) -> Problem:
        src, dst, diff_dst = operands.inputs
        diff_dst = diff_dst.broadcast_to(dst.dims) or diff_dst
        return LogsumexpProblem.backward(
            {"src": src, "dst": dst, "diff_dst": diff_dst, "diff_src": operands.output},
            operands.attr,
            axes=options[0],
            is_shard=self.is_shard,
        )


class _Labelled(_PerRow):
    def list_type(self, place: int, values: Any, model: DataType, *options: Any) -> DataType | None:
        return None if place == 1 else super().list_type(place, values, model, *options)


class _CrossEntropy(_Labelled):
    def result_shape(self, shapes: Mapping[int | str, Shape], *options: Any) -> Shape:
        return shapes[1] if is_one_of(options[-1], ["none"]) else ()

    def problem(self, operands: Operands, *options: Any) -> Problem:
        (src, labels), (axis, *loss), weight = operands.inputs, options, operands.named.get("weight")
        return CrossEntropyProblem.forward(
            {"src": src, "labels": labels, "weight": weight, "dst": operands.output},
            operands.attr,
            axes=axis,
            loss=Loss(*loss),
        )


class _CrossEntropyBackward(_Labelled):
    def problem(self, operands: Operands, *options: Any) -> Problem:
        (src, labels), (axis, *given), named = operands.inputs, options, operands.named
        loss, d_loss = Loss(*given), named.get("diff_dst")
        if d_loss and loss.reduction == "none":
            d_loss = d_loss.broadcast_to(labels.dims) or d_loss
        return CrossEntropyProblem.backward(
            {**named, "src": src, "labels": labels, "diff_dst": d_loss, "diff_src": operands.output},
            operands.attr,
            axes=axis,
            loss=loss,
        )


_LARGEST_SCALE = float_format(DataType.F32).largest
_LOGSUMEXP = _Logsumexp()
_LOGSUMEXP_BACKWARD, _SHARD_BACKWARD = _LogsumexpBackward(is_shard=False), _LogsumexpBackward(is_shard=True)
_CROSS_ENTROPY, _CROSS_ENTROPY_BACKWARD = _CrossEntropy(), _CrossEntropyBackward()


def logsumexp(
    x: Any,
    axis: Axis = -1,
    *,
    keepdims: bool = False,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """log(sum(exp(z))) along `axis`, in one read of `x`. The pre-ops and the other options are those of `softmax`.

    As in SciPy, a row with +inf gives +inf, and one that is empty or all -inf gives -inf.
    """
    settings = _LOGSUMEXP, (axis, checked_flag("keepdims", keepdims)), dtype, engine, impl, stream, exactly(axis)
    return run(settings, (x,), out, extras_of(scale, temperature, softcap, bias, mask, causal))


def logsumexp_in_parts(x: Any, axis: Axis, peak: Any, log_total: Any, impl: str | None = None, **pre_ops: Any) -> None:
    """Fills in each row's largest logit and log(sum(exp(z - peak))), which a large peak would round away in their sum.

    It is not public. The rows must not be empty, and the outputs keep the axes.
    """
    settings = _LOGSUMEXP, (axis, True), None, None, impl, None, exactly(axis)
    run(settings, (x,), log_total, extras_of(**pre_ops, operands={"peak_dst": peak}))


def logsumexp_backward(
    x: Any,
    result: Any,
    d_result: Any,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x: d_result * softmax(z), through the pre-ops, and exactly 0 where masked or in a row of -inf.

    `result` may have kept its axes or not, and `d_result` broadcasts to it. The probabilities come from `x` alone, so
    the rounding of `result` does not matter. `out` may be `x`.
    """
    settings = _LOGSUMEXP_BACKWARD, (axis,), dtype, engine, impl, stream, exactly(axis)
    return run(settings, (x, result, d_result), out, extras_of(scale, temperature, softcap, bias, mask, causal))


def logsumexp_backward_of_shard(
    x: Any, peak: Any, slope: Any, axis: Axis, out: Any, engine: Any = None, impl: str | None = None, **pre_ops: Any
) -> Any:
    """slope * exp(z - peak), through the pre-ops, for rows of which `x` holds only a part. It is not public."""
    settings = _SHARD_BACKWARD, (axis,), None, engine, impl, None, exactly(axis)
    return run(settings, (x, peak, slope), out, extras_of(**pre_ops))


def cross_entropy(
    logits: Any,
    labels: Any,
    axis: int = -1,
    *,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The loss for integer `labels`, one for each row along `axis`. The probabilities are never stored.

    `weight`, `ignore_index`, `label_smoothing` and `reduction` ("none", "mean" or "sum") are torch's. Each row that is
    not ignored gains `z_loss` times its squared logsumexp, before the reduction. A label out of range is an error,
    unless the labels lie on a device, where it makes its row's loss NaN. The other options are those of `softmax`.
    """
    options = axis, ignore_index, label_smoothing, z_loss, reduction
    settings = _CROSS_ENTROPY, options, dtype, engine, impl, stream, exactly(options)
    return run(settings, (logits, labels), out, extras_of(scale, temperature, softcap, operands={"weight": weight}))


def cross_entropy_backward(
    logits: Any,
    labels: Any,
    d_loss: Any,
    axis: int = -1,
    *,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `logits`, given the loss's own: a number, or an array that broadcasts to the loss.

    An ignored row's gradient is exactly 0. `out` may be `logits`. The options are those of `cross_entropy`.
    """
    if d_loss is None:
        raise InvalidArgumentError("d_loss is None but must be the loss's gradient, such as 1.0")
    options = axis, ignore_index, label_smoothing, z_loss, reduction
    settings = _CROSS_ENTROPY_BACKWARD, options, dtype, engine, impl, stream, exactly(options)
    # A scale must be finite, and an overflowed loss scale is not, so it goes the way of an array.
    is_scale = isinstance(d_loss, numbers.Real) and abs(real_number("d_loss", d_loss)) <= _LARGEST_SCALE
    number, array = (d_loss, None) if is_scale else (None, d_loss)
    extras = extras_of(scale, temperature, softcap, result_scale=number, operands={"diff_dst": array, "weight": weight})
    return run(settings, (logits, labels), out, extras)
