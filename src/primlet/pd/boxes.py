"""An elementwise pass over any layouts, cut into *boxes* that strides alone describe.

Plain tensors make one box. Blocks split a dimension into several, a block that is partly filled makes a box of its
own, and so does an output's padding. No kernel then needs to know of blocks.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import lcm
from typing import NamedTuple

from primlet.core.memory_desc import Digit, MemoryDesc
from primlet.core.plan import Source
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.program import Map
from primlet.pd.geometry import Dim, merged
from primlet.pd.passes import Pass


class Box(NamedTuple):
    work: Pass
    """Its sources are the box's corner."""
    dims: tuple[Dim, ...]
    """At least one, in the order of the output's strides."""

    def crossing(self) -> tuple[Dim, tuple[str, ...]] | None:
        """A dimension other than the last in which some inputs are contiguous, and those inputs."""
        *others, along = self.dims
        for dim in others:
            names = tuple(
                name for name in self.work.inputs if dim.strides[name] == 1 and along.strides[name] not in (0, 1)
            )
            if names:
                return dim, names
        return None


class _Run(NamedTuple):
    """The indices start + the sum of digit * stride."""

    start: int
    digits: tuple[Digit, ...]


def boxes_of(work: Pass) -> Iterator[Box]:
    yield from _boxes(work, [range(extent) for extent in work.dims])
    for name in work.outputs:
        desc = work.tensors[name]
        zeros = replace(work, program=Map(), dims=desc.dims, tensors={name: desc}, inputs=(), numbers={})
        for dim, extent in enumerate(desc.dims):
            if extent < desc.padded_dims[dim]:
                starts = (extent * (each == dim) for each in range(desc.rank))
                yield from _boxes(zeros, list(map(range, starts, desc.padded_dims)))


def _boxes(work: Pass, ranges: Sequence[range]) -> Iterator[Box]:
    tensors = work.tensors

    def offset(name: str, dim: int, index: int) -> int:
        return _offset(tensors[name].digits[dim], index) if tensors[name].dims[dim] == work.dims[dim] else 0

    def strides(dim: int, start: int, step: int) -> dict[str, int]:
        return {name: offset(name, dim, start + step) - offset(name, dim, start) for name in tensors}

    cuts = [_runs(each.start, each.stop, _block_sizes(tensors.values(), dim)) for dim, each in enumerate(ranges)]
    for runs in itertools.product(*cuts):
        dims = [
            Dim(extent, strides(dim, start, step))
            for dim, (start, digits) in enumerate(runs)
            for extent, step in digits
            if extent > 1
        ]
        corner = {name: sum(offset(name, dim, run.start) for dim, run in enumerate(runs)) for name in tensors}
        yield Box(_moved(work, corner), merged(dims, work.output) or (Dim(1, dict.fromkeys(tensors, 1)),))


def _block_sizes(descs: Collection[MemoryDesc], dim: int) -> set[int]:
    """At each multiple of these, some tensor's offset jumps."""
    inner_extents = ([digit.extent for digit in desc.digits[dim][:0:-1]] for desc in descs)
    return {size for extents in inner_extents for size in itertools.accumulate(extents, operator.mul)}


def _runs(start: int, stop: int, block_sizes: Collection[int]) -> Iterator[_Run]:
    while start < stop:
        crossed = [size for size in block_sizes if start // size != (stop - 1) // size]
        if not crossed:
            yield _Run(start, (Digit(stop - start, 1),))
            return
        period = lcm(*crossed)
        count = (stop - start) // period if start % period == 0 else 0
        if count > 1:
            for run in _runs(start, start + period, block_sizes):
                yield _Run(run.start, (Digit(count, period), *run.digits))
            start += count * period
        else:
            cut = start - start % max(crossed) + max(crossed)
            yield from _runs(start, cut, block_sizes)
            start = cut


def _offset(digits: Sequence[Digit], index: int) -> int:
    offset = 0
    for extent, stride in digits[:0:-1]:
        index, digit = divmod(index, extent)
        offset += digit * stride
    return offset + index * digits[0].stride


def _moved(work: Pass, corner: dict[str, int]) -> Pass:
    sources, numbers = dict(work.sources), dict(work.numbers)
    for name, elements in corner.items():
        if is_counter(name):
            numbers[name] = numbers.get(name, 0) + elements
        elif elements:
            operand, offset = sources.get(name, Source(name))
            sources[name] = Source(operand, offset + elements * work.tensors[name].dtype.size)
    return replace(work, sources=sources, numbers=numbers)
