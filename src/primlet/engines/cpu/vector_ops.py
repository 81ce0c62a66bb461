"""A CPU kernel under construction: its arguments, arithmetic, loops and memory accesses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.plan import KernelSpec
from primlet.core.vector_ops import SHARE_FIELDS, STREAM_BYTES
from primlet.engines.codegen.memory import WORD, vector_of
from primlet.engines.codegen.values import Traced, TracedMath, llvm_type
from primlet.engines.cpu.isa import Isa

_INDEX = DataType.S64
_BYTES = ir.IntType(8).as_pointer()
_BARRIER = ir.FunctionType(ir.VoidType(), []).as_pointer()
_WIDEST_IN_SVML = 16
_INTRINSICS = {"fma": "fmuladd"}  # one instruction where there is one, and never a call to the C library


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


def lanes_of(value: Traced) -> int:
    return getattr(value.node.type, "count", 1)


def vector_type(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes > 1 else element


@functools.cache
def _shuffle_mask(lanes: tuple[int, ...]) -> ir.Value:
    return ir.VectorType(WORD, len(lanes))(list(lanes))


class TracedVectorOps(TracedMath):
    """`primlet.core.vector_ops.VectorOps`, on traced values that may be vectors."""

    def __init__(self, builder: ir.IRBuilder, spec: KernelSpec, isa: Isa, barrier: ir.Value) -> None:
        super().__init__(builder, spec.real)
        self._isa, self._flushes_denormals = isa, spec.flushes_denormals
        self._barrier, self._has_streamed = barrier, False
        self.has_fma = "fma" in isa.features or "neon" in isa.features
        self.has_scaling = "avx512dq" in isa.features and spec.real is DataType.F32

    def type_like(self, value: Traced, dtype: DataType) -> ir.Type:
        return vector_type(llvm_type(dtype), lanes_of(value))

    def unify(self, *values: Value) -> list[Traced]:
        unified = super().unify(*values)
        lanes = max(map(lanes_of, unified))
        return [self._repeated(value, lanes) for value in unified]

    def where(self, condition: Traced, if_true: Value, if_false: Value) -> Traced:
        chosen, other = self.unify(if_true, if_false)
        return super().where(condition, self._repeated(chosen, lanes_of(condition)), other)

    def float_function(self, name: str, *arguments: Traced) -> Traced:
        first = arguments[0]
        suffix = f"v{lanes_of(first)}{first.dtype}" if lanes_of(first) > 1 else first.dtype
        intrinsic = f"llvm.{_INTRINSICS.get(name, name)}.{suffix}"
        return Traced(self, self.call(intrinsic, first.node.type, [each.node for each in arguments]), first.dtype)

    def sqrt(self, value: Value) -> Traced:
        """Importing numba can make all of LLVM call SVML at the usual widths. The unused lanes here are dropped."""
        (value,) = self.unify(value)
        lanes = lanes_of(value)
        if not 1 < lanes <= _WIDEST_IN_SVML:
            return self.float_function("sqrt", value)
        widened = self.shuffle([value], [lane % lanes for lane in range(2 * _WIDEST_IN_SVML)])
        return self.shuffle([self.float_function("sqrt", widened)], range(lanes))

    def call(self, name: str, returns: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(returns, [argument.type for argument in arguments]), name)
        return self.builder.call(module.globals[name], arguments)

    def convert_natively(self, values: Sequence[Traced], source: DataType, target: DataType) -> list[Traced] | None:
        features = self._isa.features
        if (source, target) == (DataType.F32, DataType.BF16) and "avx512bf16" in features:
            if self._flushes_denormals:
                return [self._by_register(self._to_bf16, value) for value in values]
            return [self._to_bf16_with_denormals(value) for value in values] if lanes_of(values[0]) >= 16 else None
        if {source, target} != {DataType.F16, DataType.F32} or not ("f16c" in features or "neon" in features):
            return None
        # Without fences LLVM narrows the arithmetic between two conversions to f16, which it then does lane by lane.
        converted = super().convert_natively(list(map(self._fenced, values)), source, target)
        return list(map(self._fenced, converted or ()))

    def _fenced(self, value: Traced) -> Traced:
        return self.float_function("arithmetic.fence", value) if value.dtype is DataType.F32 else value

    def _to_bf16(self, value: Traced) -> Traced:
        node = self.call("llvm.x86.avx512bf16.cvtneps2bf16.512", self.type_like(value, DataType.U16), [value.node])
        return Traced(self, node, DataType.U16)

    def _to_bf16_with_denormals(self, value: Traced) -> Traced:
        """The instruction takes denormals as 0. They are rare, so a branch mends them."""
        builder, lanes = self.builder, lanes_of(value)
        flushed, before = self._by_register(self._to_bf16, value), builder.block
        is_denormal = self._by_register(self._is_denormal, value).node
        mask = builder.bitcast(is_denormal, ir.IntType(lanes))
        with builder.if_then(builder.icmp_unsigned("!=", mask, mask.type(0)), likely=False):
            bits = self.bitcast(value, DataType.U32)
            rounded = self.convert((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, DataType.U16)
            mended, inside = builder.select(is_denormal, rounded.node, flushed.node), builder.block
        result = builder.phi(flushed.node.type)
        result.add_incoming(flushed.node, before)
        result.add_incoming(mended, inside)
        return Traced(self, result, DataType.U16)

    def _is_denormal(self, value: Traced) -> Traced:
        flags, denormal_class = ir.VectorType(ir.IntType(1), 16), WORD(0b100000)
        node = self.call("llvm.x86.avx512.fpclass.ps.512", flags, [value.node, denormal_class])
        return Traced(self, node, DataType.BOOLEAN)

    def fraction(self, value: Traced) -> Traced:
        round_down_quietly = WORD(0b1001)
        return self._by_register(lambda each: self._avx512("reduce", each, round_down_quietly), value)

    def scaled(self, value: Traced, exponent: Traced) -> Traced:
        return self._by_register(lambda each, power: self._avx512("scalef", each, power.node), value, exponent)

    def ldexp(self, value: Traced, exponent: Traced) -> Traced:
        return self.scaled(value, exponent) if self.has_scaling else super().ldexp(value, exponent)

    def _avx512(self, name: str, value: Traced, second: ir.Value) -> Traced:
        every_lane, current_rounding = ir.IntType(16)(-1), WORD(4)
        arguments = [value.node, second, value.node, every_lane, current_rounding]
        return Traced(self, self.call(f"llvm.x86.avx512.mask.{name}.ps.512", value.node.type, arguments), value.dtype)

    def _by_register(self, instruction: Callable[..., Traced], *operands: Traced) -> Traced:
        """An AVX-512 intrinsic takes exactly 16 lanes of f32."""
        lanes = lanes_of(operands[0])
        if lanes < 16:
            return self.split(instruction(*(self.join([each] * (16 // lanes)) for each in operands)), 16 // lanes)[0]
        return self.join([instruction(*parts) for parts in zip(*(self.split(each, lanes // 16) for each in operands))])

    # Moving values between lanes.

    def vector(self, numbers: Sequence[float], dtype: DataType) -> Traced:
        nodes = [self.constant(number, dtype).node for number in numbers]
        return Traced(self, ir.VectorType(llvm_type(dtype), len(nodes))(nodes) if nodes[1:] else nodes[0], dtype)

    def join(self, parts: Sequence[Traced]) -> Traced:
        if len(parts) == 1:
            return parts[0]
        if lanes_of(parts[0]) == 1:
            return Traced(self, vector_of(parts), parts[0].dtype)
        low, high = self.join(parts[: len(parts) // 2]), self.join(parts[len(parts) // 2 :])
        return self._shuffle_pair(low, high, range(2 * lanes_of(low)))

    def any(self, conditions: Traced) -> Traced:
        mask = self.builder.bitcast(conditions.node, ir.IntType(lanes_of(conditions)))
        return Traced(self, self.builder.icmp_unsigned("!=", mask, mask.type(0)), DataType.BOOLEAN)

    def lanes(self, vector: Traced) -> int:
        return lanes_of(vector)

    def split(self, vector: Traced, count: int | None = None) -> list[Traced]:
        count = count or lanes_of(vector)
        lanes = lanes_of(vector) // count
        return [self.shuffle([vector], range(index * lanes, (index + 1) * lanes)) for index in range(count)]

    def shuffle(self, vectors: Sequence[Traced], lanes: Sequence[int]) -> Traced:
        width = lanes_of(vectors[0])
        if width == 1:
            return self.join([vectors[lane] for lane in lanes])
        if len(lanes) == 1:
            vector = vectors[lanes[0] // width]
            return Traced(self, self.builder.extract_element(vector.node, WORD(lanes[0] % width)), vector.dtype)
        first, *others = sorted({lane // width for lane in lanes})
        result, picks = vectors[first], [lane % width for lane in lanes]
        if not others:
            return result if picks == list(range(width)) else self._shuffle_pair(result, result, picks)
        for other in others:  # an instruction has two sources
            picks = [width + lane % width if lane // width == other else pick for lane, pick in zip(lanes, picks)]
            result, picks = self._shuffle_pair(result, vectors[other], picks), list(range(width))
        return result

    def _shuffle_pair(self, low: Traced, high: Traced, lanes: Sequence[int]) -> Traced:
        mask = _shuffle_mask(tuple(lanes))
        return Traced(self, self.builder.shuffle_vector(low.node, high.node, mask), low.dtype)

    def _repeated(self, value: Traced, lanes: int) -> Traced:
        if lanes_of(value) >= lanes:
            return value
        if isinstance(value.node, ir.Constant):
            return Traced(self, ir.VectorType(value.node.type, lanes)([value.node] * lanes), value.dtype)
        empty = ir.VectorType(value.node.type, lanes)(ir.Undefined)
        first = Traced(self, self.builder.insert_element(empty, value.node, WORD(0)), value.dtype)
        return self._shuffle_pair(first, first, [0] * lanes)

    # Memory.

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
