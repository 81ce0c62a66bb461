"""A SPIR-V module under construction: its sections, and the types and constants that it declares once each."""

import itertools
import struct
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import Any

from llvmlite import ir

from primlet.engines.codegen.memory import GLOBAL_ADDRESS_SPACE, LOCAL_ADDRESS_SPACE, WORD
from primlet.engines.sycl.spirv.grammar import EXTENSIONS, MAGIC_NUMBER, VERSION_1_1, Capability, Op, StorageClass

BOOLEAN = ir.IntType(1)
STORAGE_CLASSES = {
    0: StorageClass.Function,
    GLOBAL_ADDRESS_SPACE: StorageClass.CrossWorkgroup,
    LOCAL_ADDRESS_SPACE: StorageClass.Workgroup,
}

_FLOAT_FORMATS = {"half": "<e", "float": "<f", "double": "<d"}
_TYPE_CAPABILITIES = {
    "half": Capability.Float16,
    "double": Capability.Float64,
    "i8": Capability.Int8,
    "i16": Capability.Int16,
    "i64": Capability.Int64,
}


class Section(Enum):
    """In the order that the specification demands."""

    CAPABILITIES, EXTENSIONS, HEADER, DECORATIONS, GLOBALS, CODE = auto(), auto(), auto(), auto(), auto(), auto()


class Module:
    def __init__(self) -> None:
        self.new_id = itertools.count(1).__next__
        self._words: dict[Section, list[int]] = {section: [] for section in Section}
        self._declared: dict[Hashable, int] = {}
        self._capabilities: set[Capability] = set()

    def emit(self, section: Section, op: Op, *operands: int) -> None:
        self._words[section] += (1 + len(operands)) << 16 | op, *operands

    def require(self, capability: Capability) -> None:
        if capability not in self._capabilities:
            self._capabilities.add(capability)
            self.emit(Section.CAPABILITIES, Op.Capability, capability)
            if capability in EXTENSIONS:
                self.emit(Section.EXTENSIONS, Op.Extension, *literal(EXTENSIONS[capability]))

    def type(self, kind: ir.Type) -> int:
        if (name := str(kind)) not in self._declared:
            if name in _TYPE_CAPABILITIES:
                self.require(_TYPE_CAPABILITIES[name])
            self._declared[name] = self._new_type(kind)
        return self._declared[name]

    def pointer_type(self, pointee: ir.Type, storage: StorageClass) -> int:
        return self._declare(Op.TypePointer, (), storage, self.type(pointee))

    def constant(self, kind: ir.Type, number: Any) -> int:
        typed = (self.type(kind),)
        if isinstance(kind, ir.VectorType) and all(each.constant is ir.Undefined for each in number):  # a pack to fill
            return self._declare(Op.Undef, typed)
        if kind == BOOLEAN:
            return self._declare(Op.ConstantTrue if number else Op.ConstantFalse, typed)
        if isinstance(kind, ir.IntType):
            data = (number % (1 << kind.width)).to_bytes(kind.width // 8, "little")
        else:
            data = struct.pack(_FLOAT_FORMATS[str(kind)], number)
        return self._declare(Op.Constant, typed, *_words_of(data))

    def __bytes__(self) -> bytes:
        generator, bound, schema = 0, self.new_id(), 0
        words = [MAGIC_NUMBER, VERSION_1_1, generator, bound, schema, *itertools.chain(*self._words.values())]
        return struct.pack(f"<{len(words)}I", *words)

    def _new_type(self, kind: ir.Type) -> int:
        match kind:
            case ir.VoidType():
                return self._declare(Op.TypeVoid, ())
            case ir.IntType(width=1):
                return self._declare(Op.TypeBool, ())
            case ir.IntType():
                return self._declare(Op.TypeInt, (), kind.width, 0)  # kernels have no signed types
            case ir.PointerType():
                return self.pointer_type(kind.pointee, STORAGE_CLASSES[kind.addrspace])
            case ir.VectorType():
                return self._declare(Op.TypeVector, (), self.type(kind.element), kind.count)
            case ir.ArrayType():
                return self._declare(Op.TypeArray, (), self.type(kind.element), self.constant(WORD, kind.count))
            case ir.FunctionType():
                return self._declare(Op.TypeFunction, (), *map(self.type, (kind.return_type, *kind.args)))
        return self._declare(Op.TypeFloat, (), 8 * struct.calcsize(_FLOAT_FORMATS[str(kind)]))

    def _declare(self, op: Op, result_type: tuple[int, ...], *operands: int) -> int:
        """A constant has one `result_type`, and a type has none."""
        if (key := (op, result_type, operands)) not in self._declared:
            self._declared[key] = self.new_id()
            self.emit(Section.GLOBALS, op, *result_type, self._declared[key], *operands)
        return self._declared[key]


def literal(text: str) -> Iterator[int]:
    return _words_of(text.encode() + b"\0")


def _words_of(data: bytes) -> Iterator[int]:
    return (int.from_bytes(data[start : start + 4], "little") for start in range(0, len(data), 4))
