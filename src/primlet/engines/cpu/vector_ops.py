"""A CPU kernel under construction: its arguments, loops and memory accesses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.plan import KernelSpec
from primlet.core.vector_ops import SHARE_FIELDS, STREAM_BYTES
from primlet.engines.codegen.memory import WORD
from primlet.engines.codegen.values import Traced, llvm_type
from primlet.engines.cpu.isa import Isa
from primlet.engines.cpu.vector_math import VectorMath, lanes_of, vector_type

_INDEX = DataType.S64
_BYTES = ir.IntType(8).as_pointer()
_BARRIER = ir.FunctionType(ir.VoidType(), []).as_pointer()


def trace(spec: KernelSpec, isa: Isa, name: str) -> ir.Module:
    """A module with one function, of the type `Kernel` in native/team.h."""
    module, words = ir.Module(), llvm_type(_INDEX).as_pointer()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [words, words, _BARRIER]), name)
    function.attributes.add("nounwind")
    arguments, share, barrier = function.args
    ops = TracedVectorOps(ir.IRBuilder(function.append_basic_block()), spec, isa, barrier)

    def word(array: ir.Value, index: int) -> Traced:
        return Traced(ops, ops.builder.load(ops.builder.gep(array, [WORD(index)])), _INDEX)

    call = {field: word(share, index) for index, field in enumerate(SHARE_FIELDS)}
    for index, (parameter, dtype) in enumerate(spec.parameters):
        value = word(arguments, index)
        call[parameter] = ops.convert(ops.bitcast(value, DataType.F64), dtype) if dtype and dtype.is_float else value
    spec.builder(ops, spec.constants)(call)
    ops.finish_streams()
    ops.builder.ret_void()
    return module


class _Variable:
    def __init__(self, math: VectorMath, initial: Traced) -> None:
        self._math, self._dtype = math, initial.dtype
        with math.builder.goto_entry_block():
            self._slot = math.builder.alloca(initial.node.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Traced(self._math, self._math.builder.load(self._slot), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        self._math.builder.store(value.node, self._slot)


class TracedVectorOps(VectorMath):
    """`primlet.core.vector_ops.VectorOps`."""

    def __init__(self, builder: ir.IRBuilder, spec: KernelSpec, isa: Isa, barrier: ir.Value) -> None:
        super().__init__(builder, spec.real, isa, flushes_denormals=spec.flushes_denormals)
        self._barrier, self._has_streamed = barrier, False

    def variable(self, initial: Traced) -> _Variable:
        return _Variable(self, initial)

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Traced]:
        builder, counter = self.builder, self.variable(self.convert(start, _INDEX))
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = counter.value
        builder.cbranch((index < stop).node, body, done)
        builder.position_at_end(body)
        yield index
        counter.value = index + step
        builder.branch(test)
        builder.position_at_end(done)

    def load(self, address: Traced, dtype: DataType, count: int) -> Traced:
        pointer = self._pointer(address, vector_type(llvm_type(dtype.carrier), count).as_pointer())
        return Traced(self, self.builder.load(pointer, align=1), dtype.carrier)

    def store(self, address: Traced, value: Traced) -> None:
        self.builder.store(value.node, self._pointer(address, value.node.type.as_pointer()), align=1)

    def stream(self, address: Traced, value: Traced) -> None:
        self._has_streamed = True
        for index, piece in enumerate(self.split(value, lanes_of(value) * value.dtype.size // STREAM_BYTES)):
            pointer = self._pointer(address + index * STREAM_BYTES, piece.node.type.as_pointer())
            store = self.builder.store(piece.node, pointer, align=STREAM_BYTES)
            store.set_metadata("nontemporal", self.builder.module.add_metadata([WORD(1)]))

    def finish_streams(self) -> None:
        """On x86, other threads may not see what was streamed before a fence. Elsewhere it is like any other store."""
        if self._has_streamed and self._isa.architecture == "x86_64":
            self.call("llvm.x86.sse.sfence", ir.VoidType(), [])

    def prefetch(self, address: Traced, level: int) -> None:
        for_reading, locality, as_data = WORD(0), WORD(4 - level), WORD(1)
        arguments = [self._pointer(address, _BYTES), for_reading, locality, as_data]
        self.call("llvm.prefetch.p0i8", ir.VoidType(), arguments)

    def barrier(self) -> None:
        self.builder.call(self._barrier, [])

    def _pointer(self, address: Traced, pointer_type: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address.node, pointer_type)
