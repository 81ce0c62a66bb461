"""A case's tensors in the shape (outer, axis, inner), whatever its axes are, and slabs of whole rows of them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from primlet.cli.case import Case
from primlet.cli.checking.rounding import Array

Slab: TypeAlias = tuple[slice, slice, slice]

SLAB_ELEMENTS = 1 << 16


class Folding:
    """The axes gather at the place of the first. Without axes, each element is a row.

    A tensor has the case's rank, and an extent of 1 wherever it does not span the case.
    """

    def __init__(self, case: Case) -> None:
        first = min(case.axes, default=len(case.dims))
        inner = [dim for dim in range(first, len(case.dims)) if dim not in case.axes]
        self._groups = range(first), case.axes, inner
        self._order = [*itertools.chain(*self._groups)]
        self.shape = self.shape_of(case.dims)

    def shape_of(self, dims: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(dims[dim] for dim in group) for group in self._groups)

    def folded(self, tensor: Array) -> Array:
        return tensor.transpose(self._order).reshape(self.shape_of(tensor.shape))

    def unfolded(self, folded: Array, dims: Sequence[int]) -> Array:
        return folded.reshape([dims[dim] for dim in self._order]).transpose(np.argsort(self._order))

    def place_of(self, point: Sequence[int], dims: Sequence[int]) -> list[int]:
        """Where a point of the folded tensor lies in the tensor."""
        flat = np.ravel_multi_index(point, self.shape_of(dims))
        indices = np.unravel_index(flat, [dims[dim] for dim in self._order])
        return [int(indices[place]) for place in np.argsort(self._order)]

    def slabs(self, dims: Sequence[int] | None = None) -> Iterator[Slab]:
        """Together they cover a tensor of `dims` once; by default the whole case."""
        length = self.shape[1]
        outer, _, inner = self.shape if dims is None else self.shape_of(dims)
        inner_step = min(max(SLAB_ELEMENTS // length, 1), inner)
        outer_step = max(SLAB_ELEMENTS // (length * inner_step), 1)
        for first, second in itertools.product(range(0, outer, outer_step), range(0, inner, inner_step)):
            outer_stop, inner_stop = min(first + outer_step, outer), min(second + inner_step, inner)
            yield slice(first, outer_stop), slice(0, length), slice(second, inner_stop)


def part_of(folded: Array, slab: Slab) -> Array:
    """A view. An extent of 1 serves every slab."""
    return folded[tuple(part if extent > 1 else slice(1) for part, extent in zip(slab, folded.shape))]
