"""The device ops in SPIR-V's terms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.engines.codegen.device_math import DeviceTracedMath
from primlet.engines.codegen.memory import WORD, TracedPointer, vector_of
from primlet.engines.codegen.values import Traced, llvm_type
from primlet.engines.sycl.compilers import Target

_MANGLED = {"float": "f", "double": "d", "i32": "j", "i64": "m", "i8 addrspace(1)*": "PU3AS1Kh"}
CACHE_CONTROLS = "cache_controls"
"""An access's metadata: decorations of SPV_INTEL_cache_controls, each with a level of cache and its policy there."""
_STREAMING = {"load": (6442, 0, 2), "store": (6443, 0, 3)}
"""The first cache evicts it before anything else. spirv-val would refuse a second decoration, for the next level."""
_WORK_GROUP_SCOPE, _SUB_GROUP_SCOPE = 2, 3
_NO_MEMORY_ORDER, _ACQUIRE_RELEASE_LOCAL_MEMORY = 0, 0x108


def call_builtin(
    builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, pure: bool = True
) -> ir.Value:
    """Call the function that both compilers turn into the SPIR-V instruction `name`."""
    symbol, parameters = f"__spirv_{name}", [argument.type for argument in arguments]
    mangled = f"_Z{len(symbol)}{symbol}{''.join(_MANGLED[str(each)] for each in parameters)}"
    if mangled not in builder.module.globals:
        function = ir.Function(builder.module, ir.FunctionType(result, parameters), mangled)
        function.calling_convention = "spir_func"
        function.attributes.add("nounwind")
        function.attributes.add("readnone" if pure else "convergent")
    return builder.call(builder.module.globals[mangled], arguments)


def builtin_name(function: ir.Function) -> str:
    """The `name` that `call_builtin` declared it for."""
    length, rest = re.findall(r"_Z(\d+)(.*)", function.name)[0]
    return str(rest[: int(length)].removeprefix("__spirv_"))


class SpirvMath(DeviceTracedMath):
    # From -0.0, Intel's CPU runtime 2026.2 makes an `fneg`, and past a barrier gives each item another item's value.
    # GPUs get the same code, since that runtime is what tests their kernels.
    zero_for_negation = 0.0

    def float_function(self, name: str, *arguments: Traced) -> Traced:
        nodes = [argument.node for argument in arguments]
        return Traced(self, call_builtin(self.builder, f"ocl_{name}", nodes[0].type, *nodes), arguments[0].dtype)

    def exp2(self, value: Traced) -> Traced:
        return self.float_function("exp2", value)

    def shuffle_xor(self, value: Traced, lane_mask: int) -> Traced:
        arguments = value.node, WORD(lane_mask)
        node = call_builtin(self.builder, "SubgroupShuffleXorINTEL", value.node.type, *arguments, pure=False)
        return Traced(self, node, value.dtype)

    def prefetch(self, address: TracedPointer) -> None:
        call_builtin(self.builder, "ocl_prefetch", ir.VoidType(), address.node, ir.IntType(64)(1), pure=False)

    def barrier(self) -> None:
        self._control_barrier(_WORK_GROUP_SCOPE, _ACQUIRE_RELEASE_LOCAL_MEMORY)

    def _control_barrier(self, scope: int, semantics: int) -> None:
        arguments = WORD(scope), WORD(scope), WORD(semantics)
        call_builtin(self.builder, "ControlBarrier", ir.VoidType(), *arguments, pure=False)


class XePointer(TracedPointer):
    math: XeMath

    def hint(self, access: ir.Instruction) -> None:
        if self.is_uncached and self.math.target.has_cache_controls:
            module = self.math.builder.module
            control = module.add_metadata([*map(WORD, _STREAMING[access.opname])])
            access.set_metadata(CACHE_CONTROLS, module.add_metadata([control]))

    def load_words_if(self, present: Traced, filler: Traced, count: int) -> Iterable[Traced]:
        """Without a branch, in which Intel's compiler would wait for the load before it issued the next."""
        builder = self.math.builder
        safe = builder.select(present.node, self.node, builder.bitcast(self.origin, self.node.type))
        words = replace(self, node=safe).load_words(filler.dtype, count)
        return (self.math.where(present, word, filler) for word in words)

    def joined(self, values: Sequence[Traced], word: DataType) -> Traced:
        """An instruction can write a part of each word, so this needs no shifts."""
        return Traced(self.math, self.math.builder.bitcast(vector_of(values), llvm_type(word)), word)


class XeMath(SpirvMath):
    """For Intel's GPUs. The CPU device does better without these, since it has masked loads and no quick `fmax`."""

    pointer_type = XePointer

    def __init__(self, builder: ir.IRBuilder, real: DataType, target: Target) -> None:
        super().__init__(builder, real)
        self.target = target

    def issue_loads(self, count: int) -> None:
        """A sub-group's barrier takes no instruction, and the compiler moves no load past it."""
        self._control_barrier(_SUB_GROUP_SCOPE, _NO_MEMORY_ORDER)

    def extreme(self, name: str, value: Traced, limit: Traced) -> Traced:
        if not value.dtype.is_float:
            return super().extreme(name, value, limit)
        return self.float_function(f"f{name}", value, limit)

    def convert_natively(self, values: Sequence[Traced], source: DataType, target: DataType) -> list[Traced] | None:
        if (source, target) != (DataType.F32, DataType.BF16) or not self.target.has_bf16_rounding:
            return super().convert_natively(values, source, target)
        nodes = [call_builtin(self.builder, "ConvertFToBF16INTEL", ir.IntType(16), value.node) for value in values]
        return [Traced(self, node, target.carrier) for node in nodes]


def math_for(target: Target, builder: ir.IRBuilder, real: DataType) -> SpirvMath:
    return XeMath(builder, real, target) if target.is_gpu else SpirvMath(builder, real)
