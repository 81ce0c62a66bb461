"""From a row of logits to the tokens that top-k leaves. A filter keeps ties, so it is a floor under the logits."""

import functools
import operator
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from primlet.core.ops import Value
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.sampling import NO_TOKEN, Settings, weigher
from primlet.kernels.sampler.search import threshold
from primlet.kernels.sampler.team import PARTS, Team, Tokens


class Survey(NamedTuple):
    """What the first sweep finds. A row that is neither greedy nor random gets no token."""

    peak: Value
    is_greedy: Value
    is_random: Value


class Weights:
    """The weights of a row's tokens. Those below `floor`, which the filters raise, have none."""

    def __init__(self, team: Team, settings: Settings, peak: Value) -> None:
        self._math, self._min_p, self.peak = team.math, settings.min_p, peak
        self.unfiltered = weigher(team.math, team.exp, peak, settings.temperature)
        self.floor = team.math.variable(-float_format(team.math.real).largest)

    def above_floor(self, logit: Value) -> Value:
        return self._math.where(logit >= self.floor.value, self.unfiltered(logit), 0.0)

    def after_min_p(self, logit: Value) -> Value:
        """The peak weighs 1, so min-p is a least weight."""
        weight = self.above_floor(logit)
        return weight if self._min_p is None else self._math.where(weight >= self._min_p, weight, 0.0)


def survey(team: Team, settings: Settings) -> Survey:
    """It also leaves the maxima of the row's parts in the pool."""
    math, pool, peak, nans = team.math, team.pool, team.own(-inf), team.own(0.0)
    if pool:
        pool.clear()
    with team.row.sweep() as pack:
        best = functools.reduce(math.maximum, pack.logits)
        peak.value = math.maximum(best, peak.value)
        nans.value = math.where(functools.reduce(operator.or_, [each != each for each in pack.logits]), 1.0, nans.value)
        if pool:
            pool.raise_next_maximum(best)
    row_peak, has_nan = team.merged((math.maximum, peak.value), (math.maximum, nans.value))
    is_sound = settings.are_valid() & (has_nan == 0.0) & (row_peak > -inf)
    return Survey(row_peak, is_sound & (settings.temperature == 0.0), is_sound & (settings.temperature != 0.0))


def first_at_peak(team: Team, peak: Value) -> Value:
    math, first = team.math, team.own(inf)
    with team.row.sweep() as pack:
        for logit, token in zip(pack.logits, pack.tokens):
            first.value = math.minimum(math.where(logit == peak, math.convert(token, math.real), inf), first.value)
    (token,) = team.merged((math.minimum, first.value))
    return math.where(token < inf, token, NO_TOKEN)


def after_top_k(team: Team, top_k: Value, weights: Weights, use: Callable[[Tokens], None]) -> None:
    """Raises the floor, and runs `use` on the pool if all above it fit there, else on the row. Both are traced."""
    math, pool, floor, peak = team.math, team.pool, weights.floor, weights.peak

    def go_on_with(tokens: Tokens) -> None:
        if top_k is not None:
            with math.when((top_k > 0.0) & (top_k < math.convert(team.call["length"], math.real))):
                floor.value = threshold(team, tokens, _one, top_k, floor.value, peak)
        use(tokens)

    if not pool:
        go_on_with(team.row)
        return
    is_pooled = math.variable(0.0)
    with math.when((top_k > 0.0) & (top_k <= PARTS)):
        # The k-th of the parts' maxima is at most the row's k-th logit, and seldom has many more tokens above it.
        floor.value = threshold(team, pool, _one, top_k, floor.value, peak, slack=0.25 * top_k + 32.0)
        is_pooled.value = math.where(pool.collect(floor.value), 1.0, 0.0)
    with math.when(is_pooled.value != 0.0):
        go_on_with(pool)
    with math.when(is_pooled.value == 0.0):
        go_on_with(team.row)


def _one(logit: Value) -> Value:
    return 1.0
