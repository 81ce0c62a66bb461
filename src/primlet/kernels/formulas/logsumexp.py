"""Logsumexp and its gradient."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, nan

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.rows import Row, Statistic
from primlet.kernels.formulas.softmax import ExponentialsAndRest, OverExponentials
from primlet.kernels.formulas.steps import Element


@dataclass(frozen=True)
class Logsumexp(OverExponentials):
    keeps_infinity: bool = True
    peak_output: str | None = None
    """With it the result is the logarithm alone, which a large peak would round away."""
    reduces = True

    @property
    def statistic(self) -> Statistic:
        return ExponentialsAndRest(self.keeps_infinity)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        logarithm = elementary.log(math, *row.factors)
        return logarithm if self.peak_output else row.pivot[0] + logarithm

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return {self.peak_output: row.pivot[0]} if self.peak_output else {}


@dataclass(frozen=True)
class Weigh:
    """From a logit's probability to its gradient. As in torch, that of +inf is NaN, and those beside it are 0."""

    def __call__(self, math: Math, at: Element, probability: Value) -> Value:
        slope = math.where(at.read("dst") == inf, nan, at.read("diff_dst"))
        return math.where(probability == 0.0, 0.0, probability * slope)


@dataclass(frozen=True)
class ShareOut:
    """Each logit's share of the gradient, where `dst` holds its row's peak and `diff_dst` its slope."""

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        return at.read("diff_dst") * elementary.exp(math, z - at.read("dst"))
