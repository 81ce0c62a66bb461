"""What the sampler's kernels and its reference share: a row's settings, a token's weight, and its time in the race.

A draw is a race. Each candidate arrives after an exponential time with its weight as the rate, and the first to arrive
wins, which it does with a probability of its weight over the total. That needs no running sum, and no order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Math, Value
from primlet.kernels.formulas import elementary, philox
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.steps import Site

TOKEN_BITS = 24
MOST_TOKENS = 1 << TOKEN_BITS
"""Up to here, f32 holds a token's index and any count of tokens exactly."""
NO_TOKEN = -1
STREAM = "#stream"
"""Numbers the rows that share a seed."""

Exp: TypeAlias = Callable[[Value], Value]


class Settings(NamedTuple):
    """One row's, in the arithmetic's type. A filter that the call lacks is None, and costs the kernel nothing."""

    temperature: Value
    top_k: Value
    top_p: Value
    min_p: Value

    @classmethod
    def of_row(cls, math: Math, options: Sequence[str], call: Call, site: Site, arrays: Sequence[str]) -> Settings:
        """`site` is at the row's entry in each of the `arrays`."""

        def setting(name: str) -> Value:
            return site.read(name)[0] if name in arrays else math.convert(call[name], math.real)

        temperature, *filters = (setting(name) if name in options else None for name in cls._fields)
        return cls(math.convert(1.0, math.real) if temperature is None else temperature, *filters)

    def are_valid(self) -> Value:
        """A number has been checked on the host, but an array's entries may be anything."""
        are_valid = (self.temperature >= 0.0) & (self.temperature < inf)
        for setting, most in (self.top_k, inf), (self.top_p, 1.0), (self.min_p, 1.0):
            if setting is not None:
                are_valid = are_valid & (setting >= 0.0) & (setting <= most)
        return are_valid


def weigher(math: Math, exp: Exp, peak: Value, temperature: Value) -> Callable[[Value], Value]:
    """From a logit to its weight, exp((logit - peak) / temperature). If the peak is +inf, its ties share all."""
    real = float_format(math.real)
    # The difference of halves cannot overflow. The factor is a normal number, or else it might turn -inf into NaN.
    factor, half_peak = math.minimum(math.maximum(2.0 / temperature, real.smallest_normal), real.largest), peak * -0.5
    return lambda logit: exp(math.minimum(math.fma(logit, 0.5, half_peak) * factor, 0.0))  # NaN is from inf - inf


class RandomStream(NamedTuple):
    """One row's random words. A token takes the one at its own index, whichever kernel asks for it."""

    seed: Value
    offset: Value
    start: Value

    @classmethod
    def of_row(cls, call: Call, site: Site, arrays: Sequence[str]) -> RandomStream:
        seed, offset, number = (
            site.integers(name, DataType.U64)[0] if name in arrays else call[name]
            for name in ("seed", "offset", STREAM)
        )
        return cls(seed, offset, number << TOKEN_BITS)

    def block(self, math: Math, token: Value) -> Sequence[Value]:
        """The words of four neighbours, among them this token."""
        return philox.block(math, self.seed, self.offset, self.start | math.convert(token, DataType.U64))

    def word(self, math: Math, token: Value) -> Value:
        return philox.word(math, self.block(math, token), token)


def uniform(math: Math, word: Value) -> Value:
    """Between 0 and 1, and never either. Near 0, where an unlikely token wins, all 32 bits count."""
    below_one = 1.0 - 2.0 ** -(float_format(math.real).mantissa_bits + 1)
    return math.minimum(math.fma(math.convert(word, math.real), 2.0**-32, 2.0**-33), below_one)


def arrival(math: Math, chance: Value, weight: Value) -> Value:
    """The time that a `uniform` number stands for. It is at least chance / weight, and infinite without weight."""
    return -elementary.log(math, 1.0 - chance, -chance) / weight
