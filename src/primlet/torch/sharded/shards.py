"""Which classes each rank holds. The ranks tell each other, so that all refuse alike if the shards do not fit."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError, shown
from primlet.torch.ops.loss import Loss
from primlet.torch.sharded.groups import gathered


class Shard(NamedTuple):
    """What a rank says of itself, ahead of its rows' numbers."""

    start: int
    classes: int
    weight_count: int
    """-1 without weights."""

    @staticmethod
    def of(x: Tensor, axis: int, start: Any, weight: Tensor | None = None) -> Shard:
        if not isinstance(start, numbers.Integral) or not -(2**62) < int(start) < 2**62:
            raise InvalidArgumentError(f"shard_start is {shown(start)} but must be an integer, this rank's first class")
        if weight is not None and weight.ndim != 1:
            raise InvalidArgumentError(f"weight has shape {tuple(weight.shape)} but must have one axis, the classes")
        return Shard(int(start), x.shape[axis], -1 if weight is None else weight.numel())

    def exchanged(self, own: Tensor, group: str) -> tuple[list[Shard], Tensor]:
        """Every rank's shard, and along a new first axis its `own` numbers. It waits for the device."""
        header = torch.tensor(self, dtype=torch.int64, device=own.device).view(own.dtype)  # its bits travel unchanged
        headers, everyone = gathered(torch.cat([header, own.flatten()]), group).tensor_split([len(header)], 1)
        fields = headers.cpu().flatten().clone().view(torch.int64).view(-1, len(self)).tolist()
        return [Shard(*each) for each in fields], everyone.reshape(len(fields), *own.shape)

    def weights(self, loss: Loss) -> Tensor | None:
        return None if loss.weight is None else loss.weight[self.start : self.start + self.classes]

    def places(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """An index into the shard for each row, and whether it is the label's."""
        index = labels.long() - self.start
        nearest = index.clamp(0, self.classes - 1)
        return nearest, nearest == index


def checked_class_count(shards: Sequence[Shard]) -> int:
    """The ranks may hold the shards in any order, and an empty one may start anywhere."""
    classes = sum(shard.classes for shard in shards)
    filled = sorted(shard for shard in shards if shard.classes)
    if [0, *(shard.start + shard.classes for shard in filled)] != [*(shard.start for shard in filled), classes]:
        held = ", ".join(f"rank {rank} has {each.classes} from {each.start}" for rank, each in enumerate(shards))
        raise InvalidArgumentError(
            f"the shards must tile the classes from 0, with no gap or overlap, but {held}; check each shard_start"
        )
    if not classes:
        raise InvalidArgumentError("every rank's shard is empty, but the logits must have a class")
    if (counts := {shard.weight_count for shard in shards}) not in ({-1}, {classes}):
        raise InvalidArgumentError(
            f"weight has {' or '.join(str(max(count, 0)) for count in sorted(counts))} elements but on every rank "
            f"must have {classes}, one for each class of all shards"
        )
    return classes


def wrong_labels(labels: Tensor, classes: int, ignore_index: int) -> Tensor:
    """Which are out of range. On the host that is an error."""
    is_wrong = (labels.long() != ignore_index) & ((labels < 0) | (labels.long() >= classes))
    if labels.is_cpu and is_wrong.any():
        raise InvalidArgumentError(
            f"a label is {labels[is_wrong][0]} but must be from 0 to {classes - 1}, over all shards, or the "
            f"ignore_index, {ignore_index}"
        )
    return is_wrong
