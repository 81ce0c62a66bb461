"""The gated activation's primitives."""

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp
from primlet.pd.kinds.gated import GatedProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class GatedForward(Primitive):
    """dst = f(gate; alpha, beta) * up * src_scale, then the post-ops, `dst_scale` and one rounding."""

    _kind = "gated"

    @staticmethod
    def pd(
        engine: Any,
        gate: MemoryDesc,
        up: MemoryDesc,
        dst: MemoryDesc,
        alg: str = "silu",
        alpha: float | None = None,
        beta: float | None = None,
        *,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. A tensor of format `any` is dense, in the order of `gate`."""
        function = EltwiseOp(alg, alpha, beta)
        problem = GatedProblem.forward({"gate": gate, "up": up, "dst": dst}, attr, prop_kind, function=function)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        gate: Any,
        up: Any,
        dst: Any,
        *,
        src_scale: float | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` may be either input."""


class GatedBackward(Primitive):
    """diff_gate = diff_dst * f'(gate) * up, and diff_up = diff_dst * f(gate), in one kernel."""

    _kind, _is_forward = "gated", False

    @staticmethod
    def pd(
        engine: Any,
        diff_gate: MemoryDesc,
        diff_dst: MemoryDesc,
        gate: MemoryDesc,
        up: MemoryDesc,
        alg: str = "silu",
        alpha: float | None = None,
        beta: float | None = None,
        *,
        diff_up: MemoryDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. A tensor of format `any` is dense, in the order of `gate`."""
        tensors = {"gate": gate, "up": up, "diff_dst": diff_dst, "diff_up": diff_up, "diff_gate": diff_gate}
        problem = GatedProblem.backward(tensors, attr, function=EltwiseOp(alg, alpha, beta))
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self, gate: Any, up: Any, diff_dst: Any, diff_gate: Any, *, diff_up: Any = None, stream: Any = None
    ) -> None:
        """Run on arrays laid out as the descriptors say. `diff_gate` may be any input, and `diff_up` none of them."""
