"""Cross-entropy for a distribution t over the classes, in one read.

With class weights w and C classes, a class's *pull* is a = w * ((1 - smoothing) * t + smoothing / C). A row's loss is
A * ln S - B + z_loss * logsumexp(z)^2, where A is the sum of the pulls, and B that of a * (z - peak).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.entropy import log_probability
from primlet.kernels.formulas.rows import Numbers, Row
from primlet.kernels.formulas.softmax import ExponentialsAndRest, OverExponentials
from primlet.kernels.formulas.steps import Element, Steps

STATISTICS = "peak", "log_total", "total_pull"


def _times(math: Math, factor: Value, logarithm: Value) -> Value:
    """0 log 0 is 0."""
    return math.where(factor == 0.0, 0.0, factor * logarithm)


class _Pulls(ExponentialsAndRest):
    """S, its rest, A and B."""

    size = 4

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        z, pull = inputs
        return *super().terms(math, row, z), pull, _times(math, pull, z - row.pivot[0])

    def added(self, math: Math, row: Row, totals: Numbers, terms: Numbers, *inputs: Value) -> Numbers:
        return *super().added(math, row, totals, terms, *inputs), *self.merged(math, totals[2:], terms[2:])

    def rebased(self, math: Math, row: Row, totals: Numbers, pivot: Numbers) -> Numbers:
        drop = _times(math, totals[2], row.pivot[0] - pivot[0])
        return *super().rebased(math, row, totals, pivot), totals[2], totals[3] + drop


@dataclass(frozen=True)
class SoftLoss(OverExponentials):
    """Its inputs are z and the pulls."""

    has_z_loss: bool
    padding, statistic, reduces = None, _Pulls(), True  # type: ignore[assignment]

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        total, rest, pull, weighted = totals
        log_total = elementary.log(math, total, rest)
        loss = math.where(total == 0.0, 0.0, pull * log_total) - weighted
        if self.has_z_loss:
            logsumexp = row.pivot[0] + log_total
            loss = math.fma(logsumexp * row.call["z_loss"], logsumexp, loss)
        return log_total, pull, loss

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[-1]

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return dict(zip(STATISTICS, row.pivot + row.factors))


@dataclass(frozen=True)
class Smooth:
    def __call__(self, math: Math, at: Element, target: Value) -> Value:
        return math.fma(target, at.call["label share"], at.call["class share"])


@dataclass(frozen=True)
class LogitGradient:
    """For a gradient of 1 on the row's loss."""

    pull: Steps
    has_z_loss: bool

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        pull, slope = at.read("labels"), at.read("total_pull")
        for step in self.pull:
            pull = step(math, at, pull)
        if self.has_z_loss:
            logsumexp = at.read("peak") + at.read("log_total")
            slope = math.fma(math.where(logsumexp == -inf, 0.0, logsumexp), 2.0 * at.call["z_loss"], slope)
        return math.fma(elementary.exp(math, log_probability(math, at, z)), slope, -pull)


@dataclass(frozen=True)
class TargetGradient:
    """Likewise, and before the class's weight. It is 0 at a logit of -inf, where a target of 0 adds nothing."""

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        return math.where(z == -inf, 0.0, log_probability(math, at, z) * -at.call["label share"])
