"""The softmax primitives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.pd.softmax_problem import Axis, backward_problem, forward_problem
from primlet.primitives.primitive import Primitive


class SoftmaxForward(Primitive):
    """dst = softmax(src), then the source scale, the post-ops, the destination scale, and one rounding."""

    _problem_kind, _inputs = "softmax", ("src",)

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

        `alg` is "softmax_accurate", "softmax_log" or "softmax_accurate_inf_as_zero". A `dst` of format `any` becomes
        dense in the order of `src`. `impl` keeps the implementations whose names contain it.
        """
        problem = forward_problem(src, dst, axis, alg, prop_kind, Attr() if attr is None else attr)
        return PrimitiveDesc._first(engine, problem, impl)

    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        src_scale: float | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` may be `src`.

        `post_op_args` maps a place in the chain to its array, or for "select" to the pair (operand, condition).
        """
        self._execute([src, dst], src_scale, dst_scale, post_op_args, stream)


class SoftmaxBackward(Primitive):
    """diff_src from the forward result and its gradient. Scales and post-ops apply to it in the forward order."""

    _problem_kind, _inputs = "softmax", ("dst", "diff_dst")

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        alg: str = "softmax_accurate",
        *,
        hint_fwd_pd: PrimitiveDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        A gradient of format `any` takes the layout of `dst`. `hint_fwd_pd` is for code ported from oneDNN; no
        implementation needs it.
        """
        problem = backward_problem(diff_src, diff_dst, dst, axis, alg, Attr() if attr is None else attr)
        return PrimitiveDesc._first(engine, problem, impl)

    def __call__(
        self,
        dst: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        src_scale: float | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run as (y, dy, dx), where y is the softmax before any scale or post-op. `diff_src` may be `diff_dst`."""
        self._execute([dst, diff_dst, diff_src], src_scale, dst_scale, post_op_args, stream)
