"""Dropout with the Philox4x32-10 generator, keyed as in oneDNN: element i takes word i mod 4 of its block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Call, Math, Value
from primlet.kernels.formulas.steps import Element, Recipe, Site, counter

_INDEX = "#row-major"
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85
_WORDS = 4
_LOW_HALF = 0xFFFFFFFF


def dropout(dims: tuple[int, ...], mask: MemoryDesc | None, *, is_plain: bool) -> Recipe:
    step = Drop(mask is not None, is_plain and dims[-1] % _WORDS == 0)
    return Recipe((step,), {_INDEX: counter(dims)} | ({DROPOUT_MASK: mask} if mask else {}))


@dataclass(frozen=True)
class Drop:
    writes_mask: bool
    has_whole_blocks: bool
    """Whether every run of neighbours starts where one of the generator's blocks does."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        draw = at.shared(self, lambda: self._draws(math, at.call, at.site))
        keeps = draw > math.convert(at.call["dropout.threshold"], DataType.U32)
        if self.writes_mask:
            at.write(DROPOUT_MASK, math.where(keeps, 1.0, 0.0))
        return math.where(keeps, value * at.call["dropout.factor"], 0.0)

    def _draws(self, math: Math, call: Call, site: Site) -> Sequence[Value]:
        """Up to four neighbours share a block, or two blocks if they may start within one."""
        length, is_aligned = site.consecutive(_INDEX)
        is_aligned |= self.has_whole_blocks
        count = min(length, _WORDS) if is_aligned or length >= _WORDS else 1

        def from_index(first: Value) -> Sequence[Value]:
            words, place = _block(math, call, first), math.convert(first, DataType.U32) & (_WORDS - 1)
            if count == _WORDS and is_aligned:
                return words
            if count == _WORDS:
                pairs = enumerate(zip(words, _block(math, call, first + (_WORDS - 1))))
                words = [math.where(place <= number, *pair) for number, pair in pairs]
            return [_word(math, words, place + offset) for offset in range(count)]

        firsts = site.thinned(site.integers(_INDEX, DataType.U64), count)
        return site.interleaved(list(zip(*map(from_index, firsts))))


def _block(math: Math, call: Call, index: Value) -> Sequence[Value]:
    """The words are the low halves of 64 bits, which is where a CPU's vector product takes them from."""
    seed, offset = (math.convert(call[f"dropout.{name}"], DataType.U64) for name in ("seed", "offset"))
    key, first, second, third, fourth = (seed, seed >> 32), offset, offset >> 32, index >> 2 << 2, index >> 32
    for _ in range(_ROUNDS):
        one, other = (first & _LOW_HALF) * _MULTIPLIERS[0], (third & _LOW_HALF) * _MULTIPLIERS[1]
        first, second, third, fourth = (other >> 32) ^ second ^ key[0], other, (one >> 32) ^ fourth ^ key[1], one
        key = key[0] + _KEY_INCREMENTS[0], key[1] + _KEY_INCREMENTS[1]
    return [math.convert(word, DataType.U32) for word in (first, second, third, fourth)]


def _word(math: Math, words: Sequence[Value], place: Value) -> Value:
    is_even = (place & 1) == 0
    return math.where((place & 2) == 0, math.where(is_even, *words[:2]), math.where(is_even, *words[2:]))
