"""KL(p || q) from the logits a of p and b of q, in one read, and accurate as q approaches p.

Let w = exp(a - its peak) and v = exp(b - its peak), with the sums S and V, and let the *gap* be t = ln(v / w). Then
KL = ln(V / S) - M / S, where M is the sum of w t. Both terms are of the order of t, and their difference of t^2.
So a fourth sum G holds the second order: that of w phi(t), where phi(t) = e^t - 1 - t. As V = S + M + G,
KL = G / S - phi(ln(V / S)), and there nothing larger than t^2 cancels.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.entropy import log_probability
from primlet.kernels.formulas.rows import Numbers, Row, Sums
from primlet.kernels.formulas.softmax import OverExponentials, Peak
from primlet.kernels.formulas.steps import Element, Steps

NEAR_PEAKS = 32.0


def _gap(math: Math, peaks: Numbers, a: Value, b: Value, difference: Value = None) -> Value:
    """b - a is exact where the two are close. If the peaks are far apart, it would round the gap away instead.

    A temperature rounds a and b, so their `difference` is then taken before it.
    """
    offset, difference = peaks[1] - peaks[0], b - a if difference is None else difference
    return math.where(math.abs(offset) < NEAR_PEAKS, difference - offset, (b - peaks[1]) - (a - peaks[0]))


class _Peaks(Peak):
    """They move together, so that their difference stays among those of the elements."""

    size = 2

    def empty(self, math: Math) -> tuple[float, ...]:
        return super().empty(math) * 2

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return inputs[:2]

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return tuple(map(math.maximum, right, left))

    def moves(self, math: Math, pivot: Numbers, newcomer: Numbers) -> Value:
        return super().moves(math, pivot, newcomer) | super().moves(math, pivot[1:], newcomer[1:])


class _Gaps(Sums):
    """S, V, M and G. If q lacks an entry that p has, M is -inf or NaN. One whose w underflows counts as 0."""

    size = 4

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return self._terms(math, row, *inputs)[1:]

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        """Every gap grows by that of the old peaks, taken as one more element."""
        is_near, w, v, weighted_gap, excess = self._terms(math, row._replace(pivot=pivot), *row.pivot)
        s, m = w * totals[0], math.where(w == 0.0, 0.0, math.fma(weighted_gap, totals[0], w * totals[2]))
        near = math.fma(v, totals[3], math.fma(weighted_gap + excess, totals[2], excess * totals[0]))
        return s, v * totals[1], m, math.where(is_near, near, (v * totals[1] - s) - m)

    def _terms(self, math: Math, row: Row, a: Value, b: Value, *difference: Value) -> Numbers:
        """After whether the gap is small."""
        w, v = row.exp(math, a - row.pivot[0]), row.exp(math, b - row.pivot[1])
        gap = math.where(w > 0.0, _gap(math, row.pivot, a, b, *difference), 2.0)  # any will do that is not small
        is_near, weighted = math.abs(gap) < 1.0, w * gap
        return is_near, w, v, weighted, math.where(is_near, weighted * elementary.exp_tail(math, gap), v - w - weighted)


class Divergence(OverExponentials):
    """Its inputs are a, b and, with a temperature, b - a."""

    pivot, statistic, reduces = _Peaks(), _Gaps(), True

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        s, v, m, g = totals
        is_near = (g < s) & (math.abs(m) < s)
        log_ratio = elementary.log(math, v / s, math.where(is_near, m + g, v - s) / s)
        near = math.fma(-log_ratio, elementary.exp_tail(math, log_ratio), g / s)
        divergence = math.where(is_near & (math.abs(log_ratio) < 1.0), near, log_ratio - m / s)
        divergence = math.where(math.abs(m) < inf, math.maximum(divergence, 0.0), inf)
        divergence = math.where(s + v < inf, math.where(s == 0.0, 0.0, divergence), s + v)  # the last is NaN
        return elementary.log(math, s), elementary.log(math, v), log_ratio, divergence

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[-1]

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return dict(zip(STATISTICS, row.pivot + row.factors))


STATISTICS = "p_peak", "q_peak", "p_log_total", "q_log_total", "log_ratio", "divergence"


@dataclass(frozen=True)
class Difference:
    """Of the two operands, before any temperature."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return at.read("src_q") - at.read("src_p")


@dataclass(frozen=True)
class Gradient:
    """By a, p * (ln p - ln q - KL), and by b, q - p."""

    by_p: bool
    scaling: Steps

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        inputs = [at.read("src_p"), at.read("src_q"), Difference()(math, at, value)]
        for step in self.scaling:
            inputs = [step(math, at, each) for each in inputs]
        log_p = log_probability(math, at, inputs[0], "p_peak", "p_log_total")
        log_q = log_probability(math, at, inputs[1], "q_peak", "q_log_total")
        near = _gap(math, (at.read("p_peak"), at.read("q_peak")), *inputs) - at.read("log_ratio")
        log_odds = math.where(math.abs(near) < 1.0, near, math.where(log_q == log_p, 0.0, log_q - log_p))
        if self.by_p:
            p, divergence = elementary.exp(math, log_p), at.read("divergence")
            is_infinite = (math.abs(log_odds) == inf) | (divergence == inf)
            return math.where(is_infinite, 0.0, math.fma(p, log_odds, p * divergence)) * -at.read("diff_dst")
        # The larger of the two, times the share of it that the smaller lacks.
        larger = elementary.exp(math, math.where(log_odds > 0.0, log_q, log_p))
        slope = math.where(at.read("p_log_total") < 0.0, 0.0, at.read("diff_dst"))  # without a p, KL is constant
        return larger * elementary.expm1(math, -math.abs(log_odds)) * math.where(log_odds > 0.0, -slope, slope)
