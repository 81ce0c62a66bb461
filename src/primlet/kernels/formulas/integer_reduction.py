"""The reductions of integers that are exact. As in `integers.py`, `real` is s64, and a u64 travels as its bits."""

from abc import abstractmethod
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.integers import S64, U64, Wide, limits_of
from primlet.kernels.formulas.rows import Numbers, OfTotal, Row, Statistic
from primlet.kernels.formulas.steps import Element

_SIGN_BIT = -(2**63)


@dataclass(frozen=True)
class IntegerStatistic(Statistic):
    """None is a `Sums`, which loops would compensate as floats."""

    is_unsigned: bool
    """Whether the elements are u64."""
    commutes = True

    @property
    @abstractmethod
    def neutral(self) -> int:
        """The element that changes nothing, as an s64."""

    @abstractmethod
    def value(self, math: Math, totals: Numbers) -> Wide: ...


@dataclass(frozen=True)
class Extreme(IntegerStatistic):
    """With its top bit flipped, a u64 compares as an s64."""

    is_max: bool
    ignores_repeats = True

    @property
    def neutral(self) -> int:
        return (_SIGN_BIT if self.is_max else ~_SIGN_BIT) ^ self._flip

    def empty(self, math: Math) -> tuple[float, ...]:
        return (self.neutral ^ self._flip,)

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return (inputs[0] ^ self._flip,)

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return ((math.maximum if self.is_max else math.minimum)(left[0], right[0]),)

    def value(self, math: Math, totals: Numbers) -> Wide:
        return Wide.of(math, totals[0] ^ self._flip, is_unsigned=self.is_unsigned)

    @property
    def _flip(self) -> int:
        return _SIGN_BIT * self.is_unsigned


class ShortSum(IntegerStatistic):
    """One that cannot leave s64's range."""

    neutral = 0

    def empty(self, math: Math) -> tuple[float, ...]:
        return (0,) * self.size

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return (left[0] + right[0],)

    def value(self, math: Math, totals: Numbers) -> Wide:
        return Wide.of(math, totals[0], is_unsigned=False)


class LongSum(ShortSum):
    """In 128 bits, the low half first."""

    size = 2

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return inputs[0], 0 if self.is_unsigned else inputs[0] >> 63

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        low = left[0] + right[0]
        carries = (left[0] & right[0]) | ((left[0] | right[0]) & ~low)
        return low, left[1] + right[1] - (carries >> 63)

    def value(self, math: Math, totals: Numbers) -> Wide:
        (low, high), is_negative = totals, totals[1] < 0
        fits = (high == 0) | ((high == -1) & (low != 0))
        return Wide(math, is_negative, math.convert(math.where(fits, math.where(is_negative, -low, low), -1), U64))


class SaturatedProduct(IntegerStatistic):
    """Whether it is negative, and its magnitude. Only a factor of 0 shrinks that, so any order saturates alike."""

    size, neutral = 2, 1

    def empty(self, math: Math) -> tuple[float, ...]:
        return 0, 1

    def terms(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        return self._numbers(Wide.of(math, inputs[0], is_unsigned=self.is_unsigned))

    def merged(self, math: Math, left: Numbers, right: Numbers) -> Numbers:
        return self._numbers(self.value(math, left) * self.value(math, right))

    def value(self, math: Math, totals: Numbers) -> Wide:
        return Wide(math, totals[0] != 0, math.convert(totals[1], U64))

    def _numbers(self, product: Wide) -> Numbers:
        return product.math.where(product.is_negative, 1, 0), product.math.convert(product.magnitude, S64)


@dataclass(frozen=True)
class IntegerReduction(OfTotal):
    of: IntegerStatistic
    held_as: DataType
    """s64 or u64. The result saturates to it, on its way to the epilogue."""

    @property
    def padding(self) -> int:  # type: ignore[override]
        return self.of.neutral

    @property
    def statistic(self) -> Statistic:
        return self.of

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        return (self.of.value(math, totals).saturated(*limits_of(self.held_as)),)


@dataclass(frozen=True)
class DivideByCount:
    """The step from a sum to a mean."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return value / at.call["count"]
