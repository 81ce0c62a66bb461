"""Maxima and sums: over vectors, over lanes, and over the turns of a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import inf
from typing import TypeAlias

from primlet.core.ops import Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Tiling

Combine: TypeAlias = Callable[[Value, Value], Value]


def tree(combine: Combine, vectors: Sequence[Value]) -> Value:
    """Lane by lane, in pairs."""
    while len(vectors) > 1:
        vectors = [functools.reduce(combine, vectors[index : index + 2]) for index in range(0, len(vectors), 2)]
    return vectors[0]


def over_segments(
    ops: VectorOps, tiling: Tiling, combine: Combine, vectors: Sequence[Value], then: Callable[[Value], Value]
) -> list[Value]:
    """For each vector, `then` of each segment's combined lanes, in all of those lanes.

    Each round halves the lanes that matter, so two vectors merge into one and share the later rounds and `then`.
    """
    lanes = range(tiling.lanes)

    def merged(low: Value, high: Value, distance: int) -> Value:
        own = [lane + tiling.lanes * bool(lane & distance) for lane in lanes]
        return combine(ops.shuffle([low, high], own), ops.shuffle([low, high], [lane ^ distance for lane in own]))

    def rounds(vectors: Sequence[Value], distance: int) -> list[Value]:
        if not distance:
            return [then(vector) for vector in vectors]
        if len(vectors) == 1:
            swapped = ops.shuffle(vectors, [lane ^ distance for lane in lanes])
            return rounds([combine(vectors[0], swapped)], distance // 2)
        pairs = rounds([merged(low, high, distance) for low, high in zip(vectors[::2], vectors[1::2])], distance // 2)
        sides = [lane & ~distance for lane in lanes], [lane | distance for lane in lanes]
        return [ops.shuffle([pair], side) for pair in pairs for side in sides]

    return rounds(vectors, tiling.segment // 2)


class Sum:
    """A running sum in each lane. If it is `compensated`, as Kahan's, its error does not grow with the count."""

    def __init__(self, ops: VectorOps, lanes: int, *, compensated: bool) -> None:
        zeros = ops.vector([0.0] * lanes, ops.real)
        self._ops, self._total = ops, ops.variable(zeros)
        self._excess = ops.variable(zeros) if compensated else None

    @property
    def value(self) -> Value:
        return self._total.value

    def scale(self, factor: Value) -> None:
        for part in filter(None, (self._total, self._excess)):
            part.value *= factor

    def add(self, term: Value) -> None:
        if self._excess is None:
            self._total.value += term
            return
        ops, before, term = self._ops, self._total.value, term - self._excess.value
        self._total.value = after = before + term
        excess = (after - before) - term
        self._excess.value = ops.where(ops.abs(excess) < inf, excess, 0.0)  # or an infinite sum would turn NaN
