"""Steps on integers, without a float in between. They are the same formulas, run on other kinds of value.

Such a kernel's `real` is s64, which here is only a carrier: every operand and number arrives as its 64 bits.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.steps import Element, Steps

S64, U64 = DataType.S64, DataType.U64
_LOW_HALF, _MOST = 2**32 - 1, 2**64 - 1


def limits_of(dtype: DataType) -> tuple[int, int]:
    return (0, 1) if dtype is DataType.BOOLEAN else (int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max))


def as_s64(number: float) -> int:
    """The bits of a whole number of type s64 or u64. An infinity becomes the nearest of those."""
    whole = int(number) if abs(number) != inf else _MOST if number > 0 else -(2**63)
    return (whole + 2**63) % 2**64 - 2**63


@dataclass(frozen=True)
class Exactly:
    """One step that runs `steps` on integers, and saturates their result to the type `result`."""

    steps: Steps
    result: DataType
    unsigned: tuple[str, ...]
    """The operands and numbers whose bits are a u64's."""
    float_conditions: tuple[tuple[str, DataType], ...]
    """The operands that are floats, with their types. Only whether they are 0 counts."""
    is_wide: bool
    """Whether a value on the way may leave s64's range, or there is a division."""
    starts_unsigned: bool = False
    """Whether the bits of the value that it is given are a u64's."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        kind = Wide if self.is_wide else _Narrow

        def read(name: str, dtype: DataType | None = None) -> _Integer:
            if own := dict(self.float_conditions).get(name):  # its bits, without the sign
                return kind.of(math, at.read(name, own.unsigned) & (2 ** (own.bits - 1) - 1), is_unsigned=False)
            return kind.of(math, at.read(name, dtype), is_unsigned=dtype is U64 if dtype else name in self.unsigned)

        def number(name: str) -> _Integer:
            return kind.of(math, at.call[name], is_unsigned=name in self.unsigned)

        result = _run(self.steps, kind.of(math, value, is_unsigned=self.starts_unsigned), read, number)
        return result.saturated(*limits_of(self.result)) if self.result.is_integer else math.where(result != 0, 1, 0)


def largest_magnitude(steps: Steps, types: Mapping[str, DataType], numbers: Mapping[str, float], start: int) -> int:
    """That any value of `steps` can have, from the first one's and the operands' types. An infinity counts as 0."""
    seen: list[int] = []

    def read(name: str, dtype: DataType | None = None) -> _Integer:
        return _Bound(seen, max(map(abs, limits_of(dtype or types[name]))))

    def number(name: str) -> _Integer:
        return _Bound(seen, 0 if abs(numbers[name]) == inf else abs(int(numbers[name])))

    _run(steps, _Bound(seen, start), read, number)
    return max(seen)


class _Numbers(NamedTuple):
    lookup: Callable[[str], _Integer]

    def __getitem__(self, name: str) -> _Integer:  # type: ignore[override]
        return self.lookup(name)


def _run(steps: Steps, value: _Integer, read: Callable[..., _Integer], number: Callable[[str], _Integer]) -> _Integer:
    math: Any = _IntegerMath(value)
    at: Any = SimpleNamespace(read=read, call=_Numbers(number))  # the part of an `Element` that these steps use
    for step in steps:
        value = step(math, at, value)
    return value


class _IntegerMath(NamedTuple):
    """The part of `Math` that the formulas use which keep integers whole."""

    model: _Integer

    def where(self, condition: Value, if_true: Value, if_false: Value) -> _Integer:
        return self.model.like(if_true).chosen(condition, self.model.like(if_false))

    def abs(self, value: _Integer) -> _Integer:
        return self.where(value < 0, -value, value)

    def rint(self, value: _Integer) -> _Integer:
        return value

    def fma(self, left: _Integer, right: _Integer, addend: _Integer) -> _Integer:
        return left * right + addend


class _Integer(ABC):
    """It has Python's operators, and a whole Python number beside it takes its kind."""

    @abstractmethod
    def constant(self, number: int) -> Self: ...

    @abstractmethod
    def chosen(self, condition: Value, other: Self) -> Self:
        """This where `condition` holds, and `other` elsewhere."""

    @abstractmethod
    def plus(self, other: Self) -> Self: ...

    @abstractmethod
    def times(self, other: Self) -> Self: ...

    @abstractmethod
    def is_below(self, other: Self) -> Value: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    def saturated(self, lowest: int, highest: int) -> Value:
        """Its bits, once it is held between these."""
        raise NotImplementedError

    def like(self, other: Any) -> Self:
        return other if isinstance(other, type(self)) else self.constant(int(other))

    def __add__(self, other: Any) -> Self:
        return self.plus(self.like(other))

    def __sub__(self, other: Any) -> Self:
        return self.plus(-self.like(other))

    def __mul__(self, other: Any) -> Self:
        return self.times(self.like(other))

    def __lt__(self, other: Any) -> Value:
        return self.is_below(self.like(other))

    def __gt__(self, other: Any) -> Value:
        return self.like(other).is_below(self)

    def __le__(self, other: Any) -> Value:
        return ~(self > other)

    def __ge__(self, other: Any) -> Value:
        return ~(self < other)

    def __ne__(self, other: Any) -> Value:
        return (self < other) | (self > other)

    def __eq__(self, other: Any) -> Value:
        return ~(self != other)


@dataclass(eq=False)
class _Narrow(_Integer):
    """An s64 that cannot overflow."""

    math: Math
    bits: Value

    @classmethod
    def of(cls, math: Math, bits: Value, *, is_unsigned: bool) -> _Narrow:
        return cls(math, bits)

    def constant(self, number: int) -> _Narrow:
        return _Narrow(self.math, self.math.convert(number, S64))

    def chosen(self, condition: Value, other: _Narrow) -> _Narrow:
        return _Narrow(self.math, self.math.where(condition, self.bits, other.bits))

    def plus(self, other: _Narrow) -> _Narrow:
        return _Narrow(self.math, self.bits + other.bits)

    def times(self, other: _Narrow) -> _Narrow:
        return _Narrow(self.math, self.bits * other.bits)

    def is_below(self, other: _Narrow) -> Value:
        return self.bits < other.bits

    def __neg__(self) -> _Narrow:
        return _Narrow(self.math, -self.bits)

    def saturated(self, lowest: int, highest: int) -> Value:
        return self.math.minimum(self.math.maximum(self.bits, lowest), min(highest, 2**63 - 1))


@dataclass(eq=False)
class Wide(_Integer):
    """A sign and a u64, which together hold every s64 and u64. The magnitude saturates. A zero may have either sign."""

    math: Math
    is_negative: Value
    magnitude: Value

    @classmethod
    def of(cls, math: Math, bits: Value, *, is_unsigned: bool) -> Wide:
        is_negative = math.convert(False, DataType.BOOLEAN) if is_unsigned else bits < 0
        return cls(math, is_negative, math.convert(bits if is_unsigned else math.where(is_negative, -bits, bits), U64))

    def constant(self, number: int) -> Wide:
        return Wide(self.math, self.math.convert(number < 0, DataType.BOOLEAN), self.math.convert(abs(number), U64))

    def chosen(self, condition: Value, other: Wide) -> Wide:
        is_negative = (condition & self.is_negative) | (~condition & other.is_negative)
        return Wide(self.math, is_negative, self.math.where(condition, self.magnitude, other.magnitude))

    def plus(self, other: Wide) -> Wide:
        math, left, right = self.math, self.magnitude, other.magnitude
        # LLVM would turn a plain test for overflow into uadd.sat, which numba-dpex's llvm-spirv gets wrong for x + 0.
        carry = ((left >> 1) + (right >> 1) + (left & right & 1)) >> 63
        total = math.where(carry != 0, self._most, left + right)
        difference = math.where(left < right, right - left, left - right)
        opposed = self.is_negative ^ other.is_negative
        return Wide(math, self.is_negative ^ (opposed & (left < right)), math.where(opposed, difference, total))

    def times(self, other: Wide) -> Wide:
        left, right = self.magnitude, other.magnitude
        low = (left & _LOW_HALF) * (right & _LOW_HALF)
        middle = (left >> 32) * (right & _LOW_HALF) + (left & _LOW_HALF) * (right >> 32)
        product = low + (middle << 32)
        overflows = ((left > _LOW_HALF) & (right > _LOW_HALF)) | (middle > _LOW_HALF) | (product < low)
        return Wide(self.math, self.is_negative ^ other.is_negative, self.math.where(overflows, self._most, product))

    def __truediv__(self, other: Wide) -> Wide:
        """To the nearest integer, ties to even. As through floats, x / 0 saturates and 0 / 0 is 0."""
        math, left = self.math, self.magnitude
        right = math.maximum(other.magnitude, 1)
        quotient = left // right
        over = left - quotient * right
        rounds_up = (over > right - over) | ((over == right - over) & ((quotient & 1) == 1))
        nearest = math.where(rounds_up, quotient + 1, quotient)
        is_negative = self.is_negative ^ (other.is_negative & (other.magnitude != 0))
        return Wide(math, is_negative, math.where((other.magnitude == 0) & (left != 0), self._most, nearest))

    def is_below(self, other: Wide) -> Value:
        difference = self - other
        return difference.is_negative & (difference.magnitude != 0)

    def __neg__(self) -> Wide:
        return Wide(self.math, ~self.is_negative, self.magnitude)

    def saturated(self, lowest: int, highest: int) -> Value:
        math = self.math
        below, above = (math.minimum(self.magnitude, math.convert(limit, U64)) for limit in (-lowest, highest))
        return math.where(self.is_negative, -math.convert(below, S64), math.convert(above, S64))

    @property
    def _most(self) -> Value:
        return self.math.convert(_MOST, U64)


@dataclass(eq=False)
class _Bound(_Integer):
    """The largest magnitude that a value can have. Each is added to `seen`."""

    seen: list[int]
    magnitude: int

    def __post_init__(self) -> None:
        self.seen.append(self.magnitude)

    def constant(self, number: int) -> _Bound:
        return _Bound(self.seen, abs(number))

    def chosen(self, condition: Value, other: _Bound) -> _Bound:
        return _Bound(self.seen, max(self.magnitude, other.magnitude))

    def plus(self, other: _Bound) -> _Bound:
        return _Bound(self.seen, self.magnitude + other.magnitude)

    def times(self, other: _Bound) -> _Bound:
        return _Bound(self.seen, min(self.magnitude * other.magnitude, 2**64))

    def __truediv__(self, other: _Bound) -> _Bound:
        return _Bound(self.seen, 2**64)  # only `Wide` divides

    def is_below(self, other: _Bound) -> Value:
        return np.True_

    def __neg__(self) -> _Bound:
        return self
