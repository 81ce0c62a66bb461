"""The steps of logsumexp. Its reduction leaves each row's *total*, the sum of exp(z - peak), and that *peak*."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, nan

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.steps import Element

PEAK = "peak"
"""A reduction's steps can read it like an operand."""


def distance(math: Math, z: Value, peak: Value) -> Value:
    """z - peak, but 0 where both are infinite, so that such a row gives infinity and not NaN."""
    return math.where(z == peak, 0.0, z - peak)


@dataclass(frozen=True)
class Conclude:
    saves_peak_as: str | None = None
    """Then the value is the logarithm alone, which a large peak would round away."""

    def __call__(self, math: Math, at: Element, total: Value) -> Value:
        if self.saves_peak_as is None:
            return at.read(PEAK) + elementary.log(math, total)
        at.write(self.saves_peak_as, at.read(PEAK))
        return elementary.log(math, total)


@dataclass(frozen=True)
class Weigh:
    """From a logit's probability to its gradient. As in torch, that of +inf is NaN, and those beside it are 0."""

    def __call__(self, math: Math, at: Element, probability: Value) -> Value:
        slope = math.where(at.read("dst") == inf, nan, at.read("diff_dst"))
        return math.where(probability == 0.0, 0.0, probability * slope)


@dataclass(frozen=True)
class Normalise:
    """From a row's total to its slope, the result's gradient over that total. It saves the peak for `ShareOut`."""

    def __call__(self, math: Math, at: Element, total: Value) -> Value:
        at.write("row peak", at.read(PEAK))
        return math.where(total == 0.0, 0.0, at.read("diff_dst") / total)  # a row of -inf has nothing to share


@dataclass(frozen=True)
class ShareOut:
    """Each logit's share of the result's gradient, from the operands that hold its row's peak and slope."""

    peak: str
    slope: str

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        return at.read(self.slope) * elementary.exp(math, z - at.read(self.peak))
