"""Moving one pack between memory and registers. This is traced code."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, Value
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.steps import Consecutive, is_counter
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
    unpadded: Sequence[Value] = ()
    """Where blocks have padded the problem, which of the elements are the tensor's own."""

    def request(self, dtype: DataType, present: Value = None, fill: float = 0.0) -> Iterable[Value]:
        """Start to load the elements, as `dtype.carrier`. They are `fill` where the pack is not `present`."""
        if self.operand.access is Access.PACKED:
            return self.first.request(dtype, self.width, present, fill)  # type: ignore[no-any-return]
        if self.operand.access is Access.UNIFORM:
            return (value for value in self.first.request(dtype, 1, present, fill) for _ in range(self.width))
        pairs = zip(self.elements(), self.presence(present) if self._is_guarded else [present] * self.width)
        return itertools.chain(*(each.request(dtype, 1, is_there, fill) for each, is_there in pairs))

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

    def write(self, math: DeviceMath, values: Sequence[Value], present: Value = None) -> None:
        """Padding gets zeros."""
        values = [math.where(*pair, 0.0) for pair in zip(self.unpadded, values)] or values
        stored = narrow(math, values, self.operand.dtype)
        if self._is_guarded:
            for pointer, value, is_there in zip(self.elements(), stored, self.presence(present)):
                with math.when(is_there):
                    pointer.store(self.operand.dtype, [value])
        elif present is None:
            self.store(stored)
        else:
            with math.when(present):
                self.store(stored)

    def presence(self, present: Value) -> list[Value]:
        """For each element, whether it is one of the tensor's own."""
        return [each if present is None else each & present for each in self.unpadded] or [present] * self.width

    def store(self, stored: Sequence[Value]) -> None:
        if self.operand.access is Access.PACKED:
            self.first.store(self.operand.dtype, stored)
        else:
            for pointer, value in zip(self.elements(), stored, strict=True):
                pointer.store(self.operand.dtype, [value])

    def elements(self) -> list[Value]:
        return [advanced(self.first, self.stride * index, self.operand) for index in range(self.width)]

    @property
    def _is_guarded(self) -> bool:
        return self.operand.access is Access.GUARDED


class PackSite(NamedTuple):
    """One pack in every operand, as a `Site`. With `present`, its accesses are guarded."""

    math: DeviceMath
    call: Call
    addresses: Mapping[str, PackAddress]
    present: Value = None
    adders: Mapping[str, Callable[[Sequence[Value]], None]] = {}
    """They take the writes to outputs that are being summed."""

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

    def scatter(self, name: str, offsets: Value, values: Value) -> None:
        operand = self.addresses[name].operand._replace(access=Access.PACKED)
        PackAddress(operand, advanced(self.call[name], offsets, operand), 1, 1).write(self.math, [values], self.present)

    def write(self, name: str, values: Sequence[Value]) -> None:
        if name in self.adders:
            self.adders[name](values)
        else:
            self.addresses[name].write(self.math, values, self.present)

    def consecutive(self, counter: str) -> Consecutive:
        operand, _, _, width, _ = self.addresses[counter]
        return Consecutive(width if operand.access is Access.PACKED else 1, is_aligned=True)

    def thinned(self, values: Sequence[Value], step: int) -> Sequence[Value]:
        return values[::step]

    def interleaved(self, parts: Sequence[Sequence[Value]]) -> list[Value]:
        return list(itertools.chain(*zip(*parts)))

    def within(self, unpadded: Sequence[Value]) -> PackSite:
        return self._replace(
            addresses={name: each._replace(unpadded=unpadded) for name, each in self.addresses.items()}
        )
