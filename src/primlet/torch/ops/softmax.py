"""Softmax and log-softmax."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.algorithms import SoftmaxAlg
from primlet.primitives.functions import softmax as plain
from primlet.primitives.request import Arguments, Request
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.direct import InputGradient
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, OperatorCall, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, real_type, wanted_bias_shape

_SCHEMA = f"softmax(Tensor x, int[] axes, bool is_log, bool inf_as_zero, ScalarType dtype, {SCHEMA}) -> Tensor"
_BACKWARD_SCHEMA = (
    "softmax_backward(Tensor y, Tensor dy, Tensor? x, int[] axes, bool is_log, ScalarType dtype, "
    f"SymInt[]? bias_shape, ScalarType bias_type, {SCHEMA}) -> (Tensor, Tensor)"
)


class _SoftmaxKernel(Kernel):
    def request(self, arguments: Arguments) -> Request:
        if arguments.pop("is_log"):
            arguments |= {"alg": SoftmaxAlg.LOG, "inf_as_zero": None}
        return super().request(arguments)


def backward_results(y: Tensor, dy: Tensor, x: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    _, _, dtype, bias_shape, bias_type, *_ = options
    return torch.empty_like(y, dtype=dtype), y.new_empty((0,) if bias_shape is None else bias_shape, dtype=bias_type)


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    y, _, _, _, _, _, bias_shape, bias_type, *_ = arguments
    d_bias = y.new_empty((0,) if bias_shape is None else bias_shape, dtype=bias_type)
    return _run_backward(*arguments, None if bias_shape is None else d_bias), d_bias


def keep(
    needs: Needs, y: Tensor, x: Tensor, axes: Sequence[int], is_log: bool, inf_as_zero: bool, *options: Any
) -> Sequence[Any]:
    """Attention's scores and bias are as large as the result, so they are let go unless a gradient reads them.

    A result that is too narrow for a temperature's or a wider bias's gradient is let go instead, and computed again.
    """
    pre_ops, real, learns_temperature = PreOps.ending(options), real_type(x.dtype, y.dtype), "temperatures" in needs
    dtype = real if learns_temperature else (x if x.is_floating_point() else y).dtype
    bias_shape, bias_type = wanted_bias_shape(needs, pre_ops), dtype if pre_ops.bias is None else pre_ops.bias.dtype
    settings = inf_as_zero, axes, is_log, dtype, bias_shape, bias_type
    if y.dtype != real and (learns_temperature or ("bias" in needs and bias_type.itemsize > y.dtype.itemsize)):
        return None, x, *settings, *pre_ops
    return y, x if pre_ops.softcap is not None or learns_temperature else None, *settings, None, *pre_ops[1:]


def _input_gradient(dy: Tensor, y: Tensor, axes: Any, is_log: bool, _: bool, __: Any, *pre_ops: Any) -> OperatorCall:
    return OperatorCall(BACKWARD, (y, dy, None, axes, is_log, y.dtype, None, y.dtype, *pre_ops))


def restored(
    forward: Callable[..., Tensor], y: Tensor | None, dy: Tensor, x: Any, inf_as_zero: bool, options: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    """y and dy, from what `keep` has kept."""
    if y is not None:
        return y, dy
    real = real_type(x.dtype, dy.dtype)
    return forward(x, *options[:2], inf_as_zero, real, *PreOps.ending(options)), dy.to(real)


def _gradient(needs: Needs, dy: Tensor, kept_y: Tensor | None, x: Any, inf_as_zero: bool, *options: Any) -> Gradients:
    axes, is_log, dtype, bias_shape, _, *fields = options
    pre_ops, (y, dy) = PreOps(*fields), restored(FORWARD, kept_y, dy, x, inf_as_zero, options)
    if is_gradient_transformed():
        real = real_type(dtype, y.dtype)
        terms, shares = gradient_terms(y.to(real), dy.to(real), is_log, pre_ops)
        dx, d_bias = pre_ops.gradients(terms - shares * terms.sum(tuple(axes), keepdim=True), x, bias_shape)
    else:
        dx, d_bias = BACKWARD(y, dy, None if pre_ops.softcap is None else x, *options)
    gradients = {"x": dx, "bias": d_bias}
    if "temperatures" in needs:
        gradients["temperatures"] = pre_ops.from_moments(_moments(y, dy, x, dx, axes, is_log, pre_ops))
    return gradients


def _moments(
    y: Tensor, dy: Tensor, x: Tensor, dx: Tensor, axes: Sequence[int], is_log: bool, pre_ops: PreOps
) -> Tensor:
    if pre_ops.softcap is not None:  # its slope is 0 at a large offset
        return moments(dx, x, axes)
    mean = moments(y.exp() if is_log else y, x, axes).detach().nan_to_num()
    if not is_log:
        return moments(dx, x, axes, mean)
    # A log-softmax's dx falls short of summing to 0 by the dy of its hidden entries.
    lost = dy.where(~pre_ops.hidden(x.isfinite(), False), 0.0).sum(tuple(axes), keepdim=True)
    return moments(dx, x, axes, mean) - mean * lost * pre_ops.factor(dx.dtype)


def gradient_terms(y: Tensor, dy: Tensor, is_log: bool, pre_ops: PreOps) -> tuple[Tensor, Tensor]:
    """The gradient by the logits is terms - shares * sum(terms), and the shares are the probabilities."""
    return (dy, y.exp()) if is_log else (y * pre_ops.hidden(dy), y)


_run_backward = _SoftmaxKernel(_BACKWARD_SCHEMA, plain.SOFTMAX_BACKWARD, "diff_bias").run
FORWARD: Operator[Tensor] = Operator(
    _SCHEMA,
    _SoftmaxKernel(_SCHEMA, plain.SOFTMAX).run,
    lambda x, axes, is_log, inf_as_zero, dtype, *_: torch.empty_like(x, dtype=dtype),
    keep=keep,
    gradient=_gradient,
    batched=lambda *arguments: over_rows(FORWARD, *arguments),
)
BACKWARD = Operator(_BACKWARD_SCHEMA, _backward, backward_results)
INPUT_GRADIENT = InputGradient(_input_gradient, unless=("bias", "softcap", "dtype", "autocast"), reads_output=True)
