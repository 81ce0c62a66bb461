"""Reductions over any axes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from primlet.core.arguments import real_number
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp
from primlet.pd.checks import Axis
from primlet.pd.kinds.reduction import NORMS, ReductionProblem, checked_algorithm
from primlet.primitives.functions.operation import Descs, FunctionOperation
from primlet.primitives.request import Arguments, Shape
from primlet.primitives.signatures import runs


class _Reduce(FunctionOperation):
    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        """NumPy's."""
        dtype, alg = inputs[0].dtype, checked_algorithm(options["alg"])
        if dtype.is_float or alg in ("max", "min"):
            return dtype
        if alg not in ("sum", "mul"):
            return DataType.F64
        return DataType.U64 if dtype.is_integer and not dtype.is_signed_integer else DataType.S64

    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        return super().result_shape(shapes, _with_axes(options, len(shapes["src"])))

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        alg = checked_algorithm(options["alg"])
        if alg not in NORMS and (options["p"] is not None or real_number("eps", options["eps"])):
            raise InvalidArgumentError(f"{alg} takes neither p nor eps, which are for {', '.join(NORMS)}")
        return _with_axes(options, descs["src"].rank)


def _with_axes(options: Arguments, rank: int) -> Arguments:
    return options | {"axes": tuple(range(rank))} if options["axes"] is None else options


REDUCE = _Reduce(ReductionProblem, {"x": "src"})


@runs(REDUCE)
def reduce(
    x: Any,
    alg: str,
    axis: Axis | None = None,
    *,
    keepdims: bool = False,
    p: float | None = None,
    eps: float = 0.0,
    post_ops: Iterable[PostOp] = (),
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The "max", "min", "sum", "mul" or "mean" along `axis`, by default of all elements, or a norm; then `post_ops`.

    With A the sum of |x|^p, "norm_lp_max" is max(A, eps)^(1/p) and "norm_lp_sum" is (A + eps)^(1/p), and
    "norm_lp_power_p_max" and "norm_lp_power_p_sum" leave out the root. They require `p`.

    Result types are NumPy's. Integers are exact, and saturate. NaN passes through max and min. The operands of
    `post_ops` broadcast to the result, and the last five options are those of `softmax`.
    """
