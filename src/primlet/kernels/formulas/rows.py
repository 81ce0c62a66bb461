"""Row formulas: what a row primitive computes, written once for every engine and schedule.

A *statistic* sums up any stretch of a row in a few numbers. A formula has one, and may have a *pivot* before it: a
first statistic, such as the peak or the mean, from which the second is measured. Then come a few *factors* for each
row, and from those the results. Like steps, all of these are frozen dataclasses whose `repr` is part of a kernel's key.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import ClassVar, NamedTuple, TypeAlias

from primlet.core.errors import InvalidArgumentError
from primlet.core.ops import Call, Math, Value
from primlet.kernels.formulas.elementary import filled_like

Numbers: TypeAlias = tuple[Value, ...]


class Row(NamedTuple):
    """What a formula knows of the row that an element is in."""

    call: Call
    """The numbers that come with the call, by name."""
    exp: Callable[[Math, Value], Value]
    """The engine's quickest e^x, for x <= 1. Its error may grow with -x, and it may give 0 below -87."""
    pivot: Numbers = ()
    factors: Numbers = ()


@dataclass(frozen=True)
class Statistic(ABC):
    """A few numbers that sum up any stretch of a row. Schedules cut a row as they like, and merge in any order."""

    size: ClassVar[int] = 1
    """How many numbers."""
    ignores_repeats: ClassVar[bool] = False
    """Whether an element may count twice, as in a maximum."""
    commutes: ClassVar[bool] = False
    """Whether `merged` gives the same bits with its sides swapped, which spares a CPU some shuffles."""

    @abstractmethod
    def empty(self, math: Math) -> tuple[float, ...]:
        """Those of a stretch without elements."""

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        """Those of one element. As it stands, the inputs themselves."""
        return inputs

    @abstractmethod
    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        """Those of two stretches together."""

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        """The same where the second is one element. An override may spare instructions, as with an `fma`."""
        return self.merged(math, totals, terms)

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        """Totals that were measured from `row.pivot`, as if from `pivot`. Either may be that of an empty stretch.

        It is optional. With it a long row's statistics take one read, and without it two.
        """
        raise NotImplementedError

    def moves(self, math: Math, pivot: Numbers, newcomer: Numbers) -> Value | None:
        """For a pivot: whether a loop must take in another stretch's, and rebase. None stands for always."""
        return None


class Sums(Statistic):
    """Numbers that add up. Loops compensate them, so that their error does not grow with a row's length."""

    commutes = True

    def empty(self, math: Math) -> tuple[float, ...]:
        return (0.0,) * self.size

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return tuple(one + other for one, other in zip(left, right))


class Products(Sums):
    """Sums of products, each of which takes one `fma`."""

    @abstractmethod
    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterable[tuple[Value, Value]]:
        """The two factors of each term. A second one of None stands for 1."""

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return tuple(left if right is None else left * right for left, right in self.pairs(math, row, *inputs))

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        sums = zip(self.pairs(math, row, *inputs), totals)
        return tuple(total + left if right is None else math.fma(left, right, total) for (left, right), total in sums)


class NoPivot(Sums):
    size = 0

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return ()


class Sweep(NamedTuple):
    """What one read of a row finds. A row's *record* holds its pivot and then its totals."""

    pivot: Statistic
    """The one that it finds on the way."""
    statistic: Statistic
    start: int
    """Where the statistic goes in the record. The numbers before it are the pivot that it is measured from."""


@dataclass(frozen=True)
class RowFormula(ABC):
    """One row primitive's arithmetic. Its methods take values, so they cannot branch on them: see `Math.where`."""

    reduces: ClassVar[bool] = False
    """Whether a row has one result, and not one for each element."""
    padding: ClassVar[float | None] = None
    """An input that adds nothing to the pivot or the statistic, if there is one. It spares a mask at a row's end."""
    exponentiates: ClassVar[bool] = False
    """Whether a term costs about an exponential, which tilings allow for."""
    scales_terms: ClassVar[bool] = False
    """Whether a result is its one term times the one factor. `result` then takes the term, which schedules keep."""
    may_flush: ClassVar[bool] = False
    """Whether its accuracy bound ends above the denormals."""

    @property
    def pivot(self) -> Statistic:
        """The first reduction, whose numbers the rest sees as `row.pivot`."""
        return NoPivot()

    @property
    def statistic(self) -> Statistic:
        """The main reduction. As it stands, the sum of the one input."""
        return Sums()

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        """Worked out once for each row, and then seen as `row.factors`. As it stands, the totals themselves."""
        return totals

    @abstractmethod
    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        """For one element, or without inputs for the whole row if the formula `reduces`."""

    def element_outputs(self, math: Math, row: Row, *inputs: Value) -> Mapping[str, Value]:
        """Further outputs with a value for each element, by operand. Those that a call lacks cost nothing."""
        return {}

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        """Likewise, with a value for each row."""
        return {}

    @property
    def record_size(self) -> int:
        """How many numbers a schedule keeps for a row."""
        return self.pivot.size + self.statistic.size

    @property
    def sweeps(self) -> tuple[Sweep, ...]:
        """One, or two if the statistic has a pivot and no `rebased`."""
        if not self.pivot.size or type(self.statistic).rebased is not Statistic.rebased:
            return (Sweep(self.pivot, self.statistic, self.pivot.size),)
        return Sweep(NoPivot(), self.pivot, 0), Sweep(NoPivot(), self.statistic, self.pivot.size)


class _FirstInput(Sums):
    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return inputs[:1]


class OfTotal(RowFormula):
    """A row's result is its one factor."""

    reduces = True

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[0]


class Sum(OfTotal):
    """Of the first input. Others are for its prologue, and a GPU loads them along with it."""

    padding = 0.0
    statistic: Statistic = _FirstInput()


class TwoSums(Sums):
    size = 2


@dataclass(frozen=True)
class Totals(Sum):
    """Of each of one or two inputs. The last is the main output's."""

    outputs: tuple[str, ...]

    @property
    def statistic(self) -> Statistic:  # type: ignore[override]
        return TwoSums() if self.outputs[1:] else Sums()

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[-1]

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return dict(zip(self.outputs, row.factors))


# What every engine's schedules do with a formula.


def terms_of(math: Math, statistic: Statistic, row: Row, *inputs: Value) -> Numbers:
    terms = statistic.terms(math, row, *inputs)
    if not isinstance(terms, tuple) or len(terms) != statistic.size:
        raise InvalidArgumentError(f"the terms of {statistic} must be a tuple of its size, which is {statistic.size}")
    return tuple(filled_like(math, inputs[0], term) for term in terms)


def counted_if(math: Math, statistic: Statistic, condition: Value, numbers: Numbers) -> Numbers:
    return tuple(math.where(condition, *pair) for pair in zip(numbers, statistic.empty(math)))


def concluded(math: Math, formula: RowFormula, row: Row, totals: Numbers) -> Row:
    factors = formula.factors(math, row, totals)
    return row._replace(factors=tuple(filled_like(math, totals[0], factor) for factor in factors))


def accumulated(
    math: Math, statistic: Statistic, totals: Numbers, carries: Numbers, more: Numbers
) -> tuple[Numbers, Numbers]:
    """The new totals and carries of a loop. Sums are Kahan's, and a carry is what its total has too much."""
    if not isinstance(statistic, Sums):
        return statistic.merged(math, totals, more), carries
    corrected = [term - carry for term, carry in zip(more, carries)]
    after = tuple(total + term for total, term in zip(totals, corrected))
    excesses = ((new - old) - term for new, old, term in zip(after, totals, corrected))
    return after, tuple(math.where(math.abs(each) < inf, each, 0.0) for each in excesses)  # or infinity would turn NaN
