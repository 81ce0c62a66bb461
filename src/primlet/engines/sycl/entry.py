"""The entry point that both compilers give a kernel.

It takes the launch's first work-group, then the parameters in order. A pointer comes as a USM allocation and a byte
offset into it, because a GPU makes only the allocations that it is handed resident.
"""

from typing import NamedTuple

from llvmlite import ir

from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.codegen.memory import GLOBAL_BYTES, WORD
from primlet.engines.codegen.values import llvm_type
from primlet.engines.sycl.spirv_ops import call_builtin

_LONG = ir.IntType(64)


class Entry(NamedTuple):
    builder: ir.IRBuilder
    arguments: list[ir.Value]
    """One for each of the kernel's parameters."""
    group: ir.Value
    item: ir.Value


def open_entry(module: ir.Module, spec: KernelSpec) -> Entry:
    types = [_LONG]
    for _, dtype in spec.parameters:
        types += [GLOBAL_BYTES, _LONG] if dtype is None else [llvm_type(dtype)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), ENTRY_NAME)
    function.calling_convention = "spir_kernel"

    builder, given = ir.IRBuilder(function.append_basic_block()), iter(function.args)
    group = builder.add(next(given), call_builtin(builder, "BuiltInWorkgroupId", _LONG, WORD(0)))
    item = builder.trunc(call_builtin(builder, "BuiltInLocalInvocationId", _LONG, WORD(0)), WORD)
    arguments = [next(given) if dtype else builder.gep(next(given), [next(given)]) for _, dtype in spec.parameters]
    return Entry(builder, arguments, group, item)
