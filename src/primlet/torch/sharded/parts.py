"""A logsumexp in two parts. As one number, those of [1e8] and [1e8, 1e8] would be equal in f32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from primlet.primitives.functions.losses import logsumexp
from primlet.torch.ops.logsumexp import fill_parts, one_per_row
from primlet.torch.ops.pre_ops import PreOps


class Parts(NamedTuple):
    """For each row, its largest logit, and the logarithm of the sum of exp(z - peak)."""

    peak: Tensor
    log_total: Tensor

    @staticmethod
    def of(x: Tensor, axes: Sequence[int], real: torch.dtype, pre_ops: PreOps) -> Parts:
        peak, log_total = one_per_row(x, axes, real), one_per_row(x, axes, real)
        if not x.numel():  # like a shard of -inf, an empty one adds nothing
            return Parts(peak.fill_(-torch.inf), log_total.zero_())
        fill_parts(x, axes, real, *pre_ops, peak, log_total)
        return Parts(peak, log_total)

    def joined(self) -> Parts:
        """Of whole rows, from those of the shards along the first axis. Without a finite peak, the rest is NaN."""
        peak = self.peak.amax(0)
        return Parts(peak, over_shards(self.peak - peak + self.log_total))

    def log_share(self, whole: Parts) -> Tensor:
        """The logarithm of the probability that a shard holds."""
        return (self.peak - whole.peak) + (self.log_total - whole.log_total)

    def logsumexp(self) -> Tensor:
        return self.peak + self.log_total


def over_shards(logarithms: Tensor) -> Tensor:
    """The logsumexp along the first axis. torch's own would round that of [0, -30] to 0."""
    return logsumexp(logarithms, 0, out=logarithms.new_empty(logarithms.shape[1:]))  # type: ignore[no-any-return]
