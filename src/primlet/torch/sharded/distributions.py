"""Sharded log-probabilities, entropy, KL divergence and soft targets.

Each rank runs the usual kernel on its shard, and the ranks then join their statistics by the chain rule. With those of
whole rows, the usual backward kernel needs no collective.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import factorial
from typing import Any

import torch
from torch import Tensor

from primlet.kernels.formulas.kl_divergence import NEAR_PEAKS
from primlet.kernels.formulas.log_probs import IGNORED
from primlet.torch.ops import kl_divergence, log_probs, soft_cross_entropy
from primlet.torch.ops.batching import over_rows, over_rows_of_two
from primlet.torch.ops.loss import split_options
from primlet.torch.ops.operator import Gradients, Needs, Operator, check_devices, check_memory
from primlet.torch.ops.pre_ops import SCHEMA
from primlet.torch.sharded.cross_entropy import check_options
from primlet.torch.sharded.groups import gathered
from primlet.torch.sharded.parts import Parts
from primlet.torch.sharded.rows import SUM_OVER_RANKS
from primlet.torch.sharded.shards import Shard, checked_class_count, wrong_labels

_Outputs = tuple[Tensor, ...]
_ELSEWHERE = -1
"""A label that another rank holds."""


def _joined(peaks: Tensor, log_totals: Tensor) -> tuple[Parts, Tensor]:
    """The whole rows' parts, and the logarithm of each shard's probability, which in a row of -inf is -inf too."""
    shards = Parts(peaks, log_totals)
    whole = shards.joined()
    return whole, shards.log_share(whole._replace(log_total=whole.log_total.nan_to_num(torch.nan, neginf=0.0)))


def _times(factors: Tensor, logarithms: Tensor) -> Tensor:
    """0 log 0 is 0."""
    return (factors * logarithms).where(factors != 0, 0.0)


def _dense(*outputs: Tensor) -> _Outputs:
    return tuple(each.clone(memory_format=torch.contiguous_format) for each in outputs)


def _joined_entropy(entropies: Tensor, log_shares: Tensor) -> Tensor:
    return _times(log_shares.exp(), entropies - log_shares).sum(0)


def _entropy(x: Tensor, axes: Sequence[int], dtype: torch.dtype, group: str, *pre_ops: Any) -> _Outputs:
    entropies, *parts = gathered(torch.stack(log_probs.fill_entropy(x, axes, dtype, *pre_ops)), group).unbind(1)
    whole, log_shares = _joined(*parts)
    return _dense(_joined_entropy(entropies, log_shares), *whole)


def _own_labels(labels: Tensor, shard: Shard, elsewhere: int) -> Tensor:
    index, is_here = shard.places(labels)
    return index.where(is_here & (shard.classes > 0), elsewhere).where(labels.long() != IGNORED, IGNORED)


def _log_probs(x: Tensor, labels: Tensor, axis: int, dtype: torch.dtype, *arguments: Any) -> _Outputs:
    with_entropy, group, start, *pre_ops = arguments
    check_devices({"logits": x, "labels": labels})
    check_memory("labels", labels)
    shard = Shard.of(x, axis, start)
    if shard.classes:
        own = log_probs.fill_log_probs(x, _own_labels(labels, shard, IGNORED), axis, dtype, with_entropy, *pre_ops)
    else:
        own = x.new_zeros(labels.shape, dtype=dtype), *log_probs.fill_entropy(x, [axis], dtype, *pre_ops)
    numbers = own[0], own[1] if with_entropy else torch.zeros_like(own[2]), *own[2:]
    shards, everyone = shard.exchanged(torch.cat(numbers, axis), group)
    is_wrong = wrong_labels(labels, checked_class_count(shards), IGNORED)

    found, entropies, *parts = torch.split(everyone, [labels.shape[axis], 1, 1, 1], axis)
    (peak, log_total), log_shares = _joined(*parts)
    is_held = torch.stack([_own_labels(labels, each, IGNORED) != IGNORED for each in shards])
    result = (found + log_shares).where(is_held, 0.0).sum(0).masked_fill(is_wrong, torch.nan)
    entropy = _joined_entropy(entropies, log_shares) if with_entropy else log_probs.no_entropy(x, axis, dtype)
    return _dense(result, entropy, peak, log_total.masked_fill(is_wrong.any(axis, keepdim=True), torch.nan))


def _log_probs_gradient(
    needs: Needs, d_result: Tensor | None, d_entropy: Tensor | None, start: int, x: Tensor, *kept: Any
) -> Gradients:
    labels, axis, *rest = kept
    if not x.shape[axis]:  # it has no label, and every rank must still take part in the temperature's sum
        peak = rest[1]
        return log_probs.entropy_gradient(needs, peak, x, [axis], peak, *rest[1:], is_shard=True)
    labels = _own_labels(labels, Shard(start, x.shape[axis], -1), _ELSEWHERE)
    return log_probs.log_probs_gradient(needs, d_result, d_entropy, x, labels, axis, *rest, is_shard=True)


def _phi(x: Tensor) -> Tensor:
    """e^x - 1 - x for x in [-1, 1], without cancellation."""
    degrees = range(18 if x.dtype == torch.float64 else 11, 1, -1)
    result = torch.zeros_like(x)
    for degree in degrees:
        result = result * x + 1 / factorial(degree)
    return result * x * x


def _kl_divergence(
    p: Tensor, q: Tensor, axes: Sequence[int], dtype: torch.dtype, group: str, *pre_ops: Any
) -> _Outputs:
    """The mean of the shards' own divergences, plus that between their probabilities under p and q."""
    own = torch.stack(kl_divergence.fill(p, q, axes, dtype, *pre_ops))
    within, p_peaks, q_peaks, p_log_totals, q_log_totals, log_ratios = gathered(own, group).unbind(1)
    (of_p, log_p), (of_q, log_q) = _joined(p_peaks, p_log_totals), _joined(q_peaks, q_log_totals)
    shares, rough_ratio = log_p.exp(), of_q.log_total - of_p.log_total

    # As in the kernel, a gap is the logarithm of q's total over p's, each measured from its whole row's peak.
    gaps = ((q_peaks - p_peaks) - (of_q.peak - of_p.peak)) + log_ratios
    are_peaks_near = ((q_peaks - p_peaks).abs() < NEAR_PEAKS) & ((of_q.peak - of_p.peak).abs() < NEAR_PEAKS)
    gaps = gaps.where(are_peaks_near, (q_peaks - of_q.peak) - (p_peaks - of_p.peak) + log_ratios)
    excess = (shares * gaps.expm1()).where(gaps.abs() < 1, (log_q + rough_ratio).exp() - shares).sum(0)
    log_ratio = excess.log1p().where(excess.abs() < 0.5, rough_ratio)
    far = log_q.exp() - shares - _times(shares, log_q - log_p)
    between = (shares * _phi(gaps - log_ratio)).where((gaps - log_ratio).abs() < 1, far)

    result = (_times(shares, within) + between).sum(0)
    result = result.masked_fill(of_p.log_total.isneginf(), 0.0).masked_fill(within.isnan().any(0), torch.nan)
    return _dense(result, of_p.peak, of_q.peak, of_p.log_total, of_q.log_total, log_ratio)


def _soft_results(x: Tensor, labels: Tensor, axis: int, dtype: torch.dtype, *_: Any) -> _Outputs:
    """The last is the number of classes."""
    return *soft_cross_entropy.results(x, labels, axis, dtype), x.new_empty((), dtype=torch.int64)


def _soft_cross_entropy(x: Tensor, labels: Tensor, axis: int, dtype: torch.dtype, *arguments: Any) -> _Outputs:
    _, group, start, *options = arguments
    loss, pre_ops = split_options(options)
    check_options(x, labels, loss)
    shard, classes = Shard.of(x, axis, start, loss.weight), 0
    if loss.label_smoothing:  # the kernel must know how many classes share it
        classes = checked_class_count(shard.exchanged(x.new_empty(0, dtype=dtype), group)[0])
    weights = shard.weights(loss)
    # Weights that do not fit are refused after the collective, where every rank learns of it and none is left waiting.
    own_loss = loss._replace(weight=weights if weights is None or len(weights) == shard.classes else None, z_loss=0.0)
    own = soft_cross_entropy.fill_shard(x, labels, axis, dtype, classes, *own_loss, *pre_ops)
    shards, everyone = shard.exchanged(torch.stack(own), group)
    classes = checked_class_count(shards)

    losses, peaks, log_totals, pulls = everyone.unbind(1)
    whole, log_shares = _joined(peaks, log_totals)
    result = (losses - _times(pulls, log_shares)).sum(0)
    if loss.z_loss:
        result += loss.z_loss * whole.logsumexp().square()
    return *_dense(result, *whole, pulls.sum(0)), x.new_full((), classes, dtype=torch.int64)


def _soft_backward(classes: Tensor, start: int, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *given, axis = arguments[:7]
    loss, pre_ops = split_options(arguments[7:])
    own_loss = loss._replace(weight=Shard.of(x, axis, start).weights(loss))
    all_classes = int(classes) if loss.label_smoothing else None
    return soft_cross_entropy.run_backward(x, *given, axis, *own_loss, *pre_ops, all_classes=all_classes)


def _soft_gradient(needs: Needs, d_losses: Tensor, classes: Tensor, start: int, *kept: Any) -> Gradients:
    return soft_cross_entropy.gradient(needs, d_losses, *kept, of_shard=partial(_SOFT_BACKWARD, classes, start))


def _with_whole_temperature(gradient: Callable[..., Gradients], differentiable_outputs: int = 1) -> Callable[..., Any]:
    """The group comes first among what is kept. Every rank has the same temperature, and gets its whole gradient."""

    def summed(needs: Needs, *arguments: Any) -> Gradients:
        d_outputs, (group, *kept) = arguments[:differentiable_outputs], arguments[differentiable_outputs:]
        found = gradient(needs, *d_outputs, *kept)
        if "temperatures" not in needs or (own := found["temperatures"]) is None:
            return found
        return {**found, "temperatures": SUM_OVER_RANKS(own, group)}

    return summed


def _soft_batched(size: int, *arguments: Any) -> _Outputs:
    *per_row, classes = soft_cross_entropy.batched(SOFT_CROSS_ENTROPY, size, *arguments)
    return *per_row, classes.expand(size)


LOG_PROBS: Operator[_Outputs] = Operator(
    "sharded_log_probs(Tensor x, Tensor labels, int axis, ScalarType dtype, bool with_entropy, str group, "
    f"SymInt start, {SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _log_probs,
    log_probs.log_probs_results,
    keep=lambda needs, outputs, *given: (*given[5:7], *log_probs.keep_for_log_probs(needs, outputs, *given)),
    gradient=_with_whole_temperature(_log_probs_gradient, 2),
    differentiable_outputs=2,
    batched=lambda *arguments: over_rows_of_two(LOG_PROBS, *arguments),
    waits_for_device=True,
)
ENTROPY: Operator[_Outputs] = Operator(
    f"sharded_entropy(Tensor x, int[] axes, ScalarType dtype, str group, {SCHEMA}) -> (Tensor, Tensor, Tensor)",
    _entropy,
    log_probs.entropy_results,
    keep=lambda needs, outputs, *given: (given[3], *log_probs.keep_for_entropy(needs, outputs, *given)),
    gradient=_with_whole_temperature(partial(log_probs.entropy_gradient, is_shard=True)),
    batched=lambda *arguments: over_rows(ENTROPY, *arguments),
)
KL_DIVERGENCE: Operator[_Outputs] = Operator(
    f"sharded_kl_divergence(Tensor src_p, Tensor src_q, int[] axes, ScalarType dtype, str group, {SCHEMA}) "
    f"-> {kl_divergence.RETURNS}",
    _kl_divergence,
    kl_divergence.results,
    keep=lambda needs, outputs, *given: (given[4], *kl_divergence.keep(needs, outputs, *given)),
    gradient=_with_whole_temperature(partial(kl_divergence.gradient, is_shard=True)),
    batched=lambda *arguments: over_rows_of_two(KL_DIVERGENCE, *arguments),
)
SOFT_CROSS_ENTROPY: Operator[_Outputs] = Operator(
    "sharded_soft_cross_entropy(Tensor x, Tensor labels, int axis, ScalarType dtype, bool inplace, str group, "
    f"SymInt start, {soft_cross_entropy.OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _soft_cross_entropy,
    _soft_results,
    keep=lambda needs, outputs, *given: (
        *(given[5], outputs[-1], given[6]),
        *soft_cross_entropy.keep(needs, outputs, *given),
    ),
    gradient=_with_whole_temperature(_soft_gradient),
    batched=_soft_batched,
    waits_for_device=True,
)
_SOFT_BACKWARD = Operator(
    "sharded_soft_cross_entropy_backward(Tensor classes, SymInt start, Tensor x, Tensor labels, bool by_labels, "
    f"{soft_cross_entropy.ROW_NUMBERS}, {soft_cross_entropy.OPTIONS}) -> (Tensor, Tensor)",
    _soft_backward,
    lambda classes, start, *arguments: soft_cross_entropy.backward_results(*arguments),
    waits_for_device=True,
)
