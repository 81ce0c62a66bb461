"""The collectives. Operators take a group by its name, as a schema has no type for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from primlet.core.errors import EngineError, InvalidArgumentError, shown
from primlet.torch.ops.pre_ops import PreOps


def name_of(group: Any, pre_ops: PreOps) -> str:
    if not isinstance(group, dist.ProcessGroup):
        raise InvalidArgumentError(
            f"group is {shown(group)} but must be a process group that this rank is in, such as distributed.group.WORLD"
        )
    if pre_ops.causal:
        raise InvalidArgumentError("causal needs whole rows, and with group= they are split; pass this shard's mask=")
    return group.group_name


def gathered(numbers: Tensor, group_name: Any) -> Tensor:
    """Every rank's `numbers`, along a new first axis. Each rank then combines them alike, and gets the same bits."""
    with _collective(group_name) as group:
        everyone = numbers.new_empty((group.size(), *numbers.shape))
        # gloo's all_gather is a ring, where a rank that is no neighbour of a dead one would wait for the timeout.
        dist.all_to_all_single(everyone, numbers.expand_as(everyone).contiguous(), group=group)
    return everyone


def add_over_ranks(terms: Tensor, group_name: Any) -> None:
    """In place."""
    with _collective(group_name) as group:
        dist.all_reduce(terms, group=group)


@contextmanager
def _collective(group_name: Any) -> Iterator[dist.ProcessGroup]:
    group = dist.distributed_c10d._resolve_process_group(group_name)  # type: ignore[attr-defined]
    try:
        yield group
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise EngineError(
            f"rank {group.rank()} of {group.size()} could not exchange its rows' numbers; another rank has died or "
            f"has not made this call, so restart the group: {error}"
        ) from error
