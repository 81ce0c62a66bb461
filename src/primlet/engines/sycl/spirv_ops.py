"""The device ops in SPIR-V's terms."""

from __future__ import annotations

import re
from collections.abc import Sequence

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.engines.codegen.device_math import DeviceTracedMath
from primlet.engines.codegen.memory import WORD, TracedPointer
from primlet.engines.codegen.values import Traced
from primlet.engines.sycl.compilers import Target

_MANGLED = {"float": "f", "double": "d", "i32": "j", "i64": "m", "i8 addrspace(1)*": "PU3AS1Kh"}
_WORK_GROUP_SCOPE = 2
_ACQUIRE_RELEASE_LOCAL_MEMORY = 0x108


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
        arguments = map(WORD, (_WORK_GROUP_SCOPE, _WORK_GROUP_SCOPE, _ACQUIRE_RELEASE_LOCAL_MEMORY))
        call_builtin(self.builder, "ControlBarrier", ir.VoidType(), *arguments, pure=False)

    def convert_natively(self, values: Sequence[Traced], source: DataType, target: DataType) -> list[Traced] | None:
        """Every device converts f16. Older drivers may lack bf16's instructions, so that type keeps its formula."""
        builder, half = self.builder, ir.HalfType()
        if (source, target) == (DataType.F16, DataType.F32):
            nodes = [builder.fpext(builder.bitcast(value.node, half), ir.FloatType()) for value in values]
        elif (source, target) == (DataType.F32, DataType.F16):
            nodes = [builder.bitcast(builder.fptrunc(value.node, half), ir.IntType(16)) for value in values]
        else:
            return None
        return [Traced(self, node, target.carrier) for node in nodes]


def math_for(target: Target, builder: ir.IRBuilder, real: DataType) -> SpirvMath:
    return SpirvMath(builder, real)
