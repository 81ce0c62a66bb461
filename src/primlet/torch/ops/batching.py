"""What the vmap rules share. A batch is only more rows, so it takes one call."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch.ops.pre_ops import PreOps

_COUNT = len(PreOps._fields)


def batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def with_batched_pre_ops(arguments: Sequence[Any], dims: Sequence[Any], rank: int) -> list[Any]:
    """Arguments that end in the pre-ops, made to broadcast to a batch of tensors of `rank`."""
    if PreOps.ending(arguments).causal and rank < 2:
        raise InvalidArgumentError(f"causal needs queries and keys, but each tensor of the batch has rank {rank}")
    pre_ops = zip(PreOps._fields, arguments[-_COUNT:], dims[-_COUNT:])
    return [*arguments[:-_COUNT], *(_broadcasting(name, value, dim, rank) for name, value, dim in pre_ops)]


def _broadcasting(name: str, value: Any, dim: int | None, rank: int) -> Any:
    if not isinstance(value, Tensor):
        return value
    batch = value[None] if dim is None else value.movedim(dim, 0)
    if batch.ndim - 1 > rank:
        raise InvalidArgumentError(f"{name} has rank {batch.ndim - 1} but must broadcast to a tensor of rank {rank}")
    return batch[(slice(None), *[None] * (rank + 1 - batch.ndim))]


def over_rows_of_two(operator: Callable[..., Any], size: int, dims: Sequence[Any], *arguments: Any) -> Any:
    """The rule of an operator whose first two arguments have one rank, which its results keep."""
    first, second = (batch_first(tensor, dim, size) for tensor, dim in zip(arguments[:2], dims))
    return operator(first, second, *with_batched_pre_ops(arguments[2:], dims, first.ndim - 1))


def over_rows(operator: Callable[..., Any], size: int, dims: Sequence[Any], x: Tensor, *options: Any) -> Any:
    """The rule of an operator whose results keep the rank of x."""
    x = batch_first(x, dims[0], size)
    if x.ndim > 1:
        return operator(x, *with_batched_pre_ops(options, dims, x.ndim - 1))
    found = operator(x[:, None], *with_batched_pre_ops(options, dims, 1))  # a scalar is a row of one
    return found[:, 0] if isinstance(found, Tensor) else tuple(each[:, 0] for each in found)
