"""A formula's statistics on vectors: merged over vectors, over lanes, and over the turns of a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Tiling
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, Statistic, accumulated, concluded


def quick_exp(ops: Any, x: Value) -> Value:
    """For `Row.exp`."""
    if ops.real is DataType.F64:
        return elementary.exp(ops, x)
    if not ops.has_scaling:
        return elementary.exp_below_one(ops, x)
    exponent = x * elementary.LOG2_E  # this way takes 9 instructions and not 12
    return ops.scaled(elementary.polynomial(ops, ops.fraction(exponent), elementary.EXP2_FIT_FROM_FLOOR), exponent)


def tree(ops: VectorOps, statistic: Statistic, parts: Sequence[Numbers]) -> Numbers:
    """Lane by lane, in pairs."""
    merge = functools.partial(statistic.merged, ops)
    while len(parts) > 1:
        parts = [functools.reduce(merge, parts[index : index + 2]) for index in range(0, len(parts), 2)]
    return parts[0]


def pivots_of_rows(ops: VectorOps, tiling: Tiling, pivot: Statistic, parts: Sequence[Numbers]) -> list[Numbers]:
    """For each vector, the pivot of each segment in all of its lanes."""
    merge, empty = functools.partial(pivot.merged, ops), filled(ops, pivot, tiling.lanes)
    return _over_segments(ops, tiling, merge, parts, functools.partial(merge, empty), commutes=pivot.commutes)


def concluded_rows(
    ops: VectorOps, tiling: Tiling, formula: RowFormula, rows: Sequence[Row], parts: Sequence[Numbers]
) -> list[Row]:
    """Likewise with the totals, and on to the factors. The pivots go along, for those factors that need them."""
    start = formula.pivot.size

    def merge(left: Numbers, right: Numbers) -> Numbers:
        return *left[:start], *formula.statistic.merged(ops, left[start:], right[start:])

    def conclude(record: Numbers) -> Numbers:
        return concluded(ops, formula, rows[0]._replace(pivot=record[:start]), record[start:]).factors

    records = [row.pivot + part for row, part in zip(rows, parts)]
    found = _over_segments(ops, tiling, merge, records, conclude, commutes=formula.statistic.commutes)
    return [row._replace(factors=factors) for row, factors in zip(rows, found)]


def _over_segments(
    ops: VectorOps,
    tiling: Tiling,
    merge: Callable[[Numbers, Numbers], Numbers],
    parts: Sequence[Numbers],
    then: Callable[[Numbers], Numbers],
    *,
    commutes: bool,
) -> list[Numbers]:
    """Each round halves the lanes that matter, so two vectors merge into one and share the later rounds and `then`."""
    lanes = range(tiling.lanes)

    def shuffled(parts: Sequence[Numbers], order: Sequence[int]) -> Numbers:
        return tuple(ops.shuffle(vectors, order) for vectors in zip(*parts))

    def merged(pair: Sequence[Numbers], distance: int) -> Numbers:
        """Unless the order is free, the lower lane comes first, so that a row's place in the unit changes no bit."""
        own = [lane + tiling.lanes * (len(pair) - 1) * bool(lane & distance) for lane in lanes]
        left = own if commutes else [lane & ~distance for lane in own]
        return merge(shuffled(pair, left), shuffled(pair, [lane ^ distance for lane in left]))

    def rounds(parts: Sequence[Numbers], distance: int) -> list[Numbers]:
        if not distance:
            return [then(part) for part in parts]
        pairs = [parts[index : index + 2] for index in range(0, len(parts), 2)]
        found = rounds([merged(pair, distance) for pair in pairs], distance // 2)
        sides = [lane & ~distance for lane in lanes], [lane | distance for lane in lanes]
        return [shuffled([each], side) for pair, each in zip(pairs, found) for side in (sides if pair[1:] else [lanes])]

    return rounds(parts, tiling.segment // 2)


def filled(ops: VectorOps, statistic: Statistic, lanes: int) -> Numbers:
    """The statistic of nothing, in each lane."""
    return tuple(ops.vector([number] * lanes, ops.real) for number in statistic.empty(ops))


class Variables:
    """Numbers that loops and branches change."""

    def __init__(self, ops: VectorOps, initial: Iterable[Value]) -> None:
        self._variables = [ops.variable(value) for value in initial]

    def get(self) -> Numbers:
        return tuple(variable.value for variable in self._variables)

    def set(self, values: Sequence[Value]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value


class Accumulator(Variables):
    """A running statistic in each lane. If it is `compensated`, a sum's error does not grow with the count."""

    def __init__(self, ops: VectorOps, statistic: Statistic, lanes: int, *, compensated: bool) -> None:
        super().__init__(ops, filled(ops, statistic, lanes))
        self._ops, self._statistic = ops, statistic
        self._carries = Variables(ops, filled(ops, statistic, lanes)) if compensated else None

    def add_element(self, row: Row, terms: Numbers, inputs: Numbers) -> None:
        if self._carries is None:
            self.set(self._statistic.added(self._ops, row, self.get(), terms, *inputs))
        else:
            self.add(terms)

    def add(self, more: Numbers) -> None:
        if self._carries is None:
            self.set(self._statistic.merged(self._ops, self.get(), more))
            return
        totals, carries = accumulated(self._ops, self._statistic, self.get(), self._carries.get(), more)
        self.set(totals)
        self._carries.set(carries)
