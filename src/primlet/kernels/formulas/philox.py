"""The Philox4x32-10 generator. A seed and an offset name a stream of 32-bit words, any of which is found directly."""

from collections.abc import Sequence

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value

WORDS = 4
"""In a block."""
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85
_LOW_HALF = 0xFFFFFFFF


def block(math: Math, seed: Value, offset: Value, index: Value) -> Sequence[Value]:
    """The words of the block that holds the one at `index`, a u64."""

    def halves(value: Value) -> tuple[Value, Value]:
        """The low one may keep the other above it, which nothing looks at."""
        whole = math.convert(value, DataType.U64)
        return math.convert(whole, math.factor_type), math.convert(whole >> 32, math.factor_type)

    def product(factor: Value, multiplier: int) -> tuple[Value, Value]:
        return halves((math.convert(factor, DataType.U64) & _LOW_HALF) * multiplier)

    key, counter = halves(seed), (*halves(offset), *halves(index >> 2 << 2))
    for _ in range(_ROUNDS):
        one, other = product(counter[0], _MULTIPLIERS[0]), product(counter[2], _MULTIPLIERS[1])
        counter = other[1] ^ counter[1] ^ key[0], other[0], one[1] ^ counter[3] ^ key[1], one[0]
        key = key[0] + _KEY_INCREMENTS[0], key[1] + _KEY_INCREMENTS[1]
    return [math.convert(each, DataType.U32) for each in counter]


def word(math: Math, words: Sequence[Value], index: Value) -> Value:
    """The one at `index`, out of its block."""
    is_even = (index & 1) == 0
    return math.where((index & 2) == 0, math.where(is_even, *words[:2]), math.where(is_even, *words[2:]))
