"""How one call is spread over a device mesh: from DTensors to this rank's shards, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from primlet.core.errors import InvalidArgumentError
from primlet.torch.arguments import check_tensor
from primlet.torch.ops.operator import check_memory

Dims: TypeAlias = Sequence[int | None]
"""Dimensions of the call's shape, counted from the end."""


def sharded_dims(tensor: DTensor) -> list[int | None]:
    """What each dimension of the mesh splits. Any other placement, a strided shard too, counts as None."""
    return [each.dim % tensor.ndim - tensor.ndim if type(each) is Shard else None for each in tensor.placements]


class Split:
    """The call's shape is that of `x`, and it keeps the shards of `x` where it can. Elsewhere it is replicated.

    Rows can always stay split. The `axes` can stay split over one dimension of the mesh, if the function `has_group`.
    """

    def __init__(
        self,
        x: DTensor,
        axes: Sequence[int] = (),
        *,
        has_group: bool = False,
        shape: Sequence[int] | None = None,
        dims: Dims | None = None,
    ) -> None:
        self._mesh, self._device, self._axes = x.device_mesh, x.device.type, axes
        if self._mesh.get_coordinate() is None:
            raise InvalidArgumentError(f"this rank is not part of {self._mesh}; call the function only on its ranks")
        self.shape = list(x.shape if shape is None else shape)
        self._dims = list(sharded_dims(x) if dims is None else dims)
        across = [place for place, dim in enumerate(self._dims) if dim is not None and dim in axes]
        self._group_place = across.pop(0) if has_group and across else None
        for place in across:
            self._dims[place] = None

    @property
    def group(self) -> ProcessGroup | None:
        """The ranks that share each row."""
        return None if self._group_place is None else self._mesh.get_group(self._group_place)

    @property
    def group_options(self) -> dict[str, Any]:
        """For a function that takes labels. Shards are as long as `torch.chunk` makes them."""
        if (place := self._group_place) is None:
            return {}
        classes, ranks = self.shape[self._axes[0]], self._mesh.size(place)
        return {"group": self.group, "shard_start": self._mesh.get_local_rank(place) * ((classes + ranks - 1) // ranks)}

    @property
    def splits_rows(self) -> bool:
        return any(self._splits_rows(dim) for dim in self._dims)

    def splits(self, dim: int) -> bool:
        return dim in self._dims

    def row_dims(self, *, keeps_axes: bool) -> Dims:
        """Those of a tensor with an entry for each row, or several along the axes that it keeps."""
        dims = range(-len(self.shape), 0)
        return [None if dim in self._axes else dim for dim in dims if keeps_axes or dim not in self._axes]

    def shard(self, name: str, value: Any, dims: Dims | None = None) -> Any:
        """Of an operand that broadcasts to the call's shape, or whose last dimensions are `dims`.

        If `dims` leave the axes out, the function gives every rank of the group the operand's whole gradient. A plain
        tensor counts as replicated. What is no tensor is left for the function to take or refuse.
        """
        if not isinstance(value, Tensor):
            return value
        dims = range(-len(self.shape), 0) if dims is None else dims
        own = self._own_dims(name, value, dims)
        placements = self._placements(own)
        summed = [dim for dim in self._dims if dim is not None and (dim in dims or self._splits_rows(dim))]
        gradient = [
            Partial() if dim in summed and dim not in own else each for dim, each in zip(self._dims, placements)
        ]
        whole = self._on_mesh(name, value)
        placed = whole if list(whole.placements) == placements else whole.redistribute(self._mesh, placements)
        return placed.to_local(grad_placements=gradient)

    def joined(self, shard: Tensor, dims: Dims | None = None) -> DTensor:
        """A result with the call's shape, or with `dims`. It is contiguous, since all ranks must agree on strides."""
        dims = range(-len(self.shape), 0) if dims is None else dims
        shape = torch.Size([extent if dim is None else self.shape[dim] for dim, extent in zip(dims, shard.shape)])
        strides = tuple(math.prod(shape[place + 1 :]) for place in range(len(shape)))
        return DTensor.from_local(shard.contiguous(), self._mesh, self._placements(dims), shape=shape, stride=strides)

    def summed(self, terms: Tensor) -> Tensor:
        """The total over the ranks that have other rows."""
        placements = [Partial() if self._splits_rows(dim) else Replicate() for dim in self._dims]
        return DTensor.from_local(terms, self._mesh, placements).full_tensor()

    def _splits_rows(self, dim: int | None) -> bool:
        return dim is not None and dim not in self._axes

    def _placements(self, dims: Dims) -> list[Placement]:
        dims = list(dims)
        return [Shard(dims.index(dim)) if dim is not None and dim in dims else Replicate() for dim in self._dims]

    def _own_dims(self, name: str, value: Tensor, dims: Dims) -> Dims:
        """For each dimension of the operand, with None where it is broadcast."""
        pairs = list(zip(reversed(value.shape), reversed(dims)))[::-1]
        if len(pairs) < value.ndim or any(dim is not None and n not in (1, self.shape[dim]) for n, dim in pairs):
            raise InvalidArgumentError(
                f"{name} has shape {tuple(value.shape)}, which does not fit {tuple(self.shape)}; beside a DTensor, "
                "pass the whole tensor or a DTensor, and not this rank's shard"
            )
        return [dim if dim is not None and extent == self.shape[dim] else None for extent, dim in pairs]

    def _on_mesh(self, name: str, value: Tensor) -> DTensor:
        if isinstance(value, DTensor):
            if value.device_mesh != self._mesh:
                raise InvalidArgumentError(
                    f"{name} lies on {value.device_mesh} but must lie on the first operand's mesh, {self._mesh}"
                )
            return value
        if value.device.type != self._device:  # from_local would copy it in silence
            raise InvalidArgumentError(f"{name} is on {value.device}, but the first operand is on {self._device}")
        check_tensor(name, value)
        check_memory(name, value)
        return DTensor.from_local(value, self._mesh, [Replicate()] * self._mesh.ndim)
