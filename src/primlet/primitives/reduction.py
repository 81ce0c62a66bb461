"""The reduction primitive."""

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.kinds.reduction import ReductionProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class Reduction(Primitive):
    """dst = alg(src) over the axes where their extents differ, then the post-ops and one rounding."""

    _kind = "reduction"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        alg: str,
        *,
        p: float | None = None,
        eps: float = 0.0,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `alg`, `p` and `eps` are those of `reduce`.

        `dst` has the rank of `src`, and 1 in place of at least one other extent. With the format `any` it takes the
        layout of `src`. As in oneDNN, the norms take only floats, and the other algorithms ignore `p` and `eps`.
        """
        problem = ReductionProblem.forward({"src": src, "dst": dst}, attr, axes=None, alg=alg, p=p, eps=eps)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self, src: Any, dst: Any, *, post_op_args: Mapping[int, Any] | None = None, stream: Any = None
    ) -> None:
        """Run on arrays laid out as the descriptors say."""
