"""The public losses that take a row's whole distribution: log-probabilities, entropy, KL and soft targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch import arguments
from primlet.torch.arguments import axes_of, check_floats, common_type, pre_ops_of, result_type
from primlet.torch.ops import kl_divergence as kl_ops
from primlet.torch.ops import log_probs as log_probs_ops
from primlet.torch.ops import soft_cross_entropy as soft_ops
from primlet.torch.ops.direct import operator_function
from primlet.torch.ops.loss import Loss, with_axis
from primlet.torch.ops.operator import OperatorCall
from primlet.torch.ops.pre_ops import PreOps, real_type
from primlet.torch.sharded import distributions as sharded
from primlet.torch.sharded.groups import name_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


@operator_function(is_direct=False, may_return_pair=True)
def log_probs(
    logits: Tensor,
    labels: Tensor,
    dim: int = -1,
    *,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    mask: Tensor | None = None,
    return_entropy: bool = False,
    group: ProcessGroup | None = None,
    shard_start: int | None = None,
) -> OperatorCall:
    """`primlet.log_probs`, differentiable by `logits` and a tensor `temperature`. A label of -100 gives 0.

    `labels` lacks `dim`, or has any number of entries on it. The cap and the mask come first and, unlike in `softmax`,
    the temperature last. `return_entropy` gives (log_probs, entropy) from one read, both differentiable.

    With `group`, `logits` and `mask` hold the classes from `shard_start` on. The labels and the results cover all
    classes and are the same on every rank, as the results' gradients must be.
    """
    check_floats("logits", logits)
    axis, pre_ops = arguments.one_axis(logits, dim), pre_ops_of(None, temperature, softcap, mask=mask)
    check_labels(logits, labels, axis)
    arguments.check_shard(group, shard_start)
    given = logits, with_axis(labels, logits, axis), axis, real_type(logits.dtype), bool(return_entropy)

    def finish(outputs: Sequence[Tensor]) -> Tensor | tuple[Tensor, Tensor]:
        result = outputs[0] if labels.ndim == logits.ndim else outputs[0].squeeze(axis)
        return (result, outputs[1].squeeze(axis)) if return_entropy else result

    if group is None:
        return OperatorCall(log_probs_ops.LOG_PROBS, (*given, *pre_ops), finish)
    return OperatorCall(sharded.LOG_PROBS, (*given, name_of(group, pre_ops), shard_start, *pre_ops), finish)


def check_labels(logits: Tensor, labels: Tensor, axis: int) -> None:
    arguments.check_tensor("labels", labels)
    if labels.is_floating_point() or labels.is_complex() or labels.dtype == torch.bool:
        raise InvalidArgumentError(f"the labels are {labels.dtype} but must be integers, the indices of classes")
    rows, own = list(logits.shape), list(labels.shape)
    rows.pop(axis)
    if labels.ndim == logits.ndim:
        own.pop(axis)
    if own != rows:
        raise InvalidArgumentError(
            f"the labels have shape {tuple(labels.shape)} but must have {tuple(rows)}, one for each row of the logits "
            f"{tuple(logits.shape)}, or the logits' shape with any extent on axis {axis}; dim= names another axis"
        )


@operator_function(is_direct=False)
def entropy(
    logits: Tensor,
    dim: int | Sequence[int] = -1,
    *,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    mask: Tensor | None = None,
    group: ProcessGroup | None = None,
) -> OperatorCall:
    """`primlet.entropy`, differentiable. The options are those of `log_probs`, so the temperature comes last."""
    axes, pre_ops = _class_axes("logits", logits, dim), pre_ops_of(None, temperature, softcap, mask=mask)
    given, finish = (logits, axes, real_type(logits.dtype)), lambda outputs: outputs[0].squeeze(axes)
    if group is None:
        return OperatorCall(log_probs_ops.ENTROPY, (*given, *pre_ops), finish)
    return OperatorCall(sharded.ENTROPY, (*given, name_of(group, pre_ops), *pre_ops), finish)


@operator_function(is_direct=False)
def kl_divergence(
    p_logits: Tensor,
    q_logits: Tensor,
    dim: int | Sequence[int] = -1,
    *,
    temperature: Tensor | float | None = None,
    group: ProcessGroup | None = None,
) -> OperatorCall:
    """KL(p || q) for each row, differentiable by both logits and a tensor `temperature`, which divides both.

    To distil, pass the teacher as p. There is no factor of the squared temperature. With `group`, both logits are this
    rank's shards, and every rank gets the whole result and must pass back the same gradient for it.
    """
    axes, pre_ops = _class_axes("p_logits", p_logits, dim), pre_ops_of(None, temperature, None)
    check_floats("q_logits", q_logits, p_logits.shape, "that of p_logits,")
    given = p_logits, q_logits, axes, real_type(p_logits.dtype, q_logits.dtype)
    finish = lambda outputs: outputs[0].squeeze(axes)  # noqa: E731
    if group is None:
        return OperatorCall(kl_ops.FORWARD, (*given, *pre_ops), finish)
    return OperatorCall(sharded.KL_DIVERGENCE, (*given, name_of(group, pre_ops), *pre_ops), finish)


def _class_axes(name: str, logits: Tensor, dim: int | Sequence[int]) -> list[int]:
    check_floats(name, logits)
    if not logits.ndim:
        raise InvalidArgumentError(f"{name} is one number but must have an axis, along which the classes lie")
    return axes_of(logits, dim)


def with_soft_targets(
    logits: Tensor,
    labels: Tensor,
    axis: int,
    reduction: str,
    dtype: torch.dtype | None,
    inplace: bool,
    group: ProcessGroup | None,
    shard_start: int | None,
    loss: Loss,
    pre_ops: PreOps,
) -> OperatorCall:
    """The rest of `cross_entropy` for probabilities. As in torch, they have a say in the loss's type."""
    own = result_type(logits, dtype, is_loss=True)
    result = own if dtype is not None else common_type(own, labels.dtype)
    given = logits, labels, axis, real_type(logits.dtype, labels.dtype, result), inplace

    def finish(outputs: Sequence[Tensor]) -> Tensor:
        losses = outputs[0].squeeze(axis)
        return (losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()).to(result)

    if group is None:
        return OperatorCall(soft_ops.FORWARD, (*given, *loss, *pre_ops), finish)
    options = name_of(group, pre_ops), shard_start, *loss, *pre_ops
    return OperatorCall(sharded.SOFT_CROSS_ENTROPY, (*given, *options), finish)
