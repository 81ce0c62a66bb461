"""Logsumexp and cross-entropy, forward and backward."""

import numbers
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from primlet.core.arguments import is_one_of, real_number
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.arrays.numbers import Number
from primlet.core.arrays.registry import describe
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.fused_options import FINITE
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.checks import Axis, checked_axes
from primlet.pd.kinds.cross_entropy import CrossEntropyProblem, Loss
from primlet.pd.kinds.logsumexp import LogsumexpProblem
from primlet.pd.kinds.soft_cross_entropy import SoftCrossEntropyProblem
from primlet.pd.rows import without_axes
from primlet.primitives.functions import promotion
from primlet.primitives.functions.operation import Descs, FunctionOperation, broadcast_to_rows
from primlet.primitives.request import Arguments, Request, Shape, shape_of
from primlet.primitives.signatures import runs


class _LogsumexpBackward(FunctionOperation):
    number_operands = "dst", "diff_dst"

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        return descs | {"diff_dst": descs["diff_dst"].broadcast_to(descs["dst"].dims) or descs["diff_dst"]}


class SoftCrossEntropy(FunctionOperation):
    """For labels that are probabilities."""

    number_operands = ("diff_dst",)

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        """As in torch, the labels have a say in the loss's."""
        own = super().result_type(inputs, options)
        return promotion.common_float(own, inputs[1].dtype) if self.is_forward else own

    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        shape = shapes["src"]
        if not self.is_forward:
            return shape
        axes = checked_axes(SoftCrossEntropyProblem.kind, options["axes"], len(shape) or 1)
        return without_axes(shape, axes) if is_one_of(options["reduction"], ["none"]) else ()

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        if self.is_forward or not is_one_of(options["reduction"], ["none"]):
            return descs
        return descs | {"diff_dst": broadcast_to_rows(descs["diff_dst"], dims, options["axes"])}

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        return {"axes": options.pop("axes"), "all_classes": options.pop("all_classes", None), "loss": Loss(**options)}


class _Labelled(FunctionOperation):
    """For class indices. It hands probabilities on."""

    def __init__(self, *, is_forward: bool) -> None:
        super().__init__(CrossEntropyProblem, _LOSS_NAMES, is_forward=is_forward)
        self._soft = SoftCrossEntropy(SoftCrossEntropyProblem, _LOSS_NAMES, is_forward=is_forward)
        self.value_names |= self._soft.value_names

    def request(self, arguments: Arguments) -> Request:
        request = self._request_for_indices(arguments)
        logits, labels = request.arrays["src"], request.arrays["labels"]
        if describe(labels).desc.dtype.is_float and shape_of(labels) == shape_of(logits):
            return self._soft.request(arguments)
        if "diff_labels" in request.values:
            raise InvalidArgumentError("diff_labels is given, but only labels that are probabilities have a gradient")
        return request

    def _request_for_indices(self, arguments: Arguments) -> Request:
        return super().request(arguments)

    def list_type(self, name: str, value: Any, model: DataType, options: Arguments) -> DataType | None:
        return None if name == "labels" else super().list_type(name, value, model, options)

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        axes = options.pop("axes")
        return {"axes": axes, "loss": Loss(**options)}


class _CrossEntropy(_Labelled):
    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        return shapes["labels"] if is_one_of(options["reduction"], ["none"]) else ()


class _CrossEntropyBackward(_Labelled):
    number_operands = ("diff_dst",)

    def _request_for_indices(self, arguments: Arguments) -> Request:
        if (d_loss := arguments["diff_dst"]) is None:
            raise InvalidArgumentError("d_loss is None but must be the loss's gradient, such as 1.0")
        # A scale must be finite, and an overflowed loss scale is not, so it goes the way of an array.
        if isinstance(d_loss, numbers.Real) and FINITE.limits(DataType.F32).hold(real_number("d_loss", d_loss)):
            arguments = {"src_scale" if name == "diff_dst" else name: value for name, value in arguments.items()}
        request = super()._request_for_indices(arguments)
        if isinstance(number := request.arrays.get("diff_dst"), Number):
            request.arrays["diff_dst"] = number._replace(alike=(inf, -inf))  # the next may well be finite
        return request

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        if "diff_dst" not in descs or not is_one_of(options["reduction"], ["none"]):
            return descs
        return descs | {"diff_dst": descs["diff_dst"].broadcast_to(descs["labels"].dims) or descs["diff_dst"]}


_NAMES = {"x": "src", "result": "dst", "d_result": "diff_dst"}
_LOSS_NAMES = {"logits": "src", "d_loss": "diff_dst"}
LOGSUMEXP = FunctionOperation(LogsumexpProblem, {"x": "src"})
LOGSUMEXP_BACKWARD = _LogsumexpBackward(LogsumexpProblem, _NAMES, is_forward=False)
SHARD_BACKWARD = _LogsumexpBackward(LogsumexpProblem, _NAMES, is_forward=False, is_shard=True)
"""d_result * exp(z - result), through the pre-ops, for rows of which x holds only a part. It is not public."""
CROSS_ENTROPY, CROSS_ENTROPY_BACKWARD = _CrossEntropy(is_forward=True), _CrossEntropyBackward(is_forward=False)


@runs(LOGSUMEXP)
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


@runs(LOGSUMEXP_BACKWARD)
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


@runs(CROSS_ENTROPY)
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

    Floating `labels` of the logits' shape are soft targets, a probability for each class. Their mean is over the rows.
    """


@runs(CROSS_ENTROPY_BACKWARD)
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
    diff_labels: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `logits`, given the loss's own: a number, or an array that broadcasts to the loss.

    An ignored row's gradient is exactly 0. `out` may be `logits`. The options are those of `cross_entropy`.
    For soft targets, the same kernel writes the gradient by the labels to `diff_labels`, an array of their shape.
    """
