"""Moving one pack between memory and registers. This is traced code."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, Value
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.operands import Access, Operand


def advanced(start: Value, elements: Value, operand: Operand) -> Value:
    """A later address in an operand. A counter's address is its value."""
    return start + elements if is_counter(operand.name) else start.advanced(elements, operand.dtype)


class PackAddress(NamedTuple):
    """Where one pack lies in one operand."""

    operand: Operand
    first: Value
    stride: Value
    width: int

    def request(self, dtype: DataType, present: Value = None, fill: float = 0.0) -> Iterable[Value]:
        """Start to load the elements, as `dtype.carrier`. They are `fill` where the pack is not `present`."""
        if self.operand.access is Access.PACKED:
            return self.first.request(dtype, self.width, present, fill)  # type: ignore[no-any-return]
        if self.operand.access is Access.UNIFORM:
            return (value for value in self.first.request(dtype, 1, present, fill) for _ in range(self.width))
        return itertools.chain(*(each.request(dtype, 1, present, fill) for each in self.elements()))

    def request_widened(
        self, math: DeviceMath, dtype: DataType, present: Value = None, fill: float = 0.0
    ) -> Callable[[], list[Value]]:
        """Start to load, and return the step that takes the values."""
        stored_fill = fill if dtype.has_infinity else 0.0
        stored = self.request(dtype, present, stored_fill)

        def take() -> list[Value]:
            values = widen(math, list(stored), dtype)
            return values if stored_fill == fill else [math.where(present, value, fill) for value in values]

        return take

    def store(self, stored: Sequence[Value]) -> None:
        if self.operand.access is Access.PACKED:
            self.first.store(self.operand.dtype, stored)
        else:
            for pointer, value in zip(self.elements(), stored, strict=True):
                pointer.store(self.operand.dtype, [value])

    def elements(self) -> list[Value]:
        return [advanced(self.first, self.stride * index, self.operand) for index in range(self.width)]


class PackSite(NamedTuple):
    """One pack in every operand, as a `Site`. With `present`, reads are guarded; writes never are."""

    math: DeviceMath
    call: Call
    addresses: Mapping[str, PackAddress]
    present: Value = None

    def read(self, name: str, dtype: DataType | None = None) -> list[Value]:
        address = self.addresses[name]
        return address.request_widened(self.math, dtype or address.operand.dtype, self.present)()

    def integers(self, name: str, dtype: DataType) -> list[Value]:
        address = self.addresses[name]
        values = address.elements() if is_counter(name) else address.request(address.operand.dtype, self.present)
        return [self.math.convert(value, dtype) for value in values]

    def gather(self, name: str, offsets: Value) -> Value:
        dtype = self.addresses[name].operand.dtype
        return widen(self.math, self.call[name].advanced(offsets, dtype).load(dtype, 1, self.present), dtype)[0]

    def write(self, name: str, values: Sequence[Value]) -> None:
        self.addresses[name].store(narrow(self.math, values, self.addresses[name].operand.dtype))
