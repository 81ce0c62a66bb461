"""Softmax, log-softmax and their gradients."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.rows import NoPivot, Numbers, Products, Row, RowFormula, Statistic, Sums
from primlet.kernels.formulas.steps import Element


class Peak(Statistic):
    """The largest element that is not NaN. In a loop it may be another element, at most 1 below that."""

    ignores_repeats = commutes = True

    def empty(self, math: Math) -> tuple[float, ...]:
        return (-float_format(math.real).largest,)  # with -inf, a fully masked stretch would total NaN and not 0

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return inputs[:1]

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return (math.maximum(right[0], left[0]),)

    def moves(self, math: Math, pivot: Numbers, newcomer: Numbers) -> Value:
        return newcomer[0] - pivot[0] > 1.0  # each rebasing then shrinks the past e-fold, so its errors cannot pile up


@dataclass(frozen=True)
class Exponentials(Sums):
    """The sum of exp(z - peak)."""

    keeps_infinity: bool = False
    """Whether +inf counts as 1 beside its own peak, and not as NaN."""

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (self._weight(math, row, inputs[0], row.pivot[0]),)

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        return (totals[0] * self._weight(math, row, row.pivot[0], pivot[0]),)

    def _weight(self, math: Math, row: Row, z: Value, peak: Value) -> Value:
        return row.exp(math, math.where(z == peak, 0.0, z - peak) if self.keeps_infinity else z - peak)


class ExponentialsAndRest(Exponentials):
    """That total, and the same without the terms at the peak. Where the total is near 1, the rest has its lost digits.

    A peak that lags does no harm: there is then another term above 1, so the total is far from 1.
    """

    size = 2

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        (weight,) = super().terms(math, row, *inputs)
        return weight, math.where(inputs[0] == row.pivot[0], 0.0, weight)

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        return totals[0] + terms[0], math.fma(terms[0], math.where(inputs[0] == row.pivot[0], 0.0, 1.0), totals[1])

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        (total,) = super().rebased(math, row, totals, pivot)
        return total, math.where(row.pivot[0] == pivot[0], totals[1], total)


class OverExponentials(RowFormula):
    padding, exponentiates, may_flush = -inf, True, True
    pivot: Statistic = Peak()


@dataclass(frozen=True)
class Softmax(OverExponentials):
    inf_as_zero: bool = False
    keeps_infinity: bool = False
    scales_terms = True

    @property
    def statistic(self) -> Statistic:
        return Exponentials(self.keeps_infinity)

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        inverse = math.quotient(1.0, totals[0])
        return (math.where(totals[0] == 0.0, 0.0, inverse) if self.inf_as_zero else inverse,)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return inputs[0] * row.factors[0]


class _BareExponentials(Sums):
    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (elementary.exp(math, inputs[0]),)


class FastSoftmax(Softmax):
    """It takes no peak off, so its terms and totals can lie anywhere in the range."""

    pivot, statistic, may_flush = NoPivot(), _BareExponentials(), False

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        return (1.0 / totals[0],)


class LogSoftmax(OverExponentials):
    statistic = ExponentialsAndRest()

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        return (elementary.log(math, *totals),)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return (inputs[0] - row.pivot[0]) - row.factors[0]  # added to a large peak, the logarithm would be rounded away


@dataclass(frozen=True)
class _GradientTerms(Products):
    is_log: bool

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterator[tuple[Value, Value]]:
        y, dy = inputs
        yield (dy, None) if self.is_log else (y, dy)


@dataclass(frozen=True)
class SoftmaxGradient(RowFormula):
    """Its inputs are the result y and its gradient dy."""

    is_log: bool
    padding, may_flush = 0.0, True

    @property
    def statistic(self) -> Statistic:
        return _GradientTerms(self.is_log)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        (y, dy), (total,) = inputs, row.factors
        # y is the caller's, so the cheap exp's range is not assured.
        return math.fma(elementary.exp(math, y), -total, dy) if self.is_log else y * (dy - total)


class GradientTotal(SoftmaxGradient):
    """Only the sum that each row's gradient needs."""

    reduces = True

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[0]


@dataclass(frozen=True)
class LogitGradient:
    """The same as a step, where an earlier pass has left each row's total."""

    formula: SoftmaxGradient

    def __call__(self, math: Math, at: Element, dy: Value) -> Value:
        return self.formula.result(math, Row(at.call, elementary.exp, (), (at.read("total"),)), at.read("dst"), dy)
