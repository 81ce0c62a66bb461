"""The draw among a row's candidates.

Top-p needs no threshold here. If the winner turns out to lie outside the nucleus, so does every token that is no more
likely, and the race goes on among the rest. Their times are still exponential from then on, so the draw stays exact. It
takes 1 / top_p rounds at most on average, and about ln(1 / top_p) for a small top_p.
"""

import functools
import operator
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from primlet.core.ops import Value
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.formulas.sampling import NO_TOKEN, RandomStream, Settings, arrival, uniform
from primlet.kernels.sampler.candidates import Weights
from primlet.kernels.sampler.search import Measure, totals
from primlet.kernels.sampler.team import Pack, Team, Tokens

_EXPECTED_ARRIVALS = 8.0
"""Before the horizon. A race then has no winner once in 3000, and is run again with a later one."""


class Winner(NamedTuple):
    """If nobody arrives before the horizon, that is the time, and the token is infinite."""

    time: Value
    token: Value
    logit: Value


def draw(team: Team, settings: Settings, stream: RandomStream, tokens: Tokens, weights: Weights) -> Value:
    math, top_p = team.math, settings.top_p
    # Top-p takes its share of what top-k left, before min-p thins that out.
    has_both = settings.min_p is not None and top_p is not None
    sums = totals(team, tokens, weights.after_min_p, *([weights.above_floor] if has_both else []))
    mass, mass_before_min_p = math.variable(sums[0]), sums[-1]
    time, token, rejected_logit = math.variable(0.0), math.variable(NO_TOKEN), math.variable(-inf)

    def remaining_weight(logit: Value) -> Value:
        weight = weights.after_min_p(logit)
        return weight if top_p is None else math.where(logit > rejected_logit.value, weight, 0.0)

    # The horizon doubles until someone arrives. It overflows only if the logits changed, and no candidate is left.
    with math.loop_while(lambda: (token.value == NO_TOKEN) & (time.value < inf)):
        winner = _race(team, tokens, stream, remaining_weight, 2.0 * time.value + _EXPECTED_ARRIVALS / mass.value)
        time.value, token.value = winner.time, math.where(winner.token < inf, winner.token, NO_TOKEN)
        if top_p is not None:
            with math.when((winner.token < inf) & (top_p < 1.0)):
                rejected_logit.value = winner.logit
                (mass.value,) = totals(team, tokens, remaining_weight)
                is_in_nucleus = (mass.value < top_p * mass_before_min_p) | (mass.value == 0.0)
                token.value = math.where(is_in_nucleus, token.value, NO_TOKEN)
    return token.value


def _race(team: Team, tokens: Tokens, stream: RandomStream, weight: Measure, horizon: Value) -> Winner:
    """Only a token that may arrive before the horizon is worth its logarithm, and almost none may."""
    math, time, token, logit = team.math, team.own(horizon), team.own(inf), team.own(-inf)

    def enter(run: Pack) -> None:
        weights = [weight(each) for each in run.logits]
        chances = [uniform(math, word) for word in _random_words(team, stream, run)]
        may_arrive = functools.reduce(operator.or_, [chance < horizon * each for chance, each in zip(chances, weights)])
        with math.when(team.any(may_arrive)):
            for index, own_time in enumerate([arrival(math, *pair) for pair in zip(chances, weights)]):
                leads = own_time < time.value
                time.value = math.where(leads, own_time, time.value)
                token.value = math.where(leads, math.convert(run.tokens[index], math.real), token.value)
                logit.value = math.where(leads, run.logits[index], logit.value)

    with tokens.sweep() as (logits, indices, neighbours):
        for start in range(0, len(logits), WORDS):  # more at once would not fit in a GPU's registers
            enter(Pack(logits[start : start + WORDS], indices[start : start + WORDS], neighbours))
    (first_time,) = team.merged((math.minimum, time.value))
    (first_token,) = team.merged((math.minimum, math.where(time.value == first_time, token.value, inf)))
    (first_logit,) = team.merged((math.maximum, math.where(token.value == first_token, logit.value, -inf)))
    return Winner(first_time, first_token, first_logit)


def _random_words(team: Team, stream: RandomStream, pack: Pack) -> Sequence[Value]:
    if not pack.neighbours:
        return [stream.word(team.math, token) for token in pack.tokens]
    blocks = [stream.block(team.math, first) for first in pack.neighbours.thinned(pack.tokens, WORDS)]
    return pack.neighbours.interleaved(list(zip(*blocks)))
