"""Layer norm and RMS norm, forward and backward."""

from collections.abc import Iterable, Mapping
from typing import Any

from primlet.core.algorithms import PropKind
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.post_ops import PostOp
from primlet.pd.checks import Axis
from primlet.pd.kinds.layer_normalization import LayerNormProblem
from primlet.primitives.functions.operation import Descs, FunctionOperation
from primlet.primitives.request import Arguments
from primlet.primitives.signatures import runs


class _Backward(FunctionOperation):
    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        has_weights = "diff_weight" in descs or "diff_bias" in descs
        return options | {"prop_kind": PropKind.BACKWARD if has_weights else PropKind.BACKWARD_DATA}


_NAMES = {"x": "src", "dy": "diff_dst", "d_residual": "diff_residual"}
LAYER_NORM = FunctionOperation(LayerNormProblem, _NAMES)
RMS_NORM = FunctionOperation(LayerNormProblem, _NAMES, is_rms=True)
LAYER_NORM_BACKWARD = _Backward(LayerNormProblem, _NAMES, is_forward=False)
RMS_NORM_BACKWARD = _Backward(LayerNormProblem, _NAMES, is_forward=False, is_rms=True)


@runs(LAYER_NORM)
def layer_norm(
    x: Any,
    axis: Axis = -1,
    *,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    residual: Any = None,
    residual_out: Any = None,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """weight * (x - mean) / sqrt(variance + eps) + bias along `axis`, which may be a tuple, rounded once.

    `weight` and `bias` have the extents of the axes. With `residual`, it normalises x + residual, rounded to the type
    of `x`, and writes that sum to `residual_out` if there is one. `out` and `residual_out` may each be `x` or
    `residual`. The scales, the post-ops and the last five options are those of `softmax`.
    """


@runs(RMS_NORM)
def rms_norm(
    x: Any,
    axis: Axis = -1,
    *,
    weight: Any = None,
    weight_offset: float = 0.0,
    eps: float = 1e-6,
    residual: Any = None,
    residual_out: Any = None,
    result_scale: float | None = None,
    post_ops: Iterable[PostOp] = (),
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """(weight + weight_offset) * x / sqrt(mean(x^2) + eps). Gemma has an offset of 1. Otherwise as `layer_norm`."""


@runs(LAYER_NORM_BACKWARD)
def layer_norm_backward(
    x: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    weight: Any = None,
    eps: float = 1e-5,
    diff_weight: Any = None,
    diff_bias: Any = None,
    d_residual: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x. It needs nothing from the forward call; after one with a residual, `x` is that sum.

    The arrays `diff_weight` and `diff_bias` receive their gradients, summed over the rows in a fixed order.
    `d_residual`, the gradient of `residual_out`, is added to the result. `out` may be `x`, `dy` or `d_residual`.
    """


@runs(RMS_NORM_BACKWARD)
def rms_norm_backward(
    x: Any,
    dy: Any,
    axis: Axis = -1,
    *,
    weight: Any = None,
    weight_offset: float = 0.0,
    eps: float = 1e-6,
    diff_weight: Any = None,
    d_residual: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient of `rms_norm` by x. Otherwise as `layer_norm_backward`."""
