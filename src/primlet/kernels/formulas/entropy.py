"""Entropy, and the gradient that it shares with the log-probabilities.

With S the sum of exp(z - peak) and U that of exp(z - peak) * (z - peak), the entropy is H = ln S - U / S. U is negative
and ln S positive, so nothing cancels.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.rows import Numbers, Row
from primlet.kernels.formulas.softmax import ExponentialsAndRest, OverExponentials
from primlet.kernels.formulas.steps import Element


def finite_below(math: Math, logarithm: Value) -> Value:
    """So that its product with a probability of 0 is 0. It also hides NaN, which the probability still shows."""
    return math.maximum(logarithm, -float_format(math.real).largest)


def log_probability(math: Math, at: Element, z: Value, peak: str = "peak", log_total: str = "log_total") -> Value:
    """From the row's two statistics. The second is negative only in a row of -inf, whose results are then -inf."""
    return (z - at.read(peak)) - math.where(at.read(log_total) < 0.0, 0.0, at.read(log_total))


class _WeightedLogits(ExponentialsAndRest):
    """S, its rest, and U."""

    size = 3

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        weight, rest = super().terms(math, row, *inputs)
        return weight, rest, weight * finite_below(math, inputs[0] - row.pivot[0])

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        weighted = math.fma(terms[0], finite_below(math, inputs[0] - row.pivot[0]), totals[2])
        return *super().added(math, row, totals, terms, *inputs), weighted

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        factor, _, weighted_drop = self.terms(math, row._replace(pivot=pivot), *row.pivot)
        return *super().rebased(math, row, totals, pivot), math.fma(weighted_drop, totals[0], factor * totals[2])


class Entropy(OverExponentials):
    statistic, reduces = _WeightedLogits(), True

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        total, rest, weighted = totals
        log_total = elementary.log(math, total, rest)
        return log_total, math.where(total == 0.0, 0.0, log_total - weighted / total)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[1]

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return {"peak": row.pivot[0], "log_total": row.factors[0]}


@dataclass(frozen=True)
class LogitGradient:
    """From z to -q * (slope + d_entropy * (ln q + H)), where the slope is the sum of the labels' gradients."""

    has_slope: bool
    d_entropy: str | None
    """The operand that holds it."""

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        log_q = log_probability(math, at, z)
        q = elementary.exp(math, log_q)
        terms = [q * -at.read("slope")] if self.has_slope else []
        if self.d_entropy:
            terms.append((q * (finite_below(math, log_q) + at.read("entropy"))) * -at.read(self.d_entropy))
        return sum(terms[1:], terms[0])
