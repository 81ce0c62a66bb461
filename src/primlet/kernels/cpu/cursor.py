"""One vector of neighbouring elements in every operand, for the elementwise kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value
from primlet.core.vector_ops import CACHE_LINE, VectorOps
from primlet.kernels.cpu.layout import PREFETCH_BYTES
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.steps import Consecutive, is_counter
from primlet.kernels.operands import Access, Operand, stride_name


@dataclass(frozen=True)
class VectorSite:
    """What the `Site`s share whose values are vectors."""

    ops: VectorOps
    call: Call
    operands: Mapping[str, Operand]

    def gather(self, name: str, offsets: Value) -> Value:
        ops, dtype = self.ops, self.operands[name].dtype
        stored = [ops.load(self.call[name] + each * dtype.size, dtype, 1) for each in ops.split(offsets)]
        return widen(ops, [ops.join(stored)], dtype)[0]

    def scatter(self, name: str, offsets: Value, values: Value) -> None:
        ops, dtype = self.ops, self.operands[name].dtype
        for offset, stored in zip(ops.split(offsets), ops.split(*narrow(ops, [values], dtype)), strict=True):
            ops.store(self.call[name] + offset * dtype.size, stored)

    def thinned(self, values: Sequence[Value], step: int) -> list[Value]:
        return [self.ops.shuffle([each], range(0, self.ops.lanes(each), step)) for each in values]

    def interleaved(self, parts: Sequence[Sequence[Value]]) -> list[Value]:
        def one(vectors: Sequence[Value]) -> Value:
            lanes, joined = self.ops.lanes(vectors[0]), self.ops.join(vectors)
            return self.ops.shuffle([joined], [at * lanes + lane for lane in range(lanes) for at in range(len(parts))])

        return list(map(one, zip(*parts)))


@dataclass(frozen=True)
class Cursor(VectorSite):
    """A `Site` with one value: `lanes` elements along the dimension `dim`, in which each operand has its `access`."""

    dim: int
    addresses: Mapping[str, Value]
    lanes: int = 1

    def stride(self, name: str, dim: int) -> Value:
        operand = self.operands[name]
        fixed = {Access.PACKED: operand.dtype.size, Access.UNIFORM: 0}.get(operand.access) if dim == self.dim else None
        return self.call[stride_name(name, dim)] if fixed is None else fixed

    def moved(self, dim: int, count: Value, lanes: int | None = None) -> Cursor:
        addresses = {name: address + count * self.stride(name, dim) for name, address in self.addresses.items()}
        return replace(self, addresses=addresses, lanes=lanes or self.lanes)

    def stored(self, name: str, dtype: DataType | None = None) -> Value:
        ops, operand, address = self.ops, self.operands[name], self.addresses[name]
        dtype = dtype or operand.dtype
        if operand.access is Access.PACKED:
            return ops.load(address, dtype, self.lanes)
        if operand.access is Access.UNIFORM:
            return ops.shuffle([ops.load(address, dtype, 1)], [0] * self.lanes)
        return ops.join([ops.load(each, dtype, 1) for each in self._elements(name)])

    def store(self, name: str, stored: Value) -> None:
        addresses = [self.addresses[name]] if self.operands[name].access is Access.PACKED else self._elements(name)
        for address, piece in zip(addresses, self.ops.split(stored, len(addresses))):
            self.ops.store(address, piece)

    def prefetch(self, operands: Iterable[Operand]) -> None:
        for name, dtype, access in operands:
            for offset in range(0, self.lanes * dtype.size * (access is Access.PACKED), CACHE_LINE):
                self.ops.prefetch(self.addresses[name] + (PREFETCH_BYTES + offset), 1)

    def read(self, name: str, dtype: DataType | None = None) -> list[Value]:
        return widen(self.ops, [self.stored(name, dtype)], dtype or self.operands[name].dtype)

    def integers(self, name: str, dtype: DataType) -> list[Value]:
        ops = self.ops
        if not is_counter(name):
            return [ops.convert(self.stored(name), dtype)]
        steps = ops.vector(range(self.lanes), dtype) * ops.convert(self.stride(name, self.dim), dtype)
        return [steps + ops.convert(self.addresses[name], dtype)]

    def consecutive(self, counter: str) -> Consecutive:
        return Consecutive(self.lanes if self.operands[counter].access is Access.PACKED else 1)

    def write(self, name: str, values: Sequence[Value]) -> None:
        self.store(name, *narrow(self.ops, values, self.operands[name].dtype))

    def _elements(self, name: str) -> list[Value]:
        return [self.addresses[name] + self.stride(name, self.dim) * lane for lane in range(self.lanes)]
