"""The eltwise, binary and reorder primitives."""

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.dropout import Dropout
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp
from primlet.engines.engine import Engine
from primlet.pd.kinds.binary import BinaryProblem
from primlet.pd.kinds.eltwise import EltwiseProblem, data_name
from primlet.pd.kinds.reorder import ReorderProblem, crossing_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class EltwiseForward(Primitive):
    """dst = f(src; alpha, beta), then dropout, the post-ops and one rounding."""

    _kind = "eltwise"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        alg: str,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. A `dst` of format `any` takes the layout of `src`."""
        function = EltwiseOp(alg, alpha, beta)
        problem = EltwiseProblem.forward({"src": src, "dst": dst}, attr, prop_kind, function=function)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        dropout: Dropout | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` may be `src`."""


class EltwiseBackward(Primitive):
    """diff_src = diff_dst * f'(data), then the post-ops."""

    _kind, _is_forward = "eltwise", False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        data: MemoryDesc,
        alg: str,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        hint_fwd_pd: PrimitiveDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        `data` is the forward input, or the forward result for an `alg` that ends in "_use_dst_for_bwd". A gradient of
        format `any` takes its layout. `hint_fwd_pd` is for code ported from oneDNN; nothing needs it.
        """
        function = EltwiseOp(alg, alpha, beta)
        tensors = {data_name(function): data, "diff_dst": diff_dst, "diff_src": diff_src}
        return PrimitiveDesc._first(engine, EltwiseProblem.backward(tensors, attr, function=function), impl)

    @runs_primitive
    def __call__(
        self,
        data: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run as (x, dy, dx). `diff_src` may be either input."""


class Binary(Primitive):
    """dst = op(src0 * src0_scale, src1 * src1_scale), then the post-ops and one rounding."""

    _kind = "binary"

    @staticmethod
    def pd(
        engine: Any,
        src0: MemoryDesc,
        src1: MemoryDesc,
        dst: MemoryDesc,
        alg: str,
        *,
        src2: MemoryDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        The sources have the rank of `dst`, and an extent of 1 broadcasts. `src2` is the condition of "select". A tensor
        of format `any` follows `src0`.
        """
        problem = BinaryProblem.forward({"src0": src0, "src1": src1, "src2": src2, "dst": dst}, attr, alg=alg)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src0: Any,
        src1: Any,
        dst: Any,
        *,
        src2: Any = None,
        src0_scale: float | None = None,
        src1_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` may be a source of its own type and layout."""


class Reorder(Primitive):
    """dst = src * src_scale / dst_scale, in another layout or type, or on another engine."""

    _kind = "reorder"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        *,
        dst_engine: Any = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        With `dst_engine`, `src` lies on `engine` and `dst` there. The kernel then runs on `engine`, or on `dst_engine`
        if `engine` is the cpu, and the data crosses through the host.
        """
        source, target = Engine(engine), Engine(engine if dst_engine is None else dst_engine)
        crossing = crossing_of(source.device, target.device)
        problem = ReorderProblem.forward({"src": src, "dst": dst}, attr, crossing=crossing)
        return PrimitiveDesc._first(target if source.device.engine == "cpu" else source, problem, impl)

    @runs_primitive
    def __call__(
        self, src: Any, dst: Any, *, src_scale: float | None = None, dst_scale: float | None = None, stream: Any = None
    ) -> None:
        """Run on arrays laid out as the descriptors say."""
