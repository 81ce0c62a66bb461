"""What the operators share that keep a few statistics for each row, so that their backward pass reads the logits once.

Their results keep the axes. The statistics follow them as further outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.primitives.functions.operation import FunctionOperation
from primlet.torch.ops import softmax
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.logsumexp import one_per_row
from primlet.torch.ops.pre_ops import PreOps


class Filler:
    """An operator's kernel, where `results` allocates the outputs of these `names`. An unwanted one is empty."""

    def __init__(
        self, schema: str, operation: FunctionOperation, results: Callable[..., tuple[Tensor, ...]], *names: str
    ) -> None:
        self._results, self._run = results, Kernel(schema, operation, *names).run

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        main, *others = outputs = self._results(*arguments)
        self._run(*arguments, main, *(each if each.numel() else None for each in others))
        return outputs


def per_row(count: int, x: Tensor, axes: Sequence[int], dtype: torch.dtype) -> tuple[Tensor, ...]:
    return tuple(one_per_row(x, axes, dtype) for _ in range(count))


def centre_of(peak: Tensor, pre_ops: PreOps) -> Tensor:
    """For `moments`: the row's largest x, from its largest logit."""
    return (peak / pre_ops.factor(peak.dtype)).detach().nan_to_num(0.0, 0.0, 0.0)


class Distribution(NamedTuple):
    """A softmax in steps that autograd sees, for a gradient that is itself differentiated or batched."""

    log_q: Tensor
    q: Tensor
    is_seen: Tensor
    """Where the logit is neither masked nor -inf. Elsewhere the other two are 0, so that no derivative is NaN."""

    @staticmethod
    def of(x: Tensor, axes: Sequence[int], real: torch.dtype, pre_ops: PreOps) -> Distribution:
        is_seen = pre_ops.logits(x.detach().to(real)) != -torch.inf
        mask = is_seen | ~is_seen.any(tuple(axes), keepdim=True)
        log_q = softmax.FORWARD(x.where(is_seen, 0.0), axes, True, False, real, *pre_ops._replace(mask=mask))
        log_q = log_q.where(is_seen, 0.0)
        return Distribution(log_q, log_q.exp().where(is_seen, 0.0), is_seen)
