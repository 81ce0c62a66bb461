"""Gated activations, such as SwiGLU and GeGLU."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp, PostOp
from primlet.pd.kinds.gated import GatedProblem
from primlet.primitives.functions.operation import Descs, FunctionOperation
from primlet.primitives.functions.promotion import common_float
from primlet.primitives.request import Arguments
from primlet.primitives.signatures import runs


class _Gated(FunctionOperation):
    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        """The gate's gradient has the gate's type."""
        return common_float(inputs[0].dtype, inputs[1].dtype) if self.is_forward else inputs[0].dtype

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        return {"function": EltwiseOp(**options)}


GATED, GATED_BACKWARD = _Gated(GatedProblem, {}), _Gated(GatedProblem, {"dy": "diff_dst"}, is_forward=False)


@runs(GATED)
def gated(
    gate: Any,
    up: Any,
    alg: str = "silu",
    *,
    alpha: float | None = None,
    beta: float | None = None,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """eltwise(gate, alg) * up, rounded once. "silu" gives SwiGLU, and "gelu" or "gelu_tanh" GeGLU.

    Both hold floats, and `up` broadcasts to the shape of `gate`. `out` may be either. The options from `result_scale`
    on are those of `softmax`.
    """


@runs(GATED_BACKWARD)
def gated_backward(
    gate: Any,
    up: Any,
    dy: Any,
    alg: str = "silu",
    *,
    alpha: float | None = None,
    beta: float | None = None,
    diff_up: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `gate`. The same kernel writes that by `up` to `diff_up`, an array of the gate's shape.

    `up` and `dy` broadcast to that shape. `out` may be any of the three inputs, and `diff_up` none of them.
    """
