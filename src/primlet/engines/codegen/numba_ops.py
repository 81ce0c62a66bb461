"""`primlet.core.ops.GpuOps` for any numba target."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

from llvmlite import ir
from numba.core import cgutils, types

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.plan import KernelSpec
from primlet.engines.codegen.memory import LOCAL_ADDRESS_SPACE, TracedPointer, TracedSlots, local_array
from primlet.engines.codegen.values import Traced, TracedMath, llvm_type


class DeviceTracedMath(TracedMath):
    """What `primlet.core.ops.DeviceMath` adds that is the same on every target."""

    def local_memory(self, byte_count: int) -> TracedPointer:
        return TracedPointer(self, local_array(self.builder, DataType.U32, -(-byte_count // 4)))


def numba_type(dtype: DataType) -> types.Type:
    return getattr(types, dtype.numpy.name)


class NumbaOps(ABC):
    """The device ops for one kernel."""

    pointer_type: ClassVar[type[TracedPointer]] = TracedPointer

    def __init__(self, spec: KernelSpec) -> None:
        self.spec = spec
        self._unrolled = self.intrinsic(lambda context, count: (types.int64(types.int64), _request_full_unroll))

    @abstractmethod
    def math(self, builder: ir.IRBuilder) -> DeviceTracedMath: ...

    @abstractmethod
    def intrinsic(self, resolve: Callable[..., Any]) -> Any:
        """The target's `numba.extending.intrinsic`."""

    @abstractmethod
    def function(self, function: Callable[..., Any]) -> Any: ...

    @abstractmethod
    def slots_type(self, address_space: int) -> types.Type:
        """numba's type for a pointer to `real` in that address space."""

    def build(self) -> Callable[..., None]:
        """The Python function to compile."""
        # numba resolves the attributes of a module, and of no other object, while it compiles.
        ops = ModuleType("ops")
        vars(ops).update(
            function=self.function,
            traced=self.traced,
            private_array=self.private_array,
            local_array=self.local_array,
            unrolled=self._unrolled,
        )
        return self.spec.builder(ops, self.spec.constants)

    @property
    def call_type(self) -> types.Type:
        pointer = types.CPointer(types.uint8)
        return types.Tuple([pointer if each.dtype is None else numba_type(each.dtype) for each in self.spec.parameters])

    def traced(self, formula: Callable[..., Value], returns: DataType | None = None) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, nodes: list[ir.Value]) -> ir.Value:
            math = self.math(builder)
            result = formula(math, *(self._wrap(math, *pair) for pair in zip(signature.args, nodes, strict=True)))
            return context.get_dummy_value() if returns is None else math.convert(result, returns).node

        @functools.wraps(formula)  # lends the signature, from which numba counts the arguments
        def resolve(typing_context: Any, *argument_types: types.Type) -> Any:
            result_type = types.void if returns is None else numba_type(returns)
            return result_type(*map(types.unliteral, argument_types)), generate

        return self.intrinsic(resolve)

    def private_array(self, count: int) -> Any:
        return self._allocator(0, lambda builder: cgutils.alloca_once(builder, llvm_type(self.spec.real), size=count))

    def local_array(self, count: int) -> Any:
        return self._allocator(LOCAL_ADDRESS_SPACE, lambda builder: local_array(builder, self.spec.real, count))

    def _allocator(self, address_space: int, allocate: Callable[[ir.IRBuilder], ir.Value]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, nodes: list[ir.Value]) -> ir.Value:
            return builder.addrspacecast(allocate(builder), context.get_value_type(signature.return_type))

        return self.intrinsic(lambda context: (self.slots_type(address_space)(), generate))

    def _wrap(self, math: TracedMath, numba_kind: types.Type, node: ir.Value) -> Any:
        if isinstance(numba_kind, types.BaseTuple):
            fields = zip(self.spec.parameters, cgutils.unpack_tuple(math.builder, node), strict=True)
            return {
                name: self.pointer_type(math, field) if dtype is None else Traced(math, field, dtype)
                for (name, dtype), field in fields
            }
        if isinstance(numba_kind, types.CPointer):
            return TracedSlots(math, node)
        return Traced(math, node, DataType.of(numba_kind.name))


def _request_full_unroll(context: Any, builder: ir.IRBuilder, signature: Any, nodes: list[ir.Value]) -> ir.Value:
    """Tag the back edges of the loop that numba is about to emit, as `#pragma unroll` does in C."""
    module = builder.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.full"]))
    plain_branch, headers = builder.branch, list[ir.Block]()

    def branch(block: ir.Block) -> ir.Instruction:
        instruction = plain_branch(block)
        if block in headers:
            instruction.set_metadata("llvm.loop", loop)
        elif not headers and re.fullmatch(r"B\d+", block.name):  # numba's name for a block of the Python source
            headers.append(block)
        return instruction

    builder.branch = branch
    return nodes[0]
