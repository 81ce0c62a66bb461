"""From a kernel's description to an object file, and from there to code in this process."""

from typing import Any, NamedTuple

import llvmlite.binding as llvm

from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines import disk_cache
from primlet.engines.cpu.isa import Isa


class MachineCode(NamedTuple):
    address: int
    owner: Any
    """The address is valid while this lives."""


def compile_object(spec: KernelSpec, isa: Isa) -> bytes:
    """`isa` need not be this machine's."""
    from primlet.engines.codegen.optimise import optimised  # neither is needed while the disk cache is warm
    from primlet.engines.cpu.vector_ops import trace

    with _target_machine(isa) as machine, optimised(trace(spec, isa, ENTRY_NAME), machine, speed_level=1) as module:
        return bytes(machine.emit_object(module))


def load_kernel(spec: KernelSpec, isa: Isa) -> MachineCode:
    target = f"{_triple(isa)} {isa.cpu} {_features(isa)}"
    code = disk_cache.fetch(spec, target, ("llvmlite",), lambda: compile_object(spec, isa))
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(isa))
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return MachineCode(linker.get_function_address(ENTRY_NAME), linker)


def _triple(isa: Isa) -> str:
    _, _, system = llvm.get_process_triple().partition("-")
    return f"{isa.architecture}-{system}"


def _features(isa: Isa) -> str:
    return ",".join(f"+{feature}" for feature in isa.features)


def _target_machine(isa: Isa) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(_triple(isa))
    # On x86-64 the linker may map a kernel and its constants gigabytes apart, so addresses need all 64 bits. On Arm,
    # llvmlite maps them together.
    reloc, model = ("static", "large") if isa.architecture == "x86_64" else ("pic", "small")
    return target.create_target_machine(isa.cpu, _features(isa), opt=2, reloc=reloc, codemodel=model)
