"""Cross-entropy for labels that are probabilities, as a loss for each row."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.kernels.formulas.soft_cross_entropy import STATISTICS
from primlet.pd.kinds.soft_cross_entropy import SoftCrossEntropyProblem
from primlet.primitives.functions.losses import SoftCrossEntropy
from primlet.torch.ops import logsumexp
from primlet.torch.ops.batching import over_rows_of_two
from primlet.torch.ops.distributions import Distribution, Filler, centre_of, per_row
from primlet.torch.ops.inplace import may_overwrite
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.loss import LOSS_SCHEMA, Loss, along, split_options
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, widened

_OPTION_COUNT = len(Loss._fields) + len(PreOps._fields)


def results(x: Tensor, labels: Tensor, axis: int, dtype: torch.dtype, *_: Any) -> tuple[Tensor, ...]:
    return per_row(1 + len(STATISTICS), x, [axis], dtype)


def backward_results(x: Tensor, labels: Tensor, by_labels: bool, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), _new_gradient(labels, by_labels)


def _new_gradient(labels: Tensor, is_wanted: bool) -> Tensor:
    return torch.empty_like(labels) if is_wanted else labels.new_empty(0)


def run_backward(
    x: Tensor, labels: Tensor, by_labels: bool, *arguments: Any, all_classes: int | None = None
) -> tuple[Tensor, Tensor]:
    """The call cache makes dx, which on a CPU it puts on huge pages."""
    d_labels = _new_gradient(labels, by_labels)
    return _backward_into(x, labels, all_classes, *arguments, d_labels if by_labels else None, None), d_labels


def _seen_by_autograd(
    d_losses: Tensor, x: Tensor, labels: Tensor, axis: int, loss: Loss, pre_ops: PreOps
) -> tuple[Tensor, Tensor]:
    real, smoothing = d_losses.dtype, loss.label_smoothing
    seen = Distribution.of(x, [axis], real, pre_ops)
    weighted = d_losses if loss.weight is None else d_losses * along(loss.weight.to(real), axis)
    pulls = weighted * (labels.to(real) * (1 - smoothing) + smoothing / max(x.shape[axis], 1))
    slope = pulls.sum(axis, keepdim=True)
    if loss.z_loss:
        slope = slope + d_losses * (2 * loss.z_loss) * logsumexp.FORWARD(x, [axis], real, *pre_ops).nan_to_num(neginf=0)
    return pre_ops.chained(seen.q * slope - pulls, x), weighted * seen.log_q * (smoothing - 1)


def gradient(
    needs: Needs,
    d_losses: Tensor,
    x: Tensor,
    labels: Tensor,
    inplace: bool,
    *kept: Any,
    of_shard: Callable[..., tuple[Tensor, Tensor]] | None = None,
) -> Gradients:
    """`of_shard` stands in for the backward operator."""
    (peak, _, _, axis), (loss, pre_ops) = kept[:4], split_options(kept[4:])
    if inplace and not of_shard and "labels" not in needs and may_overwrite(needs, x, labels, d_losses, *kept):
        return {"x": _backward_into(x, labels, None, d_losses, *kept, None, x.detach())}
    if is_gradient_transformed() and not of_shard:
        dx, d_labels = _seen_by_autograd(d_losses, x, labels, axis, loss, pre_ops)
    else:
        dx, d_labels = (of_shard or BACKWARD)(widened(x, peak.dtype, needs), labels, "labels" in needs, d_losses, *kept)
    if "temperatures" not in needs:
        return {"x": dx, "labels": d_labels}
    centre = centre_of(peak, pre_ops) if loss.is_shift_invariant(pre_ops) else None
    return {"x": dx, "labels": d_labels, "temperatures": pre_ops.from_moments(moments(dx, x, [axis], centre))}


def keep(needs: Needs, outputs: Sequence[Tensor], x: Tensor, labels: Tensor, *arguments: Any) -> Sequence[Any]:
    axis, _, inplace, *_ = arguments
    return x, labels, inplace, *outputs[1 : 1 + len(STATISTICS)], axis, *arguments[-_OPTION_COUNT:]


def batched(operator: Callable[..., Any], size: int, dims: Sequence[Any], *arguments: Any) -> Any:
    if dims[-_OPTION_COUNT] is not None:
        raise InvalidArgumentError(
            "vmap has batched the weight, which for probabilities must be one for the whole batch"
        )
    return over_rows_of_two(operator, size, dims, *arguments[:4], False, *arguments[5:])


OPTIONS = f"{LOSS_SCHEMA}, {SCHEMA}"
ROW_NUMBERS = f"Tensor d_loss, {', '.join(f'Tensor {name}' for name in STATISTICS)}, int axis"
_PER_ROW, _BACKWARD = (
    SoftCrossEntropy(SoftCrossEntropyProblem, {}, is_forward=each, reduction="none") for each in (True, False)
)
_SCHEMA = (
    f"soft_cross_entropy(Tensor x, Tensor labels, int axis, ScalarType dtype, {{}}, {OPTIONS}) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
FORWARD: Operator[tuple[Tensor, ...]] = Operator(
    _SCHEMA.format("bool inplace"),
    Filler(_SCHEMA.format("bool inplace"), _PER_ROW, results, "dst", *STATISTICS),
    results,
    keep=keep,
    gradient=gradient,
    batched=lambda *arguments: batched(FORWARD, *arguments),
)
fill_shard = Filler(_SCHEMA.format("int all_classes"), _PER_ROW, results, "dst", *STATISTICS)
_BACKWARD_SCHEMA = (
    f"soft_cross_entropy_backward(Tensor x, Tensor labels, {{}}, {ROW_NUMBERS}, {OPTIONS}) -> (Tensor, Tensor)"
)
_backward_into = Kernel(_BACKWARD_SCHEMA.format("int? all_classes"), _BACKWARD, "diff_labels", "diff_src").run
BACKWARD = Operator(_BACKWARD_SCHEMA.format("bool by_labels"), run_backward, backward_results)
