"""The logsumexp and cross-entropy primitives."""

from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.checks import Axis, check_descriptors
from primlet.pd.kinds.cross_entropy import CrossEntropyProblem, Loss
from primlet.pd.kinds.logsumexp import LogsumexpProblem
from primlet.pd.kinds.soft_cross_entropy import SoftCrossEntropyProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class LogsumexpForward(Primitive):
    """dst = log(sum(exp(z))) for each row, where z is src after the pre-ops."""

    _kind = "logsumexp"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `dst` has extent 1 on the axis, or lacks it."""
        problem = LogsumexpProblem.forward({"src": src, "dst": dst}, attr, prop_kind, axes=axis)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        bias: Any = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class LogsumexpBackward(Primitive):
    """diff_src = diff_dst * softmax(z), through the pre-ops. The rounding of dst does not reach it."""

    _kind, _is_forward = "logsumexp", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        *,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. A `diff_src` of format `any` takes the layout of `src`."""
        tensors = {"src": src, "dst": dst, "diff_dst": diff_dst, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, LogsumexpProblem.backward(tensors, attr, axes=axis), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        bias: Any = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run as (x, result, d_result, dx). `diff_src` may be `src`."""


class CrossEntropyForward(Primitive):
    """dst = the loss of the logits src for integer labels. The options are those of `cross_entropy`."""

    _kind = "cross_entropy"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        labels: MemoryDesc,
        dst: MemoryDesc,
        axis: int = -1,
        *,
        weight: MemoryDesc | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        reduction: str = "mean",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. Without a reduction, `dst` has an element for each row."""
        loss = Loss(ignore_index, label_smoothing, z_loss, reduction)
        tensors = {"src": src, "labels": labels, "weight": weight, "dst": dst}
        problem = CrossEntropyProblem.forward(tensors, attr, prop_kind, axes=axis, loss=loss)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        dst: Any,
        *,
        weight: Any = None,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class CrossEntropyBackward(Primitive):
    """diff_src = the gradient by the logits, times the source scale. It needs nothing from the forward call."""

    _kind, _is_forward = "cross_entropy", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        labels: MemoryDesc,
        axis: int = -1,
        *,
        weight: MemoryDesc | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        reduction: str = "mean",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `diff_dst` has the shape of the loss."""
        check_descriptors("cross_entropy", {"diff_dst": diff_dst})
        loss = Loss(ignore_index, label_smoothing, z_loss, reduction)
        tensors = {"src": src, "labels": labels, "diff_dst": diff_dst, "weight": weight, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, CrossEntropyProblem.backward(tensors, attr, axes=axis, loss=loss), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        weight: Any = None,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        src_scale: float | None = None,
        stream: Any = None,
    ) -> None:
        """Run as (logits, labels, d_loss, d_logits). `diff_src` may be `src`."""


class SoftCrossEntropyForward(Primitive):
    """dst = the loss of the logits src for labels of their shape, which are a probability for each class."""

    _kind = "soft_cross_entropy"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        labels: MemoryDesc,
        dst: MemoryDesc,
        axis: int = -1,
        *,
        weight: MemoryDesc | None = None,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        reduction: str = "mean",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. Without a reduction, `dst` has an element for each row."""
        loss = Loss(label_smoothing=label_smoothing, z_loss=z_loss, reduction=reduction)
        tensors = {"src": src, "labels": labels, "weight": weight, "dst": dst}
        problem = SoftCrossEntropyProblem.forward(tensors, attr, prop_kind, axes=axis, loss=loss)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        dst: Any,
        *,
        weight: Any = None,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class SoftCrossEntropyBackward(Primitive):
    """diff_src = the gradient by the logits, and if it is asked for, diff_labels = that by the probabilities."""

    _kind, _is_forward = "soft_cross_entropy", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        labels: MemoryDesc,
        axis: int = -1,
        *,
        diff_labels: MemoryDesc | None = None,
        weight: MemoryDesc | None = None,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        reduction: str = "mean",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `diff_dst` has the shape of the loss."""
        loss = Loss(label_smoothing=label_smoothing, z_loss=z_loss, reduction=reduction)
        tensors = {"src": src, "labels": labels, "diff_dst": diff_dst, "weight": weight}
        outputs = {"diff_labels": diff_labels, "diff_src": diff_src}
        problem = SoftCrossEntropyProblem.backward(tensors | outputs, attr, axes=axis, loss=loss)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        diff_labels: Any = None,
        weight: Any = None,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        stream: Any = None,
    ) -> None:
        """Run as (logits, labels, d_loss, d_logits). `diff_src` may be `src`."""
