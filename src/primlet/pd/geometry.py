"""A problem's dimensions, reduced to the fewest that its operands' strides allow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from primlet.core.memory_desc import MemoryDesc


class Dim(NamedTuple):
    extent: int
    strides: Mapping[str, int]
    """By operand; 0 where it is broadcast."""


class Geometry(NamedTuple):
    """Each side has at least one dimension, and runs from the first operand's largest stride to its smallest."""

    batch: tuple[Dim, ...]
    axis: tuple[Dim, ...]

    @property
    def rows(self) -> int:
        return prod(dim.extent for dim in self.batch)

    @property
    def length(self) -> int:
        return prod(dim.extent for dim in self.axis)


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def fold(dims: tuple[int, ...], axes: tuple[int, ...], tensors: Mapping[str, MemoryDesc]) -> Geometry:
    """All of `tensors` are plain."""
    first = next(iter(tensors))

    def side(indices: Iterable[int], unit_stride: int) -> tuple[Dim, ...]:
        separate = [
            Dim(dims[index], {name: desc.strides[index] * (desc.dims[index] > 1) for name, desc in tensors.items()})
            for index in indices
            if dims[index] > 1
        ]
        merged: list[Dim] = []
        for dim in sorted(separate, key=lambda dim: (dim.strides[first] != 0, -abs(dim.strides[first]))):
            if merged and all(merged[-1].strides[name] == dim.strides[name] * dim.extent for name in tensors):
                merged[-1] = Dim(merged[-1].extent * dim.extent, dim.strides)
            else:
                merged.append(dim)
        return tuple(merged) or (Dim(1, dict.fromkeys(tensors, unit_stride)),)

    return Geometry(side((index for index in range(len(dims)) if index not in axes), 0), side(axes, 1))
