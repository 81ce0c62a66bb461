"""A pass over blocked layouts as one over plain tensors: each block is a dimension, and counters mark the padding."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import NamedTuple

from primlet.kernels.formulas.steps import counter
from primlet.pd.geometry import Dim, Geometry, merged
from primlet.pd.passes import Pass


class Padding(NamedTuple):
    counters: tuple[str, ...] = ()
    """One for each dimension that is padded."""
    lacking: tuple[str, ...] = ()
    """The operands that have no room for it."""


NO_PADDING = Padding()


def block_sizes(work: Pass, dim: int) -> set[tuple[int, ...]]:
    """The ways in which the tensors cut a dimension into blocks, each from its outermost block on."""
    cuts = (desc.digits[dim][1:] for desc in work.tensors.values() if desc.dims[dim] == work.dims[dim])
    return {tuple(digit.extent for digit in digits) for digits in cuts if digits}


def unblocked(work: Pass) -> tuple[Pass, Geometry, Padding]:
    """The tensors must agree on each dimension's blocks."""
    cuts = [max(block_sizes(work, dim), default=()) for dim in range(len(work.dims))]
    padded = {f"#past-end[{dim}]": dim for dim, sizes in enumerate(cuts) if work.dims[dim] % prod(sizes)}
    *others, output = work.tensors.items()
    counters = {
        name: counter([extent if each == dim else 1 for each, extent in enumerate(work.dims)])
        for name, dim in padded.items()
    }
    starts = {name: -work.dims[dim] for name, dim in padded.items()}
    work = replace(work, tensors=dict([*others, *counters.items(), output]), numbers={**work.numbers, **starts})

    def strides(dim: int, sizes: tuple[int, ...], place: int) -> dict[str, int]:
        found = {}
        for name, desc in work.tensors.items():
            digits = desc.digits[dim]
            stride = digits[place].stride if digits[1:] else digits[0].stride * prod(sizes[place:])
            found[name] = stride if desc.dims[dim] == work.dims[dim] else 0
        return found

    def side(is_axis: bool) -> tuple[Dim, ...]:
        dims = [
            Dim(extent, strides(dim, sizes, place))
            for dim, sizes in enumerate(cuts)
            for place, extent in enumerate((-(-work.dims[dim] // prod(sizes)), *sizes))
            if (dim in work.axes) == is_axis and extent > 1
        ]
        return merged(dims, work.inputs[0]) or (Dim(1, dict.fromkeys(work.tensors, int(is_axis))),)

    lacking = tuple(
        name
        for name in work.operands
        if any(work.tensors[name].padded_dims[dim] == work.dims[dim] for dim in padded.values())
    )
    return work, Geometry(side(False), side(True)), Padding(tuple(padded), lacking)
