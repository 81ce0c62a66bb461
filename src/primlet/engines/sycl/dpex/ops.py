"""`primlet.core.ops.GpuOps` for numba-dpex."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.plan import KernelSpec
from primlet.engines.codegen.memory import LOCAL_ADDRESS_SPACE, TracedSlots, local_array
from primlet.engines.codegen.values import Traced, llvm_type
from primlet.engines.sycl.compilers import Target
from primlet.engines.sycl.dpex.repairs import numba_dpex
from primlet.engines.sycl.spirv_ops import SpirvMath, math_for

_intrinsic = intrinsic(target="spirv")


def numba_type(dtype: DataType) -> types.Type:
    return getattr(types, dtype.numpy.name)


class DpexOps(ModuleType):
    """The ops for one kernel. It is a module, since numba resolves the attributes of no other object as it compiles."""

    range = range

    def __init__(self, spec: KernelSpec, target: Target) -> None:
        super().__init__("ops")
        self.spec, self._target = spec, target

    def function(self, function: Callable[..., Any]) -> Any:
        return numba_dpex.device_func(function)

    @property
    def call_type(self) -> types.Type:
        pointer = types.CPointer(types.uint8)
        return types.Tuple([pointer if each.dtype is None else numba_type(each.dtype) for each in self.spec.parameters])

    def traced(self, formula: Callable[..., Value], returns: DataType | None = None) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, nodes: list[ir.Value]) -> ir.Value:
            math = math_for(self._target, builder, self.spec.real)
            result = formula(math, *(self._wrap(math, *pair) for pair in zip(signature.args, nodes, strict=True)))
            return context.get_dummy_value() if returns is None else math.convert(result, returns).node

        @functools.wraps(formula)  # lends the signature, from which numba counts the arguments
        def resolve(typing_context: Any, *argument_types: types.Type) -> Any:
            result_type = types.void if returns is None else numba_type(returns)
            return result_type(*map(types.unliteral, argument_types)), generate

        return _intrinsic(resolve)

    def private_array(self, count: int) -> Any:
        return self._allocator(0, lambda builder: cgutils.alloca_once(builder, llvm_type(self.spec.real), size=count))

    def local_array(self, count: int) -> Any:
        return self._allocator(LOCAL_ADDRESS_SPACE, lambda builder: local_array(builder, self.spec.real, count))

    def _allocator(self, address_space: int, allocate: Callable[[ir.IRBuilder], ir.Value]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, nodes: list[ir.Value]) -> ir.Value:
            return builder.addrspacecast(allocate(builder), context.get_value_type(signature.return_type))

        slots_type = types.CPointer(numba_type(self.spec.real), addrspace=address_space)
        return _intrinsic(lambda context: (slots_type(), generate))

    def _wrap(self, math: SpirvMath, numba_kind: types.Type, node: ir.Value) -> Any:
        if isinstance(numba_kind, types.BaseTuple):
            fields = zip(self.spec.parameters, cgutils.unpack_tuple(math.builder, node), strict=True)
            return {name: math.argument(field, dtype) for (name, dtype), field in fields}
        if isinstance(numba_kind, types.CPointer):
            return TracedSlots(math, node)
        return Traced(math, node, DataType.BOOLEAN if numba_kind == types.boolean else DataType.of(numba_kind.name))
