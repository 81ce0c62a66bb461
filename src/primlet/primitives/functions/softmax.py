"""Softmax and log-softmax, forward and backward."""

from collections.abc import Iterable
from typing import Any

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arguments import checked_flag
from primlet.core.dropout import Dropout
from primlet.core.post_ops import PostOp
from primlet.pd.checks import Axis
from primlet.pd.kinds.softmax import SoftmaxProblem
from primlet.primitives.functions.operation import Descs, FunctionOperation, with_rank
from primlet.primitives.request import Arguments, Request, Shape
from primlet.primitives.signatures import runs


class _Forward(FunctionOperation):
    def request(self, arguments: Arguments) -> Request:
        if checked_flag("inf_as_zero", arguments.pop("inf_as_zero", False)):
            arguments["alg"] = SoftmaxAlg.INF_AS_ZERO
        return super().request(arguments)


class _Backward(FunctionOperation):
    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        diff_bias = {"diff_bias": with_rank(descs["diff_bias"], len(dims))} if "diff_bias" in descs else {}
        return super().aligned(descs, dims, options) | diff_bias


_NAMES = {"x": "src", "y": "dst", "dy": "diff_dst"}
SOFTMAX = _Forward(SoftmaxProblem, {"x": "src"}, alg=SoftmaxAlg.ACCURATE)
SOFTMAX_BACKWARD = _Backward(SoftmaxProblem, _NAMES, is_forward=False, alg=SoftmaxAlg.ACCURATE)


@runs(SOFTMAX)
def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    inf_as_zero: bool = False,
    result_scale: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """exp(z) / sum(exp(z)) along `axis`, which may be a tuple. The result has the array type and device of `x`.

    The pre-ops give z: x * `scale` / `temperature`; then `softcap` * tanh(z / `softcap`); plus `bias`; and -inf where
    `mask` is false or beyond the `causal` diagonal. Arrays broadcast, and a temperature may be one for each row.

    The softmax is multiplied by `result_scale`, passed through `dropout` and `post_ops`, divided by `dst_scale` and
    rounded once, to the type of `out`, else `dtype`, else `x`. Integers give f32, or f64 from 32 and 64 bits. A row of
    -inf gives NaN, or zeros with `inf_as_zero`. `out` may be `x`.

    The call runs where the data is, on its own queue. With `engine`, host arrays are copied there and back. `stream`
    is another queue of the same device, and `impl` keeps the implementations whose names contain it.
    """


@runs(FunctionOperation(SoftmaxProblem, {"x": "src"}, alg=SoftmaxAlg.LOG))
def log_softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    result_scale: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """z - log(sum(exp(z))) along `axis`, without forming the softmax. The options are those of `softmax`."""


@runs(SOFTMAX_BACKWARD)
def softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    x: Any = None,
    diff_bias: Any = None,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x, from y = softmax(x) before any scale, dropout or post-op, and the same pre-ops.

    Without pre-ops it is y * (dy - sum(y * dy)), and it is exactly 0 where masked. Only `softcap` needs `x`.
    `diff_bias` is an array of the bias's shape that receives its gradient. `dy` broadcasts to the shape of `y`, and
    has its type, or f32 beside 16 bits. `out` may be `dy`. The other options are those of `softmax`, and apply to the
    gradient.
    """


@runs(_Backward(SoftmaxProblem, _NAMES, is_forward=False, alg=SoftmaxAlg.LOG))
def log_softmax_backward(
    y: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    x: Any = None,
    diff_bias: Any = None,
    scale: float | None = None,
    temperature: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    causal: bool = False,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x, dy - exp(y) * sum(dy), from y = log_softmax(x). Otherwise as `softmax_backward`."""
