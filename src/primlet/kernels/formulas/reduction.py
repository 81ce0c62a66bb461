"""oneDNN's reductions in floats. The numbers `count`, `p`, `inverse_p`, `eps` and `root_of_eps` come with the call."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.rows import Numbers, OfTotal, Products, Row, Statistic, Sums

_SHRINK = 2.0**-48
"""Sums of up to 2^48 such terms stay finite, and only values below 3e-24 become denormals, which slow a CPU."""
_LEAST_RATIO = 2.0**-60
"""Its square is no denormal, and leaves nothing of a total that would count beside 1."""
_LARGEST_EXPONENT = 2**28
"""Of a partial product. Two of them, counted in steps from 1, still make a normal f32."""


@dataclass(frozen=True)
class _Extremes(Statistic):
    is_max: bool
    may_be_nan: bool
    ignores_repeats = True

    def empty(self, math: Math) -> tuple[float, ...]:
        return (-inf if self.is_max else inf,)

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        (old,), (new,) = left, right
        if not self.may_be_nan:
            return ((math.maximum if self.is_max else math.minimum)(new, old),)
        return (math.where((new > old if self.is_max else new < old) | (new != new), new, old),)


@dataclass(frozen=True)
class Extreme(OfTotal):
    is_max: bool
    may_be_nan: bool

    @property
    def padding(self) -> float:  # type: ignore[override]
        return -inf if self.is_max else inf

    @property
    def statistic(self) -> Statistic:
        return _Extremes(self.is_max, self.may_be_nan)


class Mean(OfTotal):
    padding = 0.0

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        return (totals[0] / row.call["count"],)


class _PlainAndShrunk(Products):
    size = 2

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterable[tuple[Value, Value]]:
        return (inputs[0], None), (inputs[0], _SHRINK)


class WideMean(Mean):
    """For values whose sum may overflow. A second sum, of shrunk values, then stands in."""

    statistic = _PlainAndShrunk()

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        (plain, shrunk), count = totals, row.call["count"]
        is_finite, largest = math.abs(plain) < inf, float_format(math.real).largest
        mean = math.where(is_finite, plain, shrunk) / math.where(is_finite, count, count * _SHRINK)
        was_rounded_up = (math.abs(mean) == inf) & (math.abs(shrunk) < inf)
        return (math.where(was_rounded_up, _clamped(math, mean, largest), mean),)


class _Factors(Statistic):
    """A product as a significand and an exponent, so that no order of its factors overflows or underflows.

    The exponent is an integer, which spares instructions. It travels as the float that is so many steps from 1.
    """

    size, commutes = 2, True

    def empty(self, math: Math) -> tuple[float, ...]:
        return 1.0, 1.0

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return self._packed(math, *self._normalised(math, inputs[0], 0))

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        significand, exponent = self._product(math, left, right)
        return self._packed(math, significand, _clamped(math, exponent, _LARGEST_EXPONENT))

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        return self._packed(math, *self._product(math, totals, terms))  # a tile is too short to need the clamp

    def exponent(self, math: Math, totals: Numbers) -> Value:
        return math.bitcast(totals[1], math.real.signed) - _bits(math, 1.0)

    def _product(self, math: Math, left: Numbers, right: Numbers) -> tuple[Value, Value]:
        return self._normalised(math, left[0] * right[0], self.exponent(math, left) + self.exponent(math, right))

    def _normalised(self, math: Math, x: Value, exponent: Value) -> tuple[Value, Value]:
        return x * _inverse_binade(math, x), _exponent(math, x) + exponent

    def _packed(self, math: Math, significand: Value, exponent: Value) -> Numbers:
        return significand, math.bitcast(exponent + _bits(math, 1.0), math.real)


class Product(OfTotal):
    padding, statistic = 1.0, _Factors()

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        exponent = _clamped(math, self.statistic.exponent(math, totals), 3 * float_format(math.real).bias // 2)
        return (math.ldexp(totals[0], math.convert(exponent, math.real)),)


@dataclass(frozen=True)
class _Powers(Sums):
    """The sum of |x|^p."""

    p: int | None

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (self.raised(math, row, inputs[0]),)

    def raised(self, math: Math, row: Row, x: Value) -> Value:
        if self.p is None:
            return elementary.power(math, math.abs(x), row.call["p"])
        return elementary.integer_power(math, math.abs(x) if self.p % 2 else x, self.p)


@dataclass(frozen=True)
class PowerSum(OfTotal):
    """The sum of |x|^p as it stands, for norms that cannot overflow or underflow on the way."""

    p: int | None
    """A small one that is compiled in."""
    eps_use: str | None
    """Whether eps is a floor ("max") or one more term ("sum"), unless it is 0."""
    takes_square_root: bool = False
    padding = 0.0

    @property
    def exponentiates(self) -> bool:  # type: ignore[override]
        return self.p is None

    @property
    def statistic(self) -> Statistic:
        return _Powers(self.p)

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        total = self._with_eps(math, totals[0], row.call["eps"]) if self.eps_use else totals[0]
        return (math.sqrt(total) if self.takes_square_root else total,)

    def _with_eps(self, math: Math, total: Value, eps: Value) -> Value:
        return total + eps if self.eps_use == "sum" else math.where(total < eps, eps, total)  # which keeps NaN

    def _beside_eps(self, math: Math, row: Row, totals: Numbers) -> tuple[Value, Value]:
        """The pivot and the total, if the root of eps were among the elements that the pivot is found from."""
        (pivot,) = self.pivot.merged(math, row.pivot, (row.call["root_of_eps"],))
        return pivot, self.statistic.rebased(math, row, totals, (pivot,))[0]


@dataclass(frozen=True)
class _Magnitude(Statistic):
    """The largest |x| that is not NaN. In a loop it may be that of another element, smaller by the share `slack`."""

    slack: float | None = None
    ignores_repeats = commutes = True

    def empty(self, math: Math) -> tuple[float, ...]:
        return (0.0,)

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (math.abs(inputs[0]),)

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return (math.maximum(right[0], left[0]),)

    def moves(self, math: Math, pivot: Numbers, newcomer: Numbers) -> Value | None:
        return None if self.slack is None else newcomer[0] - pivot[0] > pivot[0] * self.slack


class _ScaledSquares(Products):
    """The sum of squares in units of the pivot's binade. That is a power of two, so no scaling rounds."""

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterable[tuple[Value, Value]]:
        scaled = inputs[0] * _inverse_binade(math, row.pivot[0])
        return ((scaled, scaled),)

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        bits = _binade(math, row.pivot[0]) - _binade(math, pivot[0]) + _bits(math, 1.0)
        ratio = math.bitcast(math.maximum(bits, _bits(math, _LEAST_RATIO)), math.real)
        return (totals[0] * (ratio * ratio),)


class EuclideanNorm(PowerSum):
    """For values whose squares may overflow or underflow."""

    pivot, statistic = _Magnitude(), _ScaledSquares()

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        (pivot,), (total,) = row.pivot, totals
        if self.eps_use:
            pivot, total = self._beside_eps(math, row, totals)
            scale = _inverse_binade(math, pivot)
            total = self._with_eps(math, total, row.call["eps"] * scale * scale)
        return (math.ldexp(math.sqrt(total), math.convert(_exponent(math, pivot), math.real)),)


class _RelativePowers(_Powers):
    """The sum of (|x| / pivot)^p. For a large p, even the pivot's binade would be too coarse a unit."""

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (self.weight(math, row, math.abs(inputs[0]), row.pivot[0]),)

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        return (totals[0] * self.weight(math, row, row.pivot[0], pivot[0]),)

    def weight(self, math: Math, row: Row, magnitude: Value, pivot: Value) -> Value:
        return self.raised(math, row, math.where(magnitude == pivot, 1.0, magnitude / pivot))  # both may be 0 or inf


@dataclass(frozen=True)
class LpNorm(PowerSum):
    slack: float = 0.0
    """From 1 / 2p to 1 / p. Each rebasing then shrinks the past, so its errors cannot pile up."""

    @property
    def pivot(self) -> Statistic:
        return _Magnitude(self.slack)

    @property
    def statistic(self) -> _RelativePowers:
        return _RelativePowers(self.p)

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        (pivot,), (total,) = row.pivot, totals
        if self.eps_use:
            pivot, total = self._beside_eps(math, row, totals)
            total = self._with_eps(math, total, self.statistic.weight(math, row, row.call["root_of_eps"], pivot))
        return (pivot * elementary.power(math, total, row.call["inverse_p"]),)


def _bits(math: Math, number: float) -> int:
    return int(np.array(number, math.real.numpy).view(math.real.signed.numpy))


def _binade(math: Math, x: Value) -> Value:
    """The bits of x's exponent, in their place. They stop short of the last binade, whose inverse is a denormal."""
    highest = 2.0 ** (float_format(math.real).bias - 1)
    return math.minimum(math.bitcast(x, math.real.signed) & _bits(math, inf), _bits(math, highest))


def _inverse_binade(math: Math, x: Value) -> Value:
    """2^-_exponent(x). It takes a normal x to a magnitude from 1 to 4, and leaves 0, infinities and NaN as they are."""
    return math.bitcast(2 * _bits(math, 1.0) - _binade(math, x), math.real)


def _exponent(math: Math, x: Value) -> Value:
    """As an integer."""
    real = float_format(math.real)
    return (_binade(math, x) >> real.mantissa_bits) - real.bias


def _clamped(math: Math, value: Value, limit: float) -> Value:
    return math.maximum(math.minimum(value, limit), -limit)
