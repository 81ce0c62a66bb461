"""Layer norm and RMS norm. The backward pass finds the statistics again, so only x and the weight are saved."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.primitives.functions import norms as plain
from primlet.primitives.functions.operation import FunctionOperation
from primlet.torch.ops.batching import batch_first
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import real_type

_OPTIONS = "int[] axes, Scalar eps, Scalar weight_offset"
_FORWARD = f"Tensor? weight, Tensor? bias, {_OPTIONS}, ScalarType dtype"
_BACKWARD = f"Tensor? d_sum, Tensor? weight, {_OPTIONS}, ScalarType? weight_type, ScalarType? bias_type"
"""A parameter whose type is None gets no gradient."""


class _Options(NamedTuple):
    axes: Sequence[int]
    """The last ones, counted from the end."""
    eps: float
    weight_offset: float


class _RowMajorKernel(Kernel):
    """Models call `view` on the result of a norm whose input is transposed, since torch's is contiguous."""

    def result_strides(self, first: Tensor) -> tuple[int, ...]:
        return ()


class Norm:
    """One norm's operators. `with_residual` returns the norm of x + residual, and that sum in the type of x."""

    def __init__(self, name: str, forward: FunctionOperation, backward: FunctionOperation, *, centres: bool) -> None:
        self._centres = centres
        schema = f"{name}(Tensor x, {_FORWARD}) -> Tensor"
        self.forward: Operator[Tensor] = Operator(
            schema,
            _RowMajorKernel(schema, forward).run,
            _result,
            keep=_keep,
            gradient=lambda needs, dy, *kept: self._gradient(needs, dy, None, *kept),
            batched=self._batched,
        )

        schema = f"{name}_with_residual(Tensor x, Tensor residual, {_FORWARD}) -> (Tensor, Tensor)"
        self._run_with_residual = _RowMajorKernel(schema, forward, "residual_out").run
        self.with_residual: Operator[tuple[Tensor, Tensor]] = Operator(
            schema,
            self._with_residual,
            lambda x, *arguments: (_result(x, *arguments), x.new_empty(x.shape)),
            keep=lambda needs, outputs, x, residual, *arguments: _keep(needs, None, outputs[1], *arguments),
            gradient=self._gradient,
            differentiable_outputs=2,
            batched=self._batched_with_residual,
        )

        schema = f"{name}_backward(Tensor x, Tensor dy, {_BACKWARD}) -> (Tensor, Tensor, Tensor)"
        self._run_backward = Kernel(schema, backward, "diff_weight", "diff_bias").run
        self.backward: Operator[tuple[Tensor, ...]] = Operator(
            schema, self._backward, lambda x, *others: (torch.empty_like(x), *_parameter_gradients(x, *others))
        )

    def _with_residual(self, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        total = x.new_empty(x.shape)
        return self._run_with_residual(x, *arguments, total), total

    def _backward(self, *arguments: Any) -> tuple[Tensor, ...]:
        gradients = _parameter_gradients(*arguments)
        wanted = [None if dtype is None else each for each, dtype in zip(gradients, arguments[-2:])]
        return self._run_backward(*arguments, *wanted), *gradients

    def _gradient(
        self, needs: Needs, dy: Tensor | None, d_sum: Tensor | None, x: Tensor, weight: Tensor | None, *options: Any
    ) -> Gradients:
        if dy is None:  # only the sum was used
            dx, d_weight, d_bias = d_sum, None, None
        elif is_gradient_transformed():
            dx, d_weight, d_bias = self._gradient_in_torch(needs, dy, d_sum, x, weight, _Options(*options[:-2]))
        else:
            dx, d_weight, d_bias = self.backward(x, dy, d_sum, weight, *options)
        return {"x": dx, "residual": dx, "weight": d_weight, "bias": d_bias}

    def _gradient_in_torch(
        self, needs: Needs, dy: Tensor, d_sum: Tensor | None, x: Tensor, weight: Tensor | None, options: _Options
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Each is differentiable in turn, and autograd converts it to its input's type."""
        real, axes, extents = real_type(x.dtype, dy.dtype), tuple(options.axes), x.shape[-len(options.axes) :]

        def centred(values: Tensor) -> Tensor:
            return values - values.mean(axes, keepdim=True) if self._centres else values

        deviations, dy = centred(centred(x.to(real))), dy.to(real)  # the second takes off the first mean's rounding
        factor = (deviations.square().mean(axes, keepdim=True) + options.eps).rsqrt()
        normalised, scaled = deviations * factor, _scaled(dy, weight, options)
        dx = factor * (centred(scaled) - normalised * (scaled * normalised).mean(axes, keepdim=True))
        return (
            dx if d_sum is None else dx + d_sum,
            (dy * normalised).sum_to_size(extents) if "weight" in needs else None,
            dy.sum_to_size(extents) if "bias" in needs else None,
        )

    def _batched(
        self, size: int, dims: Sequence[Any], x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
    ) -> Tensor:
        x = batch_first(x, dims[0], size)
        if dims[1] is dims[2] is None:
            return self.forward(x, weight, bias, *options)
        # A kernel takes one weight and one bias, so torch applies each sample's own before the one rounding.
        axes, eps, _, dtype = options
        weight, bias = (_for_each_sample(each, dim, x.ndim) for each, dim in zip((weight, bias), dims[1:]))
        y = self.forward(x, None, None, axes, eps, 0.0, real_type(x.dtype, dtype))
        y = _scaled(y, weight, _Options(*options[:-1]))
        return (y if bias is None else y + bias).to(dtype)

    def _batched_with_residual(
        self, size: int, dims: Sequence[Any], x: Tensor, residual: Tensor, *arguments: Any
    ) -> tuple[Tensor, Tensor]:
        x, residual = batch_first(x, dims[0], size), batch_first(residual, dims[1], size)
        if dims[2] is dims[3] is None:
            return self.with_residual(x, residual, *arguments)
        total = (x + residual).to(x.dtype)
        return self._batched(size, (0, *dims[2:]), total, *arguments), total


def _result(x: Tensor, *arguments: Any) -> Tensor:
    return x.new_empty(x.shape, dtype=arguments[-1])


def _keep(needs: Needs, _: Any, x: Tensor, weight: Any, bias: Any, *options: Any) -> Sequence[Any]:
    types = weight.dtype if "weight" in needs else None, bias.dtype if "bias" in needs else None
    return x, weight, *options[:-1], *types


def _parameter_gradients(x: Tensor, *arguments: Any) -> list[Tensor]:
    """An operator must return a tensor, so one that is not wanted is empty."""
    *_, axes, _, _, weight_type, bias_type = arguments
    extents = x.shape[-len(axes) :]
    return [x.new_empty((0,) if dtype is None else extents, dtype=dtype) for dtype in (weight_type, bias_type)]


def _scaled(values: Tensor, weight: Tensor | None, options: _Options) -> Tensor:
    """The offset is added in the type of the values, never in a 16-bit weight's own."""
    return values if weight is None else values * (weight.to(values.dtype) + options.weight_offset)


def _for_each_sample(parameter: Tensor | None, dim: int | None, rank: int) -> Tensor | None:
    """So that it broadcasts to a batch of `rank`."""
    if parameter is None or dim is None:
        return parameter
    return parameter.movedim(dim, 0)[(slice(None), *[None] * (rank - parameter.ndim))]


LAYER_NORM = Norm("layer_norm", plain.LAYER_NORM, plain.LAYER_NORM_BACKWARD, centres=True)
RMS_NORM = Norm("rms_norm", plain.RMS_NORM, plain.RMS_NORM_BACKWARD, centres=False)
