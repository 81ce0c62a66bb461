"""The primitives for log-probabilities, entropy and the KL divergence."""

from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.checks import Axis
from primlet.pd.kinds.entropy import EntropyProblem
from primlet.pd.kinds.kl_divergence import KlDivergenceProblem
from primlet.pd.kinds.log_probs import LogProbsProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class LogProbsForward(Primitive):
    """dst = log_softmax(z) at the labels, where z is src after the pre-ops. The temperature comes after the cap."""

    _kind = "log_probs"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        labels: MemoryDesc,
        dst: MemoryDesc,
        axis: int = -1,
        *,
        entropy: MemoryDesc | None = None,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `dst` has the labels' shape, and `entropy` one for each row."""
        tensors = {"src": src, "labels": labels, "entropy": entropy, "dst": dst}
        return PrimitiveDesc._first(engine, LogProbsProblem.forward(tensors, attr, prop_kind, axes=axis), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        dst: Any,
        *,
        entropy: Any = None,
        temperature: Any = None,
        softcap: float | None = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class LogProbsBackward(Primitive):
    """diff_src = the gradient by the logits, from that of the log-probabilities and perhaps that of the entropy."""

    _kind, _is_forward = "log_probs", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        labels: MemoryDesc,
        axis: int = -1,
        *,
        diff_entropy: MemoryDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `diff_dst` has the labels' shape."""
        inputs = {"src": src, "labels": labels, "diff_dst": diff_dst, "diff_entropy": diff_entropy}
        problem = LogProbsProblem.backward(inputs | {"diff_src": diff_src}, attr, axes=axis)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        labels: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        diff_entropy: Any = None,
        temperature: Any = None,
        softcap: float | None = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run as (logits, labels, d_result, d_logits). `diff_src` may be `src`."""


class EntropyForward(Primitive):
    """dst = the entropy of softmax(z) for each row, where z is as in `LogProbsForward`."""

    _kind = "entropy"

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
        problem = EntropyProblem.forward({"src": src, "dst": dst}, attr, prop_kind, axes=axis)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        temperature: Any = None,
        softcap: float | None = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class EntropyBackward(Primitive):
    """diff_src = the gradient by the logits. It needs nothing from the forward call."""

    _kind, _is_forward = "entropy", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        axis: Axis = -1,
        *,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `diff_dst` has an element for each row."""
        tensors = {"src": src, "diff_dst": diff_dst, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, EntropyProblem.backward(tensors, attr, axes=axis), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        temperature: Any = None,
        softcap: float | None = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run as (logits, d_result, d_logits). `diff_src` may be `src`."""


class KlDivergenceForward(Primitive):
    """dst = KL(p || q) for each row, where src_p and src_q are the logits. The one pre-op is the temperature."""

    _kind = "kl_divergence"

    @staticmethod
    def pd(
        engine: Any,
        src_p: MemoryDesc,
        src_q: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `dst` has extent 1 on the axis, or lacks it."""
        problem = KlDivergenceProblem.forward({"src_p": src_p, "src_q": src_q, "dst": dst}, attr, prop_kind, axes=axis)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(self, src_p: Any, src_q: Any, dst: Any, *, temperature: Any = None, stream: Any = None) -> None:
        """Run on arrays laid out as the descriptors say."""


class KlDivergenceBackward(Primitive):
    """diff_src = the gradient by src_q, or with by="p" that by src_p. For both, give `diff_p` too."""

    _kind, _is_forward = "kl_divergence", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src_p: MemoryDesc,
        src_q: MemoryDesc,
        axis: Axis = -1,
        *,
        by: str = "q",
        diff_p: MemoryDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `diff_dst` has an element for each row."""
        tensors = {"src_p": src_p, "src_q": src_q, "diff_dst": diff_dst, "diff_p": diff_p, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, KlDivergenceProblem.backward(tensors, attr, axes=axis, by=by), impl)

    @runs_primitive
    def __call__(
        self,
        src_p: Any,
        src_q: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        diff_p: Any = None,
        temperature: Any = None,
        stream: Any = None,
    ) -> None:
        """Run as (p_logits, q_logits, d_result, d_logits). `diff_src` may be either of the logits."""
