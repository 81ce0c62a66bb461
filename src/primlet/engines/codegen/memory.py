"""Traced accesses to device memory and to a kernel's own arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.engines.codegen.values import Traced, TracedMath, TracingError, llvm_type

WORD = ir.IntType(32)
GLOBAL_ADDRESS_SPACE, LOCAL_ADDRESS_SPACE = 1, 3
GLOBAL_BYTES = ir.IntType(8).as_pointer(GLOBAL_ADDRESS_SPACE)


def local_array(builder: ir.IRBuilder, dtype: DataType, count: int) -> ir.Value:
    """The address of a new array that a work-group shares."""
    array_type, name = ir.ArrayType(llvm_type(dtype), count), builder.module.get_unique_name("local_array")
    array = ir.GlobalVariable(builder.module, array_type, name, addrspace=LOCAL_ADDRESS_SPACE)
    array.linkage, array.initializer, array.align = "internal", array_type(ir.Undefined), MAX_ACCESS_BYTES
    return builder.gep(array, [WORD(0), WORD(0)])


def vector_of(values: Sequence[Traced]) -> ir.Value:
    vector = ir.VectorType(values[0].node.type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = value.math.builder.insert_element(vector, value.node, WORD(lane))
    return vector


@dataclass(frozen=True)
class TracedSlots:
    """An array of `math.real` in registers or local memory."""

    math: TracedMath
    node: ir.Value
    count: int | None = None
    """None under numba, which hands over only the address."""

    def __getitem__(self, index: Value) -> Traced:
        return Traced(self.math, self.math.builder.load(self._slot(index)), self.math.real)

    def __setitem__(self, index: Value, value: Value) -> None:
        self.math.builder.store(self.math.convert(value, self.math.real).node, self._slot(index))

    def _slot(self, index: Value) -> ir.Value:
        if self.count is not None and not isinstance(index, Traced) and not 0 <= index < self.count:
            raise TracingError(f"the index is {index} but the array has slots 0 to {self.count - 1}")
        return self.math.builder.gep(self.node, [self.math.convert(index, DataType.S64).node])


@dataclass(frozen=True)
class TracedPointer:
    """`primlet.core.ops.Pointer`. Narrow elements move in 32-bit words, which every GPU's wide accesses are made of."""

    math: TracedMath
    node: ir.Value
    origin: ir.Value
    """The operand's first element."""
    is_uncached: bool = False

    def advanced(self, elements: Value, dtype: DataType) -> TracedPointer:
        builder = self.math.builder
        typed = builder.bitcast(self.node, llvm_type(dtype.carrier).as_pointer(self.node.type.addrspace))
        return replace(self, node=builder.gep(typed, [self.math.convert(elements, DataType.S64).node]))

    def uncached(self) -> TracedPointer:
        return replace(self, is_uncached=True)

    def load(self, dtype: DataType, count: int, present: Traced | None = None, fill: float = 0.0) -> list[Traced]:
        return list(self.request(dtype, count, present, fill))

    def request(
        self, dtype: DataType, count: int, present: Traced | None = None, fill: float = 0.0
    ) -> Iterable[Traced]:
        if count * dtype.size > MAX_ACCESS_BYTES:
            halves = self, self.advanced(count // 2, dtype)
            return itertools.chain(*(half.request(dtype, count // 2, present, fill) for half in halves))
        word, word_count = _words(dtype, count)
        words: Iterable[Traced]
        if present is None:
            words = self.load_words(word, word_count)
        else:
            filler = self.math.constant(np.full(count, fill, dtype.numpy).view(word.numpy)[0], word)
            words = self.load_words_if(present, filler, word_count)
        if word is dtype.carrier:
            return words
        shifts = range(0, word.bits, dtype.bits)
        return (self.math.convert(each >> shift, dtype.carrier) for each in words for shift in shifts)

    def store(self, dtype: DataType, values: Sequence[Traced]) -> None:
        if len(values) * dtype.size > MAX_ACCESS_BYTES:
            self.store(dtype, values[: len(values) // 2])
            return self.advanced(len(values) // 2, dtype).store(dtype, values[len(values) // 2 :])
        word, word_count = _words(dtype, len(values))
        per_word = len(values) // word_count
        groups = (values[start : start + per_word] for start in range(0, len(values), per_word))
        self.store_words([self.joined(each, word) for each in groups] if per_word > 1 else values)

    def joined(self, values: Sequence[Traced], word: DataType) -> Traced:
        """Narrow values in one word, the first in its lowest bits."""
        joined, *rest = (self.math.convert(self.math.bitcast(each, each.dtype.unsigned), word) for each in values)
        for index, each in enumerate(rest, 1):
            joined |= each << index * values[0].dtype.bits
        return joined

    def store_words(self, words: Sequence[Traced]) -> None:
        pack = vector_of(words) if len(words) > 1 else words[0].node
        self.hint(self.math.builder.store(pack, self._as(pack.type), align=words[0].dtype.size * len(words)))

    def load_words(self, word: DataType, count: int) -> list[Traced]:
        builder, element = self.math.builder, llvm_type(word)
        pack = builder.load(self._as(ir.VectorType(element, count) if count > 1 else element), align=word.size * count)
        self.hint(pack)
        nodes = [builder.extract_element(pack, WORD(index)) for index in range(count)] if count > 1 else [pack]
        return [Traced(self.math, node, word) for node in nodes]

    def load_words_if(self, present: Traced, filler: Traced, count: int) -> Iterable[Traced]:
        builder = self.math.builder
        skipped = builder.block
        with self.math.when(present):
            loaded = self.load_words(filler.dtype, count)
            taken = builder.block
        merged = [builder.phi(filler.node.type) for _ in loaded]
        for phi, word in zip(merged, loaded):
            phi.add_incoming(word.node, taken)
            phi.add_incoming(filler.node, skipped)
        return [Traced(self.math, phi, filler.dtype) for phi in merged]

    def hint(self, access: ir.Instruction) -> None:
        """Mark a load or store that `is_uncached`, if the target has a way to."""

    def _as(self, pointee: ir.Type) -> ir.Value:
        return self.math.builder.bitcast(self.node, pointee.as_pointer(self.node.type.addrspace))


def _words(dtype: DataType, count: int) -> tuple[DataType, int]:
    """The type and number of the registers that `count` elements travel in."""
    if count == 1 or dtype.size >= 4:
        return dtype.carrier, count
    word = DataType.U32 if count * dtype.size >= 4 else DataType.U16
    return word, count * dtype.size // word.size
