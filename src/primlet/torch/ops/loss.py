"""Cross-entropy's options, and its arithmetic of a few numbers for each row, in torch's own operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.torch.ops.pre_ops import PreOps

LOSS_SCHEMA = "Tensor? weight, SymInt ignore_index, Scalar label_smoothing, Scalar z_loss"


class Factors(NamedTuple):
    """For each row. The gradient by logit j is slope * p_j - class_pull * w_j, less label_pull at the label."""

    slope: Tensor
    class_pull: Tensor
    label_pull: Tensor


class Loss(NamedTuple):
    """It comes just before the pre-ops in an operator's arguments."""

    weight: Tensor | None
    ignore_index: int
    label_smoothing: float
    z_loss: float

    def is_shift_invariant(self, pre_ops: PreOps) -> bool:
        """Whether a number added to a row of x leaves its loss alone, so that the row's gradient sums to 0."""
        return not self.z_loss and pre_ops.softcap is None

    def counts(self, labels: Tensor) -> Tensor:
        return labels.long() != self.ignore_index  # a narrow type would wrap the index

    def label_weights(self, labels: Tensor, dtype: torch.dtype) -> Tensor:
        """0 for a row that is ignored."""
        counts = self.counts(labels)
        if self.weight is None:
            return counts.to(dtype)
        return self.weight[labels.long().clamp(0, len(self.weight) - 1)].to(dtype).where(counts, 0.0)

    def reduced(self, losses: Tensor, labels: Tensor, reduction: str, kept: int = 0) -> Tensor:
        """Over all axes but the first `kept`."""
        if reduction == "none":
            return losses

        def total(values: Tensor) -> Tensor:
            return values[..., None].flatten(kept).sum(-1)

        return total(losses) if reduction == "sum" else total(losses) / total(self.label_weights(labels, losses.dtype))

    def factors(self, d_losses: Tensor, labels: Tensor, logsumexp: Tensor | float, classes: Tensor | int) -> Factors:
        """Only a z-loss reads `logsumexp`."""
        d_losses = d_losses.where(self.counts(labels), 0.0)
        label_pull = d_losses * self.label_weights(labels, d_losses.dtype) * (1 - self.label_smoothing)
        class_pull = d_losses * self.label_smoothing / classes
        slope = label_pull + class_pull * (classes if self.weight is None else self.weight.sum(dtype=d_losses.dtype))
        if self.z_loss:
            slope = slope + d_losses * (2 * self.z_loss) * logsumexp
        return Factors(slope, class_pull, label_pull)


def split_options(options: Sequence[Any]) -> tuple[Loss, PreOps]:
    count = len(Loss._fields)
    return Loss(*options[:count]), PreOps(*options[count:])


def with_axis(per_row: Tensor, x: Tensor, axis: int) -> Tensor:
    """With extent 1 on the axis, which it may have lacked."""
    return per_row if per_row.ndim == x.ndim else per_row.unsqueeze(axis)


def along(per_class: Tensor, axis: int) -> Tensor:
    return per_class[(slice(None), *[None] * (-1 - axis))]
