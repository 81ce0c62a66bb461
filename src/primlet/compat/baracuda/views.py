"""baracuda's tensor views, and its rule for contiguity."""

import numbers
from collections.abc import Iterable
from math import prod
from typing import Any

from primlet.compat._front import Operand
from primlet.compat.baracuda.errors import InvalidProblem, as_variant
from primlet.core.arguments import listed
from primlet.core.arrays.registry import describe
from primlet.core.errors import Error, shown
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.memory import Memory


class TensorView:
    """A tensor within `buffer`, which is any dense array, from its first element on. `strides` count elements.

    An array is a view already, so this is for code that keeps the three apart. A plan checks the buffer's length.
    """

    def __init__(self, buffer: Any, shape: Iterable[int], strides: Iterable[int]) -> None:
        shape, strides = integers("shape", shape), integers("strides", strides)
        if len(strides) != len(shape) or min(strides, default=0) < 0:
            raise InvalidProblem(f"strides is {strides} but must have an entry of 0 or more for each of {shape}")
        try:
            whole = Operand.of("buffer", buffer).desc
            desc = MemoryDesc(shape or (1,), whole.dtype, strides=strides or (1,))
            self._shape, self._desc, self._length = shape, desc, whole.element_count
            fits = len(desc.span) <= self._length
            self._memory = Memory(desc, describe(buffer).place, buffer=buffer) if fits else None
        except Error as error:
            raise as_variant(error) from None

    def __repr__(self) -> str:
        return f"<TensorView of {self._length} elements: {self._desc}>"


def integers(name: str, values: Any) -> tuple[int, ...]:
    entries = listed(values)
    if entries is None or not all(isinstance(entry, numbers.Integral) for entry in entries):
        raise InvalidProblem(f"{name} is {shown(values)} but must be a sequence of integers")
    return tuple(map(int, entries))


def is_contiguous(desc: MemoryDesc) -> bool:
    """Whether the strides are exactly row-major, also where the extent is 1 or the tensor is empty."""
    exact = tuple(prod(desc.dims[dim + 1 :]) for dim in range(desc.rank))
    # To a new empty array torch gives the strides of one with 1 in place of 0, and NumPy gives zeros.
    when_empty = () if desc.element_count else (MemoryDesc(desc.dims, desc.dtype).strides, (0,) * desc.rank)
    return desc.is_plain and desc.strides in (exact, *when_empty)
