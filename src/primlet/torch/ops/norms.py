"""Layer norm and RMS norm. The backward pass finds the statistics again, so only x and the weight are saved."""

from collections.abc import Sequence
from math import prod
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


class _Forward(NamedTuple):
    """The arguments that follow x and any residual."""

    weight: Any
    bias: Any
    axes: Sequence[int]
    """The last ones, counted from the end."""
    eps: float
    weight_offset: float
    dtype: torch.dtype


class _Backward(NamedTuple):
    """Those that follow x, dy and d_sum. A parameter whose type is None gets no gradient."""

    weight: Tensor | None
    axes: Sequence[int]
    eps: float
    weight_offset: float
    weight_type: torch.dtype | None
    bias_type: torch.dtype | None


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
            lambda x, residual, *arguments: (_result(x, *arguments), x.new_empty(x.shape)),
            keep=lambda needs, outputs, x, residual, *arguments: _keep(needs, None, outputs[1], *arguments),
            gradient=self._gradient,
            differentiable_outputs=2,
            batched=self._batched_with_residual,
        )

        schema = f"{name}_backward(Tensor x, Tensor dy, {_BACKWARD}) -> (Tensor, Tensor, Tensor)"
        self._run_backward = Kernel(schema, backward, "diff_weight", "diff_bias").run
        self.backward: Operator[tuple[Tensor, ...]] = Operator(
            schema,
            self._backward,
            lambda x, dy, d_sum, *kept: (torch.empty_like(x), *_parameter_gradients(x, _Backward(*kept))),
        )

    def _with_residual(self, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        total = x.new_empty(x.shape)
        return self._run_with_residual(x, *arguments, total), total

    def _backward(self, x: Tensor, dy: Tensor, d_sum: Tensor | None, *kept: Any) -> tuple[Tensor, ...]:
        given = _Backward(*kept)
        gradients, types = _parameter_gradients(x, given), (given.weight_type, given.bias_type)
        wanted = [None if dtype is None else each for each, dtype in zip(gradients, types)]
        return self._run_backward(x, dy, d_sum, *given, *wanted), *gradients

    def _gradient(self, needs: Needs, dy: Tensor | None, d_sum: Tensor | None, x: Tensor, *kept: Any) -> Gradients:
        if dy is None:  # only the sum was used
            dx, d_weight, d_bias = d_sum, None, None
        elif is_gradient_transformed():
            dx, d_weight, d_bias = self._gradient_in_torch(needs, dy, d_sum, x, _Backward(*kept))
        else:
            dx, d_weight, d_bias = self.backward(x, dy, d_sum, *kept)
        return {"x": dx, "residual": dx, "weight": d_weight, "bias": d_bias}

    def _gradient_in_torch(
        self, needs: Needs, dy: Tensor, d_sum: Tensor | None, x: Tensor, given: _Backward
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Each is differentiable in turn, and autograd converts it to its input's type."""
        real, axes, extents = real_type(x.dtype, dy.dtype), tuple(given.axes), x.shape[-len(given.axes) :]
        (normalised, factor), dy = self._normalised(x.to(real), axes, given.eps), dy.to(real)
        scaled = _scaled(dy, given.weight, given.weight_offset)
        dx = factor * (self._centred(scaled, axes) - normalised * (scaled * normalised).mean(axes, keepdim=True))
        return (
            dx if d_sum is None else dx + d_sum,
            (dy * normalised).sum_to_size(extents) if "weight" in needs else None,
            dy.sum_to_size(extents) if "bias" in needs else None,
        )

    def _normalised(self, x: Tensor, axes: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor]:
        """And each row's factor. Neither depends on the origin or the unit, which keep sums and squares in range."""
        if not x.numel():
            return x, x
        halves = x / 2  # so that no difference overflows
        if self._centres:
            fixed = halves.detach()
            origin = (fixed / prod(x.shape[dim] for dim in axes)).sum(axes, keepdim=True)
            halves = halves - origin.clamp(fixed.amin(axes, keepdim=True), fixed.amax(axes, keepdim=True))
        floor = eps**0.5 / 2
        unit = halves.detach().abs().amax(axes, keepdim=True).clamp(min=floor)
        deviations = self._centred(halves / unit, axes)
        factor = (deviations.square().mean(axes, keepdim=True) + (floor / unit).square()).rsqrt()
        return deviations * factor, factor / 2 / unit

    def _centred(self, values: Tensor, axes: tuple[int, ...]) -> Tensor:
        return values - values.mean(axes, keepdim=True) if self._centres else values

    def _batched(self, size: int, dims: Sequence[Any], x: Tensor, *arguments: Any) -> Tensor:
        x, given = batch_first(x, dims[0], size), _Forward(*arguments)
        if dims[1] is dims[2] is None:
            return self.forward(x, *given)
        # A kernel takes one weight and one bias, so torch applies each sample's own before the one rounding.
        weight, bias = _for_each_sample(given.weight, dims[1], x.ndim), _for_each_sample(given.bias, dims[2], x.ndim)
        bare = given._replace(weight=None, bias=None, weight_offset=0.0, dtype=real_type(x.dtype, given.dtype))
        y = _scaled(self.forward(x, *bare), weight, given.weight_offset)
        return (y if bias is None else y + bias).to(given.dtype)

    def _batched_with_residual(
        self, size: int, dims: Sequence[Any], x: Tensor, residual: Tensor, *arguments: Any
    ) -> tuple[Tensor, Tensor]:
        x, residual = batch_first(x, dims[0], size), batch_first(residual, dims[1], size)
        if dims[2] is dims[3] is None:
            return self.with_residual(x, residual, *arguments)
        total = (x + residual).to(x.dtype)
        return self._batched(size, (0, *dims[2:]), total, *arguments), total


def _result(x: Tensor, *arguments: Any) -> Tensor:
    return x.new_empty(x.shape, dtype=_Forward(*arguments).dtype)


def _keep(needs: Needs, _: Any, x: Tensor, *arguments: Any) -> Sequence[Any]:
    weight, bias, axes, eps, weight_offset, _ = _Forward(*arguments)
    types = weight.dtype if "weight" in needs else None, bias.dtype if "bias" in needs else None
    return x, *_Backward(weight, axes, eps, weight_offset, *types)


def _parameter_gradients(x: Tensor, given: _Backward) -> list[Tensor]:
    """An operator must return a tensor, so one that is not wanted is empty."""
    extents, types = x.shape[-len(given.axes) :], (given.weight_type, given.bias_type)
    return [x.new_empty((0,) if dtype is None else extents, dtype=dtype) for dtype in types]


def _scaled(values: Tensor, weight: Tensor | None, offset: float) -> Tensor:
    """The offset is added in the type of the values, never in a 16-bit weight's own."""
    return values if weight is None else values * (weight.to(values.dtype) + offset)


def _for_each_sample(parameter: Tensor | None, dim: int | None, rank: int) -> Tensor | None:
    """So that it broadcasts to a batch of `rank`."""
    if parameter is None or dim is None:
        return parameter
    return parameter.movedim(dim, 0)[(slice(None), *[None] * (rank - parameter.ndim))]


LAYER_NORM = Norm("layer_norm", plain.LAYER_NORM, plain.LAYER_NORM_BACKWARD, centres=True)
RMS_NORM = Norm("rms_norm", plain.RMS_NORM, plain.RMS_NORM_BACKWARD, centres=False)
