"""Sums over some of a row's tokens, and the search for the logit at which such a sum reaches a goal."""

import functools
import operator
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from primlet.core.ops import Math, Value
from primlet.kernels.sampler.team import Merge, Team, Tokens

Measure = Callable[[Value], Value]
"""What a token adds to a sum, from its logit."""


class Total:
    """Each member's sum over a sweep. It is Kahan's, since a member may add up a million weights."""

    def __init__(self, team: Team) -> None:
        self._total, self._excess = team.own(0.0), team.own(0.0)

    def add(self, terms: Sequence[Value]) -> None:
        before, term = self._total.value, functools.reduce(operator.add, terms) - self._excess.value
        self._total.value = after = before + term
        self._excess.value = (after - before) - term

    @property
    def to_merge(self) -> tuple[Merge, Value]:
        return operator.add, self._total.value


def totals(team: Team, tokens: Tokens, *measures: Measure) -> list[Value]:
    sums = [Total(team) for _ in measures]
    with tokens.sweep() as pack:
        for total, measure in zip(sums, measures):
            total.add([measure(logit) for logit in pack.logits])
    return team.merged(*(each.to_merge for each in sums))


def threshold(
    team: Team, tokens: Tokens, measure: Measure, goal: Value, floor: Value, peak: Value, *, slack: Value = 0.0
) -> Value:
    """The highest logit from which on the tokens' measures add up to `goal`, or at most `floor` if there is none.

    With `slack`, a lower one will do if the sum exceeds the goal by no more than that.

    It bisects integers that are in the floats' order, so it is exact, and takes at most one sweep for each bit.
    Each sweep also finds the nearest logits on either side, and the bounds move there. That saves about half of them.
    """
    math = team.math
    low, high = math.variable(_key(math, floor)), math.variable(_key(math, peak))
    with math.loop_while(lambda: low.value < high.value):
        middle = (low.value | high.value) - ((low.value ^ high.value) >> 1)  # rounded up, and it cannot overflow
        total, above, below = _split_at(team, tokens, measure, _logit(math, middle))
        is_reached = total >= goal
        # A device that flushes denormals may find a neighbour on the wrong side of the middle.
        low.value = math.where(is_reached, math.maximum(_key(math, above), middle), low.value)
        high.value = math.where(is_reached, high.value, math.minimum(_key(math, below), middle - 1))
        high.value = math.where(is_reached & (total <= goal + slack), low.value, high.value)
    return _logit(math, low.value)


def _split_at(team: Team, tokens: Tokens, measure: Measure, pivot: Value) -> list[Value]:
    """The sum of the measures from `pivot` up, the least logit there, and the greatest below it."""
    math, total, above, below = team.math, Total(team), team.own(inf), team.own(-inf)
    with tokens.sweep() as pack:
        total.add([math.where(logit >= pivot, measure(logit), 0.0) for logit in pack.logits])
        for logit in pack.logits:
            above.value = math.minimum(math.where(logit >= pivot, logit, inf), above.value)
            below.value = math.maximum(math.where(logit >= pivot, -inf, logit), below.value)
    return team.merged(total.to_merge, (math.minimum, above.value), (math.maximum, below.value))


def _key(math: Math, logit: Value) -> Value:
    """Adding 0 turns -0 into 0. Members can differ in which of the two they have, and must not in their keys."""
    return _mirrored_if_negative(math, math.bitcast(logit + 0.0, math.real.signed))


def _logit(math: Math, key: Value) -> Value:
    return math.bitcast(_mirrored_if_negative(math, key), math.real)


def _mirrored_if_negative(math: Math, bits: Value) -> Value:
    return bits ^ ((bits >> (math.real.bits - 1)) & int(np.iinfo(math.real.signed.numpy).max))
