"""Dropout, keyed as in oneDNN: an element takes the random word that has its row-major index."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Call, Math, Value
from primlet.kernels.formulas import philox
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.formulas.steps import Element, Recipe, Site, counter

_INDEX = "#row-major"


def dropout(dims: tuple[int, ...], mask: MemoryDesc | None, *, is_plain: bool) -> Recipe:
    step = Drop(mask is not None, is_plain and dims[-1] % WORDS == 0)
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
        count = min(length, WORDS) if is_aligned or length >= WORDS else 1
        block = functools.partial(philox.block, math, call["dropout.seed"], call["dropout.offset"])

        def from_index(first: Value) -> Sequence[Value]:
            words, place = block(first), math.convert(first, DataType.U32) & (WORDS - 1)
            if count == WORDS and is_aligned:
                return words
            if count == WORDS:
                pairs = enumerate(zip(words, block(first + (WORDS - 1))))
                words = [math.where(place <= number, *pair) for number, pair in pairs]
            return [philox.word(math, words, place + offset) for offset in range(count)]

        firsts = site.thinned(site.integers(_INDEX, DataType.U64), count)
        return site.interleaved(list(zip(*map(from_index, firsts))))
