"""From a kernel's specification to SPIR-V, through numba-dpex. It needs no device."""

from __future__ import annotations

import re
import subprocess
from typing import Any

from dpcpp_llvm_spirv import get_llvm_spirv_path
from llvmlite import binding
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from primlet.core.errors import EngineError
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.codegen.memory import WORD
from primlet.engines.sycl.compilers import Target
from primlet.engines.sycl.dpex.ops import DpexOps
from primlet.engines.sycl.entry import open_entry
from primlet.engines.sycl.spirv_ops import CACHE_CONTROLS

_TRANSLATOR_OPTIONS = (
    "--spirv-ext=+SPV_INTEL_subgroups,+SPV_INTEL_bfloat16_conversion,+SPV_INTEL_cache_controls",
    "--spirv-max-version=1.3",  # from 1.4 on it may repeat a NoSignedWrap decoration, which is invalid
)
_HINTED_ACCESS = re.compile(
    rf"^(?P<access>.*), (?P<type>[^,]+) addrspace\(1\)\* (?P<pointer>%\S+), "
    rf"(?P<rest>.*), !{CACHE_CONTROLS} (?P<hints>!\d+)",
    re.MULTILINE,
)


def compile_spirv(spec: KernelSpec, target: Target) -> bytes:
    with global_compiler_lock:
        ops = DpexOps(spec, target)
        function = ops.function(spec.builder(ops, spec.constants))
        function.compile(types.void(ops.call_type, types.int64, types.int32))
        (compiled,) = function.overloads.values()
        compiled.library.finalize()  # links in the device functions
        module = _entry_module(compiled, spec)
        # LLVM would split a wide load into single ones, unless it is volatile meanwhile.
        module.link_in(binding.parse_assembly(compiled.library.get_llvm_str().replace("load <", "load volatile <")))
        _optimise(module)
        text = _with_decorated_pointers(str(module).replace("load volatile <", "load <"))
        bitcode: bytes = binding.parse_assembly(text).as_bitcode()
    command = [get_llvm_spirv_path(), *_TRANSLATOR_OPTIONS, "-o", "-", "-"]
    # In a session of its own, out of reach of a Ctrl-C at the terminal.
    translated = subprocess.run(command, input=bitcode, capture_output=True, check=False, start_new_session=True)
    if translated.returncode:
        raise EngineError(f"llvm-spirv failed on {spec}: {translated.stderr.decode(errors='replace')}")
    return translated.stdout


def _entry_module(compiled: Any, spec: KernelSpec) -> binding.ModuleRef:
    module = compiled.target_context.create_module("entry")
    body = compiled.target_context.declare_function(module, compiled.fndesc)
    builder, arguments, group, item = open_entry(module, spec)
    builder.function.set_metadata("intel_reqd_sub_group_size", module.add_metadata([WORD(spec.sub_group_size)]))
    group_sizes = [WORD(spec.group_size), WORD(1), WORD(1)]
    builder.function.set_metadata("reqd_work_group_size", module.add_metadata(group_sizes))
    result_slot = body.function_type.args[0]
    builder.call(body, [builder.alloca(result_slot.pointee), *arguments, group, item])
    builder.ret_void()
    # llvmlite separates a function's metadata with a comma, which LLVM rejects.
    return binding.parse_assembly(str(module).replace(", !reqd_work_group_size", " !reqd_work_group_size"))


def _optimise(module: binding.ModuleRef) -> None:
    """Inline everything into the entry, which turns tiles into registers."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY_NAME:
            value.linkage = "internal"
    options = binding.PassManagerBuilder()
    options.opt_level, options.inlining_threshold = 2, 1_000_000
    options.disable_unroll_loops = True  # the steps come unrolled, and a device loop must stay one
    options.loop_vectorize = options.slp_vectorize = False
    passes = binding.ModulePassManager()
    passes.add_always_inliner_pass()
    options.populate(passes)
    passes.run(module)
    passes.run(module)  # the second run reorders kernels that have a loop, which changes their machine code


def _with_decorated_pointers(text: str) -> str:
    """llvm-spirv wants cache controls on a copy of the pointer. Made any earlier, that copy would be optimised away."""

    def decorated(match: re.Match[str]) -> str:
        kind, copy = f"{match['type']} addrspace(1)*", f"%hinted.{match.start()}"
        return (
            f"{copy} = getelementptr {match['type']}, {kind} {match['pointer']}, i32 0, "
            f"!spirv.Decorations {match['hints']}\n{match['access']}, {kind} {copy}, {match['rest']}"
        )

    return _HINTED_ACCESS.sub(decorated, text)
