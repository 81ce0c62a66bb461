"""The device ops in PTX's terms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.engines.codegen.device_math import DeviceTracedMath
from primlet.engines.codegen.memory import LOCAL_ADDRESS_SPACE, TracedPointer, TracedSlots
from primlet.engines.codegen.values import Traced, llvm_type

F32, U16, U32 = DataType.F32, DataType.U16, DataType.U32

_PURE = ("readnone", "nounwind", "willreturn")
"""With all three, LLVM may move an instruction into the branch that uses it."""
_REGISTER_CLASSES = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_FLOAT_INSTRUCTIONS = {"fabs": "abs.{0}", "sqrt": "sqrt.rn.{0}", "rint": "cvt.rni.{0}.{0}", "fma": "fma.rn.{0}"}
# Each rounds two f32 into one register, from this compute capability on.
_PAIR_CONVERSIONS = {
    DataType.BF16: ("cvt.rn.bf16x2.f32", (8, 0)),
    DataType.F16: ("cvt.rn.f16x2.f32", (8, 0)),
    DataType.F8_E4M3: ("cvt.rn.satfinite.e4m3x2.f32", (8, 9)),
    DataType.F8_E5M2: ("cvt.rn.satfinite.e5m2x2.f32", (8, 9)),
}


class PtxPointer(TracedPointer):
    math: PtxMath

    def load_words_if(self, present: Traced, filler: Traced, count: int) -> Iterable[Traced]:
        """A predicated load and not a branch, so that all of a tile's loads are in flight before the first is used."""
        if self.node.type.addrspace == LOCAL_ADDRESS_SPACE:  # which answers at once
            return super().load_words_if(present, filler, count)
        math, word, register = self.math, filler.dtype, _register_for(filler.dtype)
        text = f"""{{
            .reg .pred present;
            setp.ne.u32 present, ${count + 1}, 0;
            @present ld{self._access(word, count)} {_first_operands(count)}, [${count}];
        }}"""
        arguments = math.address(self.node), math.convert(present, U32)
        words = math.assembly(
            text, [register] * count, *arguments, pure=False, starts_as=math.convert(filler, register)
        )
        return [math.convert(each, word) for each in words]

    def store_words(self, words: Sequence[Traced]) -> None:
        """A store narrower than the arithmetic must not be LLVM's own. From version 21 on it names the wide register,
        and if a float instruction wrote that, NVIDIA's assembler converts the number in place of cutting it."""
        math, word, count = self.math, words[0].dtype, len(words)
        if word.size >= max(4, math.real.size) and not self.is_uncached:
            return super().store_words(words)
        text = f"st{self._access(word, count)} [${count}], {_first_operands(count)};"
        registers = [math.convert(each, _register_for(word)) for each in words]
        math.assembly(text, [], *registers, math.address(self.node), pure=False)

    def _access(self, word: DataType, count: int) -> str:
        space = "shared" if self.node.type.addrspace == LOCAL_ADDRESS_SPACE else "global"
        return f".{space}{'.L1::no_allocate' * self.is_uncached}{f'.v{count}' * (count > 1)}.b{word.bits}"


class PtxMath(DeviceTracedMath):
    pointer_type = PtxPointer

    def __init__(self, builder: ir.IRBuilder, real: DataType, capability: tuple[int, int]) -> None:
        super().__init__(builder, real)
        self._capability = capability

    def assembly(
        self, text: str, results: Sequence[DataType], *arguments: Traced, pure: bool = True, starts_as: Value = None
    ) -> list[Traced]:
        """Inline PTX, in which $0, $1, ... are the results and then the arguments. Each result `starts_as` a value."""
        result_types = [llvm_type(dtype) for dtype in results]
        constraints = [f"={_REGISTER_CLASSES[str(each)]}" for each in result_types]
        constraints += [_REGISTER_CLASSES[str(each.node.type)] for each in arguments]
        nodes = [each.node for each in arguments]
        if starts_as is not None:
            constraints += map(str, range(len(results)))
            nodes += [starts_as.node] * len(results)
        if not results:
            constraints.append("~{memory}")
        returned = ir.LiteralStructType(result_types) if len(results) > 1 else (*result_types, ir.VoidType())[0]
        signature = ir.FunctionType(returned, [node.type for node in nodes])
        call = self.builder.asm(signature, text, ",".join(constraints), nodes, side_effect=not pure)
        call.attributes.update(_PURE if pure else ["convergent"])
        values = [self.builder.extract_value(call, index) for index in range(len(results))] if results[1:] else [call]
        return [Traced(self, value, dtype) for value, dtype in zip(values, results)]

    def instruction(self, name: str, result: DataType, *arguments: Traced) -> Traced:
        operands = ", ".join(f"${index}" for index in range(1 + len(arguments)))
        return self.assembly(f"{name} {operands};", [result], *arguments)[0]

    def special_register(self, name: str) -> Traced:
        return self.assembly(f"mov.u32 $0, %{name};", [U32])[0]

    def address(self, pointer: ir.Value) -> Traced:
        dtype = U32 if pointer.type.addrspace == LOCAL_ADDRESS_SPACE else DataType.U64
        return Traced(self, self.builder.ptrtoint(pointer, llvm_type(dtype)), dtype)

    def float_function(self, name: str, *arguments: Traced) -> Traced:
        dtype = arguments[0].dtype
        return self.instruction(_FLOAT_INSTRUCTIONS[name].format(dtype), dtype, *arguments)

    def extreme(self, name: str, value: Traced, limit: Traced) -> Traced:
        if value.dtype is not F32:
            return super().extreme(name, value, limit)
        return self.instruction(f"{name}.f32", F32, value, limit)

    def exp2(self, value: Traced) -> Traced:
        return self.instruction("ex2.approx.ftz.f32", F32, value)

    def quotient(self, dividend: Value, divisor: Traced) -> Value:
        if divisor.dtype is not F32:
            return super().quotient(dividend, divisor)
        return dividend * self.instruction("rcp.approx.ftz.f32", F32, divisor)

    def exp2_natively(self, value: Traced) -> Traced | None:
        return self.instruction("ex2.approx.f32", F32, value) if value.dtype is F32 else None

    def shuffle_xor(self, value: Traced, lane_mask: int) -> Traced:
        def shuffled(word: Traced) -> Traced:
            return self.assembly(f"shfl.sync.bfly.b32 $0, $1, {lane_mask}, 31, -1;", [word.dtype], word, pure=False)[0]

        if value.dtype is F32:
            return shuffled(value)
        bits = self.bitcast(value, DataType.U64)
        low, high = (self.convert(shuffled(self.convert(half, U32)), DataType.U64) for half in (bits, bits >> 32))
        return self.bitcast(low | (high << 32), value.dtype)

    def issue_loads(self, count: int) -> None:
        """The assembler moves no load past a sleep, even of no time. That costs 60 ns, and a few loads need none."""
        if count > 4:
            self.assembly("nanosleep.u32 0;", [], pure=False)

    def prefetch(self, address: PtxPointer) -> None:
        self.assembly("prefetch.global.L2 [$0];", [], self.address(address.node), pure=False)

    def barrier(self) -> None:
        self.assembly("bar.sync 0;", [], pure=False)

    def convert_natively(self, values: Sequence[Traced], source: DataType, target: DataType) -> list[Traced] | None:
        if (source, target) == (DataType.F16, F32):
            return [self.instruction("cvt.f32.f16", F32, value) for value in values]
        if source is not F32 or target not in _PAIR_CONVERSIONS or self._capability < _PAIR_CONVERSIONS[target][1]:
            return None
        codes = []
        for low, high in zip(values[::2], values[1::2] or values):
            pair = self.instruction(_PAIR_CONVERSIONS[target][0], U32 if target.size == 2 else U16, high, low)
            codes += [self.convert(half, target.carrier) for half in (pair, pair >> target.bits)]
        if target is DataType.F8_E5M2:  # the instruction saturates, and the next code is infinity
            return [self.where(self.abs(value) >= 61440.0, code + 1, code) for value, code in zip(values, codes)]
        return codes[: len(values)]

    # Each warp sends its numbers to every block of the cluster, and an mbarrier on each board counts the bytes that
    # arrive. So no block can finish while a message to it is under way.

    def open_board(self, board: TracedSlots, counters: Sequence[int]) -> None:
        text = f"""{{
            .reg .pred first;
            setp.eq.u32 first, $1, 0;
            {" ".join(f"@first mbarrier.init.shared::cta.b64 [$0 + {4 * slot}], 1;" for slot in counters)}
            fence.mbarrier_init.release.cluster;
            barrier.cluster.arrive.relaxed.aligned;
        }}"""
        self.assembly(text, [], self.address(board.node), self.special_register("tid.x"), pure=False)

    def await_boards(self, condition: Value) -> None:
        with self.when(self.convert(condition, DataType.BOOLEAN)):
            self.assembly("barrier.cluster.wait.aligned;", [], pure=False)

    def exchange(
        self, board: TracedSlots, counter: Value, use: Value, parts: int, slot: Value, numbers: Sequence[Traced]
    ) -> None:
        send = "@sends st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32"
        sends = (f"{send} [other_record + {4 * at}], ${6 + at}, [other_counter];" for at in range(len(numbers)))
        text = f"""{{
            .reg .pred expects, sends, complete;
            .reg .b32 other_counter, other_record;
            setp.eq.u32 expects, $3, 0;
            @expects mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {4 * len(numbers) * parts};
            setp.lt.u32 sends, $4, $5;
            @sends mapa.shared::cluster.u32 other_counter, $0, $4;
            @sends mapa.shared::cluster.u32 other_record, $1, $4;
            {" ".join(sends)}
        poll:
            mbarrier.try_wait.parity.shared::cta.b64 complete, [$0], $2;
            @!complete bra poll;
        }}"""
        addresses = (self.address(board.node) + self.convert(each, U32) * 4 for each in (counter, slot))
        registers = map(self.special_register, ("tid.x", "laneid", "cluster_nctarank"))
        self.assembly(text, [], *addresses, self.convert(use, U32) & 1, *registers, *numbers, pure=False)


def _register_for(word: DataType) -> DataType:
    return U16 if word.size == 1 else word  # there are no 8-bit registers


def _first_operands(count: int) -> str:
    return "{" + ", ".join(f"${index}" for index in range(count)) + "}"
