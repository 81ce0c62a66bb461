"""The statistics that a norm needs of a row, and those that its gradient adds.

Squares overflow from 2^64 and underflow below 2^-63 in f32, so all are taken of x times a power of two that suits the
row. The inputs are x, and going backward also dy and any weight, whose product is h.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from math import frexp, sqrt
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.rows import NoPivot, Numbers, Products, Row, Statistic


def moment_numbers(length: int, eps: float, real: DataType) -> dict[str, float]:
    """What the formulas here read from a call."""
    count, least = float(max(1, length)), float_format(real).smallest_normal
    share = 2.0 ** -(frexp(count)[1] + 2)
    lengths = {"count": count, "1/count": 1 / count, "share": share, "-1/share": -1 / share}
    return lengths | {"eps": eps, "least spread": max(sqrt(eps), least), "least variance": least * (eps > 0)}


class Standard(NamedTuple):
    """What takes a row's x to n, whose mean square is about 1. These are a norm's factors."""

    scale: Value = 1.0
    shift: Value = 0.0
    """Minus the scaled mean."""
    residue: Value = 0.0
    """The part of the scaled mean that `shift` has rounded away."""
    inverse: Value = 1.0
    gain: Value = 1.0
    """1 / sqrt(variance + eps), without the scale."""
    mean: Value = 0.0
    variance: Value = 0.0
    mean_h: Value = 0.0
    mean_hn: Value = 0.0


@dataclass(frozen=True)
class Moments(Products):
    is_backward: bool = False
    is_weighted: bool = False

    @property
    def subtracts_mean(self) -> bool:
        return True

    @property
    def pivot(self) -> Statistic:
        return NoPivot()

    @abstractmethod
    def standard(self, math: Math, row: Row, totals: Numbers) -> Standard: ...

    @abstractmethod
    def normalised(self, math: Math, standard: Standard, x: Value) -> Value: ...

    def h(self, inputs: Numbers) -> Value:
        return inputs[1] * inputs[2] if self.is_weighted else inputs[1]


class _Location(Products):
    """The sums of x and of its magnitude, times a `share` so small that they cannot overflow."""

    size = 2

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterator[tuple[Value, Value]]:
        yield inputs[0], row.call["share"]
        yield math.abs(inputs[0]), row.call["share"]


class AboutMean(Moments):
    """Layer norm's. Deviations are taken from a first mean, so nothing cancels, and their own mean then corrects it."""

    pivot: Statistic = _Location()

    @property
    def size(self) -> int:  # type: ignore[override]
        return 4 if self.is_backward else 2

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterator[tuple[Value, Value]]:
        scale, shift = self._origin(math, row)
        deviation = math.fma(inputs[0], scale, shift)
        for factor in deviation, *[self.h(inputs) for _ in range(self.is_backward)]:
            yield factor, None
            yield factor, deviation

    def standard(self, math: Math, row: Row, totals: Numbers) -> Standard:
        (scale, shift), call = self._origin(math, row), row.call
        residue = _per_element(math, row, totals[0])
        variance = _at_least(math, math.fma(-residue, residue, _per_element(math, row, totals[1])), 0.0)
        # Beside a large constant row, the scaled eps underflows.
        spread = _at_least(math, math.fma(call["eps"] * scale, scale, variance), call["least variance"])
        inverse = math.quotient(1.0, math.sqrt(spread))
        gain = math.where(variance == 0.0, 1.0 / math.sqrt(call["eps"]), inverse * scale)
        standard = Standard(scale, shift, residue, inverse, gain, (residue - shift) / scale, variance / scale / scale)
        if not self.is_backward:
            return standard
        mean_h, mean_hd = (total * call["1/count"] for total in totals[2:])
        return standard._replace(mean_h=mean_h, mean_hn=math.fma(-residue, mean_h, mean_hd) * inverse)

    def normalised(self, math: Math, standard: Standard, x: Value) -> Value:
        return (math.fma(x, standard.scale, standard.shift) - standard.residue) * standard.inverse

    def _origin(self, math: Math, row: Row) -> tuple[Value, Value]:
        """The power of two that takes the magnitudes to about 1, and minus the mean at that scale."""
        (total, magnitude), (mantissa_bits, bias, _) = row.pivot, float_format(math.real)
        exponent = math.bitcast(math.maximum(magnitude, row.call["least spread"]), math.real.unsigned) >> mantissa_bits
        scale = math.bitcast((2 * bias - exponent) << mantissa_bits, math.real)
        return scale, _per_element(math, row, total * scale * row.call["-1/share"])


@dataclass(frozen=True)
class AboutZero(Moments):
    """RMS norm's. It sums the squares at two or three scales at once, which costs less than a search for the best."""

    reaches_small: bool = False
    """Whether eps is so small that squares which underflow would count beside it."""
    subtracts_mean = False

    @property
    def size(self) -> int:  # type: ignore[override]
        return (2 + self.reaches_small) * (1 + self.is_backward)

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterator[tuple[Value, Value]]:
        x, step, nudge = inputs[0], self._step(math), 2.0 ** (1 - float_format(math.real).bias // 2)
        # The nudge keeps ordinary rows' squares from being denormal, which is slow. Rows that use it dwarf it.
        for scaled in x, math.fma(x, 1 / step, nudge), *[x * step] * self.reaches_small:
            yield scaled, scaled
            if self.is_backward:
                yield self.h(inputs), scaled

    def standard(self, math: Math, row: Row, totals: Numbers) -> Standard:
        bias, step, count = float_format(math.real).bias, self._step(math), 1 + self.is_backward
        # The plain sums give way well before the squares overflow, since the sum of h * x may do so first.
        others = [(totals[0] > 2.0 ** (bias - 19), 1 / step), (totals[0] < 2.0 ** -(bias // 2), step)]
        scale, sums = 1.0, totals[:count]
        for first, (suits, other) in zip(range(count, len(totals), count), others):
            scale = math.where(suits, other, scale)
            sums = tuple(math.where(suits, *pair) for pair in zip(totals[first:], sums))
        spread = math.fma(sums[0], row.call["1/count"], row.call["eps"] * scale * scale)
        inverse = math.quotient(1.0, math.sqrt(spread))
        mean_hn = sums[1] * row.call["1/count"] * inverse if self.is_backward else 0.0
        variance = sums[0] / row.call["count"] / scale / scale
        return Standard(scale, inverse=inverse, gain=inverse * scale, variance=variance, mean_hn=mean_hn)

    def normalised(self, math: Math, standard: Standard, x: Value) -> Value:
        return x * standard.scale * standard.inverse

    def _step(self, math: Math) -> float:
        return 2.0 ** ((float_format(math.real).bias + 1) * 5 // 8)


@dataclass(frozen=True)
class Given(Moments):
    """For a gradient whose statistics the caller brings. A prologue has used them, so the first input is n."""

    is_rms: bool = False
    are_constant: bool = False
    """Whether they do not depend on x, so that no gradient passes through them."""
    size = 2

    @property
    def subtracts_mean(self) -> bool:
        return not self.is_rms

    def pairs(self, math: Math, row: Row, *inputs: Value) -> Iterator[tuple[Value, Value]]:
        yield self.h(inputs), None
        yield self.h(inputs), inputs[0]

    def standard(self, math: Math, row: Row, totals: Numbers) -> Standard:
        return Standard(mean_h=totals[0] * row.call["1/count"], mean_hn=totals[1] * row.call["1/count"])

    def normalised(self, math: Math, standard: Standard, x: Value) -> Value:
        return x


def _per_element(math: Math, row: Row, total: Value) -> Value:
    """total / count, rounded as by a division, so that a constant row has no deviation at all."""
    count, reciprocal = row.call["count"], row.call["1/count"]
    if not math.has_fma:
        return total / count
    rough = total * reciprocal
    return math.fma(math.fma(-rough, count, total), reciprocal, rough)


def _at_least(math: Math, value: Value, least: Value) -> Value:
    """NaN stays."""
    return math.where(value < least, least, value)
