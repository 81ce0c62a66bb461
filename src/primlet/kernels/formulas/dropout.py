"""Dropout with the Philox4x32-10 generator, keyed as in oneDNN: element i takes word i mod 4 of its block."""

from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.steps import Element, Recipe, counter

_INDEX = "#row-major"
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85


def dropout(dims: tuple[int, ...], mask: MemoryDesc | None) -> Recipe:
    return Recipe((Drop(mask is not None),), {_INDEX: counter(dims)} | ({DROPOUT_MASK: mask} if mask else {}))


@dataclass(frozen=True)
class Drop:
    writes_mask: bool

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        draw = _draw(math, at.call["dropout.seed"], at.call["dropout.offset"], at.integer(_INDEX))
        keeps = draw > math.convert(at.call["dropout.threshold"], DataType.U32)
        if self.writes_mask:
            at.write(DROPOUT_MASK, math.where(keeps, 1.0, 0.0))
        return math.where(keeps, value * at.call["dropout.factor"], 0.0)


def _draw(math: Math, seed: Value, offset: Value, index: Value) -> Value:
    key, (first, second), (low, high) = (_halves(math, each) for each in (seed, offset, index))
    third, fourth = low & 0xFFFFFFFC, high
    for _ in range(_ROUNDS):
        first_low, first_high = _halves(math, math.convert(first, DataType.U64) * _MULTIPLIERS[0])
        third_low, third_high = _halves(math, math.convert(third, DataType.U64) * _MULTIPLIERS[1])
        first, second, third, fourth = third_high ^ second ^ key[0], third_low, first_high ^ fourth ^ key[1], first_low
        key = key[0] + _KEY_INCREMENTS[0], key[1] + _KEY_INCREMENTS[1]
    is_even = (low & 1) == 0
    return math.where((low & 2) == 0, math.where(is_even, first, second), math.where(is_even, third, fourth))


def _halves(math: Math, wide: Value) -> tuple[Value, Value]:
    return math.convert(wide, DataType.U32), math.convert(wide >> 32, DataType.U32)
