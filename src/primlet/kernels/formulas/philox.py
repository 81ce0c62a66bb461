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
    """The words of the block that holds the one at `index`, a u64.

    Until the end they are the low halves of 64 bits, which is where a CPU's vector product takes them from.
    """
    seed, offset = math.convert(seed, DataType.U64), math.convert(offset, DataType.U64)
    key, first, second, third, fourth = (seed, seed >> 32), offset, offset >> 32, index >> 2 << 2, index >> 32
    for _ in range(_ROUNDS):
        one, other = (first & _LOW_HALF) * _MULTIPLIERS[0], (third & _LOW_HALF) * _MULTIPLIERS[1]
        first, second, third, fourth = (other >> 32) ^ second ^ key[0], other, (one >> 32) ^ fourth ^ key[1], one
        key = key[0] + _KEY_INCREMENTS[0], key[1] + _KEY_INCREMENTS[1]
    return [math.convert(each, DataType.U32) for each in (first, second, third, fourth)]


def word(math: Math, words: Sequence[Value], index: Value) -> Value:
    """The one at `index`, out of its block."""
    is_even = (index & 1) == 0
    return math.where((index & 2) == 0, math.where(is_even, *words[:2]), math.where(is_even, *words[2:]))
