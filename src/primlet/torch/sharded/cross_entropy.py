"""Sharded cross-entropy, as a loss for each row. Labels have extent 1 on the axis here."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, SumOp
from primlet.pd.kinds import cross_entropy as problems
from primlet.primitives.functions import losses as plain
from primlet.primitives.functions.elementwise import binary
from primlet.torch.ops.batching import batch_first, with_batched_pre_ops
from primlet.torch.ops.inplace import may_overwrite
from primlet.torch.ops.logsumexp import shard_backward_into
from primlet.torch.ops.loss import LOSS_SCHEMA, Loss, along, split_options
from primlet.torch.ops.operator import Gradients, Needs, Operator, check_devices, check_memory
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, widened
from primlet.torch.sharded.parts import Parts
from primlet.torch.sharded.rows import temperature_gradient
from primlet.torch.sharded.shards import Shard, checked_class_count, wrong_labels


def _results(x: Tensor, labels: Tensor, axis: int, real: torch.dtype, *_: Any) -> tuple[Tensor, ...]:
    """The losses, the two parts of the logsumexps, and the number of classes."""
    return tuple(x.new_empty(shape, dtype=real) for shape in [*[labels.shape] * 3, ()])


def _forward(
    x: Tensor, labels: Tensor, axis: int, real: torch.dtype, inplace: bool, group: str, start: int, *options: Any
) -> tuple[Tensor, ...]:
    loss, pre_ops = split_options(options)
    check_options(x, labels, loss)
    shard = Shard.of(x, axis, start, loss.weight)
    own = _row_numbers(x, labels, axis, real, shard, loss, pre_ops)
    shards, everyone = shard.exchanged(own, group)
    classes = checked_class_count(shards)

    peaks, log_totals, label_logits, *surprises = everyone.unbind(1)
    parts, counts = Parts(peaks, log_totals), loss.counts(labels)
    whole = parts.joined()
    surprise = (whole.peak - label_logits.sum(0)) + whole.log_total
    losses = surprise * loss.label_weights(labels, real) * (1 - loss.label_smoothing)
    if surprises:
        losses += _total_surprise(surprises[0], parts.log_share(whole), shards, loss) * (loss.label_smoothing / classes)
    if loss.z_loss:
        losses += loss.z_loss * whole.logsumexp().square()
    is_wrong = wrong_labels(labels, classes, loss.ignore_index)
    losses = losses.where(counts, 0.0).masked_fill(is_wrong, torch.nan)
    log_total = whole.log_total.masked_fill(is_wrong, torch.nan)
    return losses.contiguous(), whole.peak.contiguous(), log_total.contiguous(), losses.new_full((), classes)


def check_options(x: Tensor, labels: Tensor, loss: Loss) -> None:
    problems.Loss(*loss[1:], "none")
    check_devices({"logits": x, "labels": labels, "weight": loss.weight})
    check_memory("labels", labels)
    check_memory("weight", loss.weight)


def _row_numbers(
    x: Tensor, labels: Tensor, axis: int, real: torch.dtype, shard: Shard, loss: Loss, pre_ops: PreOps
) -> Tensor:
    """The shard's logsumexp in parts; the label's logit, or 0; and for smoothing, the sum of w * (logsumexp - z)."""
    own = x.new_zeros((4 if loss.label_smoothing else 3, *labels.shape), dtype=real)
    own[0], own[1] = Parts.of(x, [axis], real, pre_ops)
    weights = shard.weights(loss)
    # Weights that do not fit are refused after the collective, where every rank learns of it and none is left waiting.
    if shard.classes and (weights is None or len(weights) == shard.classes):
        index, is_here = shard.places(labels)
        own[2] = pre_ops.logits(x.gather(axis, index).to(real)).where(is_here, 0.0)
        if loss.label_smoothing:
            options = {"weight": weights, "label_smoothing": 1.0, "reduction": "none", **pre_ops.scaling}
            surprise = plain.cross_entropy(x, index, axis, dtype=real, **options) * shard.classes
            own[3] = surprise.nan_to_num(torch.inf, torch.inf)  # from -inf; a NaN logit spoils the parts too
    return own


def _total_surprise(surprises: Tensor, log_shares: Tensor, shards: Sequence[Shard], loss: Loss) -> Tensor:
    """The sum of w * (logsumexp - z) over all classes, from each shard's against its own logsumexp."""
    result = surprises.sum(0)
    for shard, log_share in zip(shards, log_shares):
        if shard.classes:
            weights = shard.weights(loss)
            result -= log_share * (shard.classes if weights is None else weights.sum(dtype=result.dtype))
    return result


def _backward_result(x: Tensor, labels: Tensor, d_losses: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, dtype=(x if x.is_floating_point() else d_losses).dtype)


def _backward(x: Tensor, labels: Tensor, d_losses: Tensor, *arguments: Any, out: Tensor | None = None) -> Tensor:
    peak, log_total, classes, axis, start, *options = arguments
    loss, pre_ops = split_options(options)
    shard, counts = Shard.of(x, axis, start, loss.weight), loss.counts(labels)
    dx = _backward_result(x, labels, d_losses) if out is None else out
    if not shard.classes:
        return dx
    slope, class_pull, label_pull = loss.factors(d_losses, labels, peak + log_total, classes)
    slope = slope * (-log_total).exp()  # which leaves exp(z - peak)
    # At the label the terms cancel, so there they are joined before anything is rounded to 16 bits.
    (index, is_here), weights = shard.places(labels), shard.weights(loss)
    picked = x.gather(axis, index).to(peak.dtype)
    pull = label_pull.where(is_here, 0.0) + class_pull * (1.0 if weights is None else weights[index])
    at_label = pre_ops.chained(slope * (pre_ops.logits(picked) - peak).exp() - pull, picked).where(counts, 0.0)

    shard_backward_into(x, peak, slope, [axis], *pre_ops._replace(mask=counts), dx)
    if loss.label_smoothing:
        _subtract_smoothing(dx, x, class_pull, None if weights is None else along(weights, axis), counts, pre_ops)
    return dx.scatter_(axis, index, at_label.to(dx.dtype))


def _subtract_smoothing(
    dx: Tensor, x: Tensor, class_pull: Tensor, weights: Tensor | None, counts: Tensor, pre_ops: PreOps
) -> None:
    """In one pass over dx, with no temporary of its size."""
    factor, zero = pre_ops.factor(class_pull.dtype), class_pull.new_zeros(())
    row_pull = -class_pull * factor
    rest: list[PostOp] = [] if weights is None else [BinaryOp("mul", weights)]
    rest += [BinaryOp("select", zero, condition=counts), SumOp()]
    if pre_ops.softcap is None:
        binary(row_pull.expand(x.shape), zero, "add", post_ops=rest, out=dx)
    else:
        cap_slope = [EltwiseOp("tanh"), EltwiseOp("square"), EltwiseOp("linear", -1.0, 1.0)]
        post_ops = [*cap_slope, BinaryOp("mul", row_pull), *rest]
        binary(x, zero + factor / pre_ops.softcap, "mul", post_ops=post_ops, out=dx)


def _keep(needs: Needs, output: Sequence[Tensor], x: Tensor, labels: Tensor, *arguments: Any) -> Sequence[Any]:
    axis, _, inplace, group, *rest = arguments
    return inplace, group, x, labels, *output[1:], axis, *rest


def _gradient(
    needs: Needs, d_losses: Tensor, inplace: bool, group: str, x: Tensor, labels: Tensor, *arguments: Any
) -> Gradients:
    peak, _, _, axis, _, *options = arguments
    loss, pre_ops = split_options(options)
    reads_twice = loss.label_smoothing and pre_ops.softcap is not None
    if inplace and not reads_twice and may_overwrite(needs, x, labels, d_losses, *options):
        return {"x": _backward(x, labels, d_losses, *arguments, out=x.detach())}
    dx, centre = BACKWARD(widened(x, peak.dtype, needs), labels, d_losses, *arguments), None
    if "temperatures" in needs and loss.is_shift_invariant(pre_ops):
        centre = (peak / pre_ops.factor(peak.dtype)).nan_to_num(0.0, 0.0, 0.0)
    return {"x": dx} | temperature_gradient(needs, dx, x, [axis], group, pre_ops, centre)


def _batched(size: int, dims: Sequence[Any], x: Tensor, labels: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    x, labels = batch_first(x, dims[0], size), batch_first(labels, dims[1], size)
    axis, real, _, group, start, *options = with_batched_pre_ops(arguments, dims, x.ndim - 1)
    if dims[-len(options)] is not None:
        raise InvalidArgumentError("vmap has batched the weight, which with group= must be one for the whole batch")
    *per_row, classes = FORWARD(x, labels, axis, real, False, group, start, *options)
    return *per_row, classes.expand(size)


FORWARD: Operator[tuple[Tensor, ...]] = Operator(
    "sharded_cross_entropy(Tensor x, Tensor labels, int axis, ScalarType real, bool inplace, str group, SymInt start, "
    f"{LOSS_SCHEMA}, {SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _results,
    keep=_keep,
    gradient=_gradient,
    batched=_batched,
    waits_for_device=True,
)
BACKWARD = Operator(
    "sharded_cross_entropy_backward(Tensor x, Tensor labels, Tensor d_losses, Tensor peak, Tensor log_total, "
    f"Tensor classes, int axis, SymInt start, {LOSS_SCHEMA}, {SCHEMA}) -> Tensor",
    _backward,
    _backward_result,
)
