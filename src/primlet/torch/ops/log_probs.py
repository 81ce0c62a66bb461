"""Log-probabilities and entropy. Here the temperature comes after the cap, and labels have the axis."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from primlet.kernels.formulas.log_probs import IGNORED
from primlet.primitives.functions import distributions as plain
from primlet.torch.ops.batching import over_rows, over_rows_of_two
from primlet.torch.ops.distributions import Distribution, Filler, centre_of, per_row
from primlet.torch.ops.logsumexp import backward_operator, one_per_row
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments

_Backward: TypeAlias = Callable[[Tensor, PreOps], Tensor]
"""From the logits and the pre-ops to the gradient by those logits."""


def log_probs_results(
    x: Tensor, labels: Tensor, axis: int, dtype: torch.dtype, with_entropy: bool, *_: Any
) -> tuple[Tensor, ...]:
    """The log-probabilities, the entropy and the two parts of the logsumexp."""
    entropy = one_per_row(x, [axis], dtype) if with_entropy else no_entropy(x, axis, dtype)
    return x.new_empty(labels.shape, dtype=dtype), entropy, *per_row(2, x, [axis], dtype)


def no_entropy(x: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    """Empty, but with the rows' extents, which vmap needs."""
    return x.new_empty([0 if dim - x.ndim == axis else extent for dim, extent in enumerate(x.shape)], dtype=dtype)


def entropy_results(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> tuple[Tensor, ...]:
    return per_row(3, x, axes, dtype)


def _by_x_and_temperature(
    needs: Needs, backward: _Backward, x: Tensor, peak: Tensor, axes: Sequence[int], pre_ops: PreOps
) -> Gradients:
    """The logits depend on capped / temperature alone, and the gradient by the capped values sums to 0 in each row."""
    if "temperatures" not in needs and not is_gradient_transformed():
        return {"x": backward(x, pre_ops)}
    cap, x = PreOps(softcap=pre_ops.softcap), pre_ops.hidden(x.to(peak.dtype))
    capped = cap.logits(x)
    by_capped = backward(capped, pre_ops._replace(softcap=None))
    gradients: dict[str, Tensor | None] = {"x": cap.chained(by_capped, x)}
    if "temperatures" in needs:
        gradients["temperatures"] = pre_ops.from_moments(moments(by_capped, capped, axes, centre_of(peak, pre_ops)))
    return gradients


def _entropy_terms(seen: Distribution, d_entropy: Tensor, entropy: Tensor) -> Tensor:
    return seen.q * (seen.log_q + entropy) * -d_entropy


def entropy_gradient(
    needs: Needs, d_entropy: Tensor, x: Tensor, axes: Sequence[int], *kept: Any, is_shard: bool = False
) -> Gradients:
    entropy, peak, log_total, *fields = kept

    def backward(x: Tensor, pre_ops: PreOps) -> Tensor:
        if is_shard or not is_gradient_transformed():
            return ENTROPY_BACKWARD(x, d_entropy, entropy, peak, log_total, axes, *pre_ops)
        return pre_ops.chained(_entropy_terms(Distribution.of(x, axes, peak.dtype, pre_ops), d_entropy, entropy), None)

    return _by_x_and_temperature(needs, backward, x, peak, axes, PreOps(*fields))


def log_probs_gradient(
    needs: Needs,
    d_result: Tensor | None,
    d_entropy: Tensor | None,
    x: Tensor,
    labels: Tensor,
    axis: int,
    *kept: Any,
    is_shard: bool = False,
) -> Gradients:
    entropy, peak, log_total, *fields = kept
    d_entropy = d_entropy if entropy.numel() else None
    if d_result is None:
        if d_entropy is None:
            return {"x": None, "temperatures": None}
        return entropy_gradient(needs, d_entropy, x, [axis], *kept, is_shard=is_shard)

    def backward(x: Tensor, pre_ops: PreOps) -> Tensor:
        if is_shard or not is_gradient_transformed():
            statistics = None if d_entropy is None else entropy, peak, log_total
            return LOG_PROBS_BACKWARD(x, labels, d_result, d_entropy, *statistics, axis, is_shard, *pre_ops)
        counts, index = labels.long() != IGNORED, labels.long().clamp(0, x.shape[axis] - 1)
        pulls = d_result.where(index == labels, torch.nan).where(counts, 0.0)  # as the GPU kernels do
        if d_entropy is None:  # an ignored row may hold anything
            x = x.where(counts.any(axis, keepdim=True), 0.0)
        seen = Distribution.of(x, [axis], peak.dtype, pre_ops)
        dz = (seen.q * -pulls.sum(axis, keepdim=True)).scatter_add(axis, index, pulls)
        return pre_ops.chained(dz if d_entropy is None else dz + _entropy_terms(seen, d_entropy, entropy), None)

    return _by_x_and_temperature(needs, backward, x, peak, [axis], PreOps(*fields))


def keep_for_log_probs(needs: Needs, outputs: Sequence[Tensor], x: Tensor, *arguments: Any) -> Sequence[Any]:
    return x, *arguments[:2], *outputs[1:], *PreOps.ending(arguments)


def keep_for_entropy(needs: Needs, outputs: Sequence[Tensor], x: Tensor, *arguments: Any) -> Sequence[Any]:
    return x, arguments[0], *outputs, *PreOps.ending(arguments)


_SCHEMA = (
    f"log_probs(Tensor x, Tensor labels, int axis, ScalarType dtype, bool with_entropy, {SCHEMA}) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
fill_log_probs = Filler(_SCHEMA, plain.LOG_PROBS, log_probs_results, "dst", "entropy", "peak", "log_total")
LOG_PROBS: Operator[tuple[Tensor, ...]] = Operator(
    _SCHEMA,
    fill_log_probs,
    log_probs_results,
    keep=keep_for_log_probs,
    gradient=log_probs_gradient,
    differentiable_outputs=2,
    batched=lambda *arguments: over_rows_of_two(LOG_PROBS, *arguments),
)
LOG_PROBS_BACKWARD = backward_operator(
    "log_probs_backward(Tensor x, Tensor labels, Tensor d_result, Tensor? diff_entropy, Tensor? entropy, Tensor peak, "
    f"Tensor log_total, int axis, bool is_shard, {SCHEMA}) -> Tensor",
    plain.LOG_PROBS_BACKWARD,
    typed_by=0,
)

_SCHEMA = f"entropy(Tensor x, int[] axes, ScalarType dtype, {SCHEMA}) -> (Tensor, Tensor, Tensor)"
fill_entropy = Filler(_SCHEMA, plain.ENTROPY, entropy_results, "dst", "peak", "log_total")
ENTROPY: Operator[tuple[Tensor, ...]] = Operator(
    _SCHEMA,
    fill_entropy,
    entropy_results,
    keep=keep_for_entropy,
    gradient=entropy_gradient,
    batched=lambda *arguments: over_rows(ENTROPY, *arguments),
)
ENTROPY_BACKWARD = backward_operator(
    f"entropy_backward(Tensor x, Tensor d_result, Tensor entropy, Tensor peak, Tensor log_total, int[] axes, {SCHEMA}) "
    "-> Tensor",
    plain.ENTROPY_BACKWARD,
    typed_by=0,
)
