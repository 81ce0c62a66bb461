"""A problem's dimensions, reduced to the fewest that its operands' strides allow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.operands import extent_name, stride_name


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
        return self.axis[0].extent if len(self.axis) == 1 else prod(dim.extent for dim in self.axis)


def dim_arguments(dims: Iterable[Dim], element_sizes: Mapping[str, int]) -> dict[str, int]:
    """Their extents and strides for a kernel. A stride is in bytes if its operand is in `element_sizes`."""
    arguments = {}
    for index, (extent, strides) in enumerate(dims):
        arguments[extent_name(index)] = extent
        arguments |= {stride_name(name, index): each * element_sizes.get(name, 1) for name, each in strides.items()}
    return arguments


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def power_of_two_below(count: int) -> int:
    return 1 << (max(count, 1).bit_length() - 1)


def merged(dims: Iterable[Dim], leader: str) -> tuple[Dim, ...]:
    """From the leader's largest stride to its smallest, with neighbours joined where every operand allows."""
    result: list[Dim] = []
    for dim in sorted(dims, key=lambda dim: (dim.strides[leader] != 0, -abs(dim.strides[leader]))):
        if result and all(result[-1].strides[name] == stride * dim.extent for name, stride in dim.strides.items()):
            result[-1] = Dim(result[-1].extent * dim.extent, dim.strides)
        else:
            result.append(dim)
    return tuple(result)


def fold(dims: tuple[int, ...], axes: tuple[int, ...], tensors: Mapping[str, MemoryDesc]) -> Geometry:
    """All of `tensors` are plain."""

    def side(indices: Iterable[int], unit_stride: int) -> tuple[Dim, ...]:
        separate = [
            Dim(dims[index], {name: desc.strides[index] * (desc.dims[index] > 1) for name, desc in tensors.items()})
            for index in indices
            if dims[index] > 1
        ]
        return merged(separate, next(iter(tensors))) or (Dim(1, dict.fromkeys(tensors, unit_stride)),)

    return Geometry(side((index for index in range(len(dims)) if index not in axes), 0), side(axes, 1))
