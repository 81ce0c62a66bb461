"""The public functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch import arguments, losses
from primlet.torch.arguments import Dims, axes_of, either, number, optional_number, pre_ops_of, result_type
from primlet.torch.ops import cross_entropy as cross_entropy_ops
from primlet.torch.ops import eltwise as eltwise_ops
from primlet.torch.ops import gated as gated_ops
from primlet.torch.ops import logsumexp as logsumexp_ops
from primlet.torch.ops import softmax as softmax_ops
from primlet.torch.ops.direct import operator_function
from primlet.torch.ops.inplace import may_give_up
from primlet.torch.ops.loss import with_axis
from primlet.torch.ops.norms import LAYER_NORM, RMS_NORM, Norm
from primlet.torch.ops.operator import OperatorCall, check_memory
from primlet.torch.ops.pre_ops import PreOps, real_type
from primlet.torch.sharded import cross_entropy as sharded_cross_entropy
from primlet.torch.sharded import rows as sharded_rows
from primlet.torch.sharded.groups import name_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


@operator_function(softmax_ops.INPUT_GRADIENT)
def softmax(
    x: Tensor,
    axis: Dims = None,
    *,
    dim: Dims = None,
    scale: float | None = None,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    inf_as_zero: bool = False,
    dtype: torch.dtype | None = None,
    group: ProcessGroup | None = None,
) -> OperatorCall:
    """`primlet.softmax`, differentiable by `x`, `bias` and a tensor `temperature`.

    `dim` is another name for `axis`, which by default is the last. With `group`, the axis is split over its ranks:
    `x`, `bias`, `mask` and the result are this rank's shards, and everything else is the same on all.
    """
    pre_ops = pre_ops_of(scale, temperature, softcap, bias, mask, causal)
    return _softmax(x, (axes_of(x, either(axis, dim)), False, inf_as_zero, result_type(x, dtype)), group, pre_ops)


@operator_function(softmax_ops.INPUT_GRADIENT)
def log_softmax(
    x: Tensor,
    axis: Dims = None,
    *,
    dim: Dims = None,
    scale: float | None = None,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    dtype: torch.dtype | None = None,
    group: ProcessGroup | None = None,
) -> OperatorCall:
    """`primlet.log_softmax`, differentiable. The options are those of `softmax`."""
    pre_ops = pre_ops_of(scale, temperature, softcap, bias, mask, causal)
    return _softmax(x, (axes_of(x, either(axis, dim)), True, False, result_type(x, dtype)), group, pre_ops)


def _softmax(x: Tensor, options: tuple[object, ...], group: ProcessGroup | None, pre_ops: PreOps) -> OperatorCall:
    """`options` are the axes, is_log, inf_as_zero and the result's type."""
    if group is None:
        return OperatorCall(softmax_ops.FORWARD, (x, *options, *pre_ops))
    return OperatorCall(sharded_rows.SOFTMAX, (x, *options, name_of(group, pre_ops), *pre_ops))


@operator_function(is_direct=False)
def logsumexp(
    x: Tensor,
    axis: Dims = None,
    *,
    dim: Dims = None,
    keepdims: bool = False,
    keepdim: bool = False,
    scale: float | None = None,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    dtype: torch.dtype | None = None,
    group: ProcessGroup | None = None,
) -> OperatorCall:
    """`primlet.logsumexp`, differentiable. `keepdim` is another name for `keepdims`; see `softmax` for the rest.

    With `group`, every rank gets the whole result, and must pass back the same gradient for it.
    """
    axes, dtype = axes_of(x, either(axis, dim)), result_type(x, dtype)
    pre_ops, real = pre_ops_of(scale, temperature, softcap, bias, mask, causal), real_type(x.dtype, dtype)

    def finish(result: Tensor) -> Tensor:
        result = result if keepdims or keepdim else result.squeeze(axes)
        return result if dtype == real else result.to(dtype)

    if group is None:
        return OperatorCall(logsumexp_ops.FORWARD, (x, axes, real, *pre_ops), finish)
    options = axes, real, name_of(group, pre_ops), *pre_ops
    return OperatorCall(sharded_rows.LOGSUMEXP, (x, *options), lambda outputs: finish(outputs[0]))


@operator_function(cross_entropy_ops.INPUT_GRADIENT)
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    axis: int | None = None,
    *,
    dim: int | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    scale: float | None = None,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
    inplace_backward: bool = False,
    group: ProcessGroup | None = None,
    shard_start: int | None = None,
) -> OperatorCall:
    """`primlet.cross_entropy`, differentiable by `logits` and a tensor `temperature`.

    Integer labels are class indices. Floating ones are a probability for each class, and get a gradient too.

    Without `axis` or `dim`, the classes lie on the last axis, or as in torch on axis 1 if the labels' shape says so.
    A shape that fits both is an error, and so are probabilities with more than two axes.

    `inplace_backward` lets the backward pass overwrite the logits with their gradient, so do not read them after it.
    It spares them if autograd has recorded another operation since they were made.

    With `group`, `logits` holds the classes from `shard_start` on, by default along the last axis. The labels, `weight`
    and the loss cover all classes and are the same on every rank, as the loss's gradient must be. Probabilities are
    split as the logits are.
    """
    is_soft, axis = isinstance(labels, Tensor) and labels.is_floating_point(), either(axis, dim)
    if is_soft:
        axis = arguments.soft_class_axis(logits, labels, axis)
    else:
        axis = arguments.class_axis(logits, labels, axis, is_sharded=group is not None)
    loss = arguments.loss_of(weight, ignore_index, label_smoothing, z_loss, reduction)
    pre_ops = pre_ops_of(scale, temperature, softcap)
    inplace = bool(inplace_backward) and may_give_up(logits)
    arguments.check_shard(group, shard_start)
    if is_soft:
        return losses.with_soft_targets(
            logits, labels, axis, reduction, dtype, inplace, group, shard_start, loss, pre_ops
        )
    dtype = result_type(logits, dtype, is_loss=True)
    if group is None:
        given = logits, labels, axis, reduction, dtype, inplace, *loss, *pre_ops
        return OperatorCall(cross_entropy_ops.FORWARD, given)

    options = axis, real_type(logits.dtype, dtype), inplace, name_of(group, pre_ops), shard_start, *loss, *pre_ops
    check_memory("labels", labels)
    return OperatorCall(
        sharded_cross_entropy.FORWARD,
        (logits, with_axis(labels, logits, axis), *options),
        lambda outputs: loss.reduced(outputs[0].reshape(labels.shape), labels, reduction).to(dtype),
    )


@operator_function(takes_residual=True)
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    dtype: torch.dtype | None = None,
) -> OperatorCall:
    """torch's `layer_norm`, rounded once. `weight` and `bias` may have any float type.

    With `residual`, it returns the norm of input + residual and that sum, both differentiable. `weight_offset` is added
    to the weight without rounding it to 16 bits.
    """
    axes = arguments.norm_axes(input, normalized_shape, weight, bias)
    return _norm(LAYER_NORM, input, residual, weight, bias, axes, eps, weight_offset, dtype)


@operator_function(takes_residual=True)
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    dtype: torch.dtype | None = None,
) -> OperatorCall:
    """torch's `rms_norm`, with the keywords of `layer_norm`. Gemma has a `weight_offset` of 1.

    As in torch, `eps` is by default the machine epsilon of f32, or of f64 for f64 inputs.
    """
    axes = arguments.norm_axes(input, normalized_shape, weight, None)
    if eps is None:
        eps = torch.finfo(real_type(input.dtype, getattr(residual, "dtype", input.dtype))).eps
    return _norm(RMS_NORM, input, residual, weight, None, axes, eps, weight_offset, dtype)


def _norm(
    norm: Norm,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    axes: list[int],
    eps: float,
    weight_offset: float,
    dtype: torch.dtype | None,
) -> OperatorCall:
    options = weight, bias, axes, number("eps", eps), number("weight_offset", weight_offset)
    if weight is None and weight_offset != 0:
        raise InvalidArgumentError(f"weight_offset is {weight_offset}, but there is no weight to add it to")
    operator, terms = (norm.forward, [x]) if residual is None else (norm.with_residual, arguments.summands(x, residual))
    return OperatorCall(operator, (*terms, *options, arguments.norm_type(terms[0], norm.forward.name, dtype)))


@operator_function()
def eltwise(x: Tensor, alg: str, *, alpha: float | None = None, beta: float | None = None) -> OperatorCall:
    """`primlet.eltwise`, differentiable. An `alg` that ends in "_use_dst_for_bwd" saves its result, not `x`."""
    return _eltwise(x, alg, optional_number("alpha", alpha), optional_number("beta", beta))


@operator_function()
def threshold(x: Tensor, t: float, v: float) -> OperatorCall:
    """`v` where x <= `t`, and x elsewhere; differentiable."""
    return _eltwise(x, "threshold", number("t", t), number("v", v))


@operator_function()
def powi(x: Tensor, n: int) -> OperatorCall:
    """x to the integer power `n`; differentiable."""
    return _eltwise(x, "powi", arguments.integer("n", n, 32), None)


def _eltwise(x: Tensor, alg: str, alpha: float | None, beta: float | None) -> OperatorCall:
    return OperatorCall(eltwise_ops.FORWARD, (x, alg, alpha, beta, arguments.eltwise_type(x, alg, alpha, beta)))


@operator_function(inputs=("gate", "up"))
def gated(
    gate: Tensor, up: Tensor, alg: str = "silu", *, alpha: float | None = None, beta: float | None = None
) -> OperatorCall:
    """eltwise(gate, alg) * up for two tensors of one shape, differentiable by both. It saves nothing but the two.

    "silu" gives SwiGLU, and "gelu" or "gelu_tanh" GeGLU.
    """
    function = alg, optional_number("alpha", alpha), optional_number("beta", beta)
    return OperatorCall(gated_ops.FORWARD, (gate, up, *function, arguments.gated_type(gate, up, alg)))
