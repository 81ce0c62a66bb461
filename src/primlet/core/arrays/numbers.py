"""A number in place of an array. It has no memory: the kernel gets its value as an argument."""

from collections.abc import Hashable
from typing import Any, NamedTuple, NoReturn

from primlet.core.arrays.kind import ArrayInfo, ArrayKind
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc


class Number(NamedTuple):
    value: float
    dtype: DataType
    shape: tuple[()] = ()
    alike: tuple[float, float] | None = None
    """The least and the greatest of the numbers that would have been treated alike, if it is not obvious."""


class NumberKind(ArrayKind):
    def signature(self, array: Number) -> Hashable:
        return array.dtype

    def describe(self, array: Number) -> ArrayInfo:
        return ArrayInfo(self, MemoryDesc((1,), array.dtype), place=None)

    def address(self, array: Number) -> NoReturn:
        raise TypeError("a number has no address")

    def allocator(self, *arguments: Any) -> NoReturn:
        raise TypeError("a result is never a number")
