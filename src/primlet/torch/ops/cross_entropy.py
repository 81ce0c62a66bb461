"""Cross-entropy. Nothing passes from the forward call to the backward one but its arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.primitives.functions import losses as plain
from primlet.torch.ops import logsumexp, softmax
from primlet.torch.ops.batching import batch_first, with_batched_pre_ops
from primlet.torch.ops.direct import InputGradient
from primlet.torch.ops.inplace import may_overwrite
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.loss import LOSS_SCHEMA, Loss, along, split_options, with_axis
from primlet.torch.ops.operator import Gradients, Needs, Operator, OperatorCall, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, real_type, widened


def _result(x: Tensor, labels: Tensor, axis: int, reduction: str, dtype: torch.dtype, *_: Any) -> Tensor:
    return x.new_empty(labels.shape if reduction == "none" else (), dtype=dtype)


def _gradient(
    needs: Needs, d_loss: Tensor, x: Tensor, labels: Tensor, axis: int, reduction: str, inplace: bool, *options: Any
) -> Gradients:
    if inplace and may_overwrite(needs, x, labels, d_loss, *options):
        return {"x": _backward_into(x, labels, d_loss, axis, reduction, *options, x.detach())}
    loss, pre_ops = split_options(options)
    if is_gradient_transformed():
        dx = pre_ops.chained(_logit_gradient(x, labels, d_loss, axis, reduction, loss, pre_ops), x)
    else:
        dx = BACKWARD(widened(x, real_type(x.dtype, d_loss.dtype), needs), labels, d_loss, axis, reduction, *options)
    if "temperatures" not in needs:
        return {"x": dx}
    centre = _at_label(x, labels, axis).to(dx.dtype) if loss.is_shift_invariant(pre_ops) else None
    return {"x": dx, "temperatures": pre_ops.from_moments(moments(dx, x, [axis], centre))}


def _input_gradient(d_loss: Tensor, x: Tensor, labels: Tensor, axis: int, reduction: str, *rest: Any) -> OperatorCall:
    _, _, *options = rest
    return OperatorCall(BACKWARD, (x, labels, d_loss, axis, reduction, *options))


def _at_label(x: Tensor, labels: Tensor, axis: int) -> Tensor:
    index = with_axis(labels, x, axis).long().clamp(0, x.shape[axis] - 1)
    return x.detach().gather(axis, index).nan_to_num(0.0, 0.0, 0.0)


def _logit_gradient(
    x: Tensor, labels: Tensor, d_loss: Tensor, axis: int, reduction: str, loss: Loss, pre_ops: PreOps
) -> Tensor:
    real, classes = real_type(x.dtype, d_loss.dtype), x.shape[axis]
    d_losses, labels = with_axis(d_loss.to(real).expand(labels.shape), x, axis), with_axis(labels, x, axis)
    if reduction == "mean":
        d_losses = d_losses / loss.label_weights(labels, real).sum()
    x = x.where(loss.counts(labels), 0)  # an ignored row may hold anything
    d_losses = d_losses.where((labels.long() >= 0) & (labels.long() < classes), torch.nan)  # as the GPU kernels do
    total = logsumexp.FORWARD(x, [axis], real, *pre_ops) if loss.z_loss else 0.0
    slope, class_pull, label_pull = loss.factors(d_losses, labels, total, classes)
    pull = label_pull.where(along(torch.arange(classes, device=x.device), axis) == labels, 0.0)
    pull = pull + (class_pull if loss.weight is None else class_pull * along(loss.weight, axis))
    return slope * softmax.FORWARD(x, [axis], False, False, real, *pre_ops) - pull


def _batched(size: int, dims: Sequence[Any], x: Tensor, labels: Tensor, *arguments: Any) -> Any:
    axis, reduction, dtype, _, *options = arguments
    x, labels = batch_first(x, dims[0], size), batch_first(labels, dims[1], size)
    loss, pre_ops = split_options(with_batched_pre_ops(options, dims, x.ndim - 1))
    real, weight_dim = real_type(x.dtype, dtype), dims[-len(options)]
    if loss.weight is not None and weight_dim is not None:  # a kernel takes one set of weights
        given = pre_ops.temperatures
        temperatures = [None] * size if given is None else given.expand(size, *given.shape[1:]).unbind()
        samples = zip(x, labels, loss.weight.unbind(weight_dim), temperatures)
        losses = [
            FORWARD(row, label, axis, reduction, dtype, False, weight, *loss[1:], *pre_ops._replace(temperatures=each))
            for row, label, weight, each in samples
        ]
        return torch.stack(losses)
    row_losses = FORWARD(x, labels, axis, "none", real, False, *loss, *pre_ops)
    return loss.reduced(row_losses, labels, reduction, kept=1).to(dtype)


_OPTIONS = f"{LOSS_SCHEMA}, {SCHEMA}) -> Tensor"
_SCHEMA = f"cross_entropy(Tensor x, Tensor labels, int axis, str reduction, ScalarType dtype, bool inplace, {_OPTIONS}"
_BACKWARD_SCHEMA = f"cross_entropy_backward(Tensor x, Tensor labels, Tensor d_loss, int axis, str reduction, {_OPTIONS}"
FORWARD: Operator[Tensor] = Operator(
    _SCHEMA,
    Kernel(_SCHEMA, plain.CROSS_ENTROPY).run,
    _result,
    keep=lambda needs, result, x, labels, axis, reduction, dtype, *options: (x, labels, axis, reduction, *options),
    gradient=_gradient,
    batched=_batched,
)
BACKWARD = logsumexp.backward_operator(_BACKWARD_SCHEMA, plain.CROSS_ENTROPY_BACKWARD, typed_by=2)
_backward_into = Kernel(_BACKWARD_SCHEMA, plain.CROSS_ENTROPY_BACKWARD, "diff_src").run
INPUT_GRADIENT = InputGradient(_input_gradient, unless=("inplace_backward",))
