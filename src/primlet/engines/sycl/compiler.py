"""From a kernel's specification to SPIR-V. It needs no device.

The entry point takes the launch's first work-group, then the parameters in order. A pointer comes as a USM
allocation and a byte offset into it, because a GPU makes only the allocations that it is handed resident.
"""

from __future__ import annotations

import subprocess
from typing import Any

from dpcpp_llvm_spirv import get_llvm_spirv_path
from llvmlite import binding, ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from primlet.core.errors import EngineError
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.codegen.memory import WORD
from primlet.engines.sycl.spirv_ops import SpirvOps, call_builtin

_LONG = ir.IntType(64)


def compile_spirv(spec: KernelSpec) -> bytes:
    with global_compiler_lock:
        ops = SpirvOps(spec)
        function = ops.function(ops.build())
        function.compile(types.void(ops.call_type, types.int64, types.int32))
        (compiled,) = function.overloads.values()
        compiled.library.finalize()  # links in the device functions
        module = _entry_module(compiled, spec)
        module.link_in(binding.parse_assembly(compiled.library.get_llvm_str()))
        _optimise(module)
        bitcode: bytes = module.as_bitcode()
    command = [get_llvm_spirv_path(), "--spirv-ext=+SPV_INTEL_subgroups", "-o", "-", "-"]
    # In a session of its own, out of reach of a Ctrl-C at the terminal.
    translated = subprocess.run(command, input=bitcode, capture_output=True, check=False, start_new_session=True)
    if translated.returncode:
        raise EngineError(f"llvm-spirv failed on {spec}: {translated.stderr.decode(errors='replace')}")
    return translated.stdout


def _entry_module(compiled: Any, spec: KernelSpec) -> binding.ModuleRef:
    module = compiled.target_context.create_module("entry")
    body = compiled.target_context.declare_function(module, compiled.fndesc)
    result_slot, *parameter_types, _, _ = body.function_type.args
    entry_types = [_LONG]
    for each in parameter_types:
        entry_types += [each, _LONG] if each.is_pointer else [each]

    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), entry_types), ENTRY_NAME)
    entry.calling_convention = "spir_kernel"
    entry.set_metadata("intel_reqd_sub_group_size", module.add_metadata([WORD(spec.sub_group_size)]))
    entry.set_metadata("reqd_work_group_size", module.add_metadata([WORD(spec.group_size), WORD(1), WORD(1)]))

    builder, given = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
    group = builder.add(next(given), call_builtin(builder, "BuiltInWorkgroupId", _LONG, WORD(0)))
    item = builder.trunc(call_builtin(builder, "BuiltInLocalInvocationId", _LONG, WORD(0)), WORD)
    arguments = [
        builder.gep(next(given), [next(given)]) if each.is_pointer else next(given) for each in parameter_types
    ]
    builder.call(body, [builder.alloca(result_slot.pointee), *arguments, group, item])
    builder.ret_void()
    # llvmlite separates a function's metadata with a comma, which LLVM rejects.
    return binding.parse_assembly(str(module).replace(", !reqd_work_group_size", " !reqd_work_group_size"))


def _optimise(module: binding.ModuleRef) -> None:
    """Inline everything into the entry and unroll the tagged loops, which turns tiles into registers."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY_NAME:
            value.linkage = "internal"
    options = binding.PassManagerBuilder()
    options.opt_level, options.inlining_threshold = 2, 1_000_000
    options.disable_unroll_loops = True  # tagged loops are still unrolled
    options.loop_vectorize = options.slp_vectorize = False
    passes = binding.ModulePassManager()
    passes.add_always_inliner_pass()
    options.populate(passes)
    passes.run(module)
    passes.run(module)  # the first run unrolls too late to split every tile into scalars
