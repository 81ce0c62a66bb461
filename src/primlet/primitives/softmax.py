"""The softmax primitives."""

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.dropout import Dropout
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.checks import Axis
from primlet.pd.kinds.softmax import SoftmaxProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class SoftmaxForward(Primitive):
    """The pre-ops, softmax, the source scale, dropout, the post-ops, the destination scale, and one rounding."""

    _kind = "softmax"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        alg: str = "softmax_accurate",
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        `alg` is "softmax_accurate", "softmax_log", "softmax_accurate_inf_as_zero", or "softmax_fast", which does not
        subtract the maximum. A `dst` of format `any` becomes dense in the order of `src`. `impl` keeps the
        implementations whose names contain it.
        """
        problem = SoftmaxProblem.forward({"src": src, "dst": dst}, attr, prop_kind, axes=axis, alg=alg)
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
        src_scale: float | None = None,
        dropout: Dropout | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` may be `src`.

        `post_op_args` maps a place in the chain to its array, or for "select" to the pair (operand, condition).
        """


class SoftmaxBackward(Primitive):
    """diff_src from the forward result and its gradient. Scales and post-ops apply to it in the forward order."""

    _kind, _is_forward = "softmax", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        alg: str = "softmax_accurate",
        *,
        src: MemoryDesc | None = None,
        diff_bias: MemoryDesc | None = None,
        hint_fwd_pd: PrimitiveDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        A gradient of format `any` takes the layout of `dst`. Only softcap needs `src`, the forward input. `diff_bias`
        adds an output for the bias's gradient. `hint_fwd_pd` is for code ported from oneDNN; nothing needs it.
        """
        tensors = {"dst": dst, "diff_dst": diff_dst, "src": src, "diff_bias": diff_bias, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, SoftmaxProblem.backward(tensors, attr, axes=axis, alg=alg), impl)

    @runs_primitive
    def __call__(
        self,
        dst: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        src: Any = None,
        diff_bias: Any = None,
        scale: float | None = None,
        temperature: Any = None,
        softcap: float | None = None,
        bias: Any = None,
        mask: Any = None,
        src_scale: float | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run as (y, dy, dx), where y is the softmax before any scale or post-op. `diff_src` may be `diff_dst`."""
