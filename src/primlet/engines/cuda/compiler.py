"""From a kernel's specification to PTX, through the tracer and LLVM's NVPTX target. It needs nothing of CUDA."""

import llvmlite.binding as llvm
from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.codegen.memory import GLOBAL_BYTES
from primlet.engines.codegen.optimise import optimised
from primlet.engines.codegen.tracer import trace_kernel
from primlet.engines.codegen.values import llvm_type
from primlet.engines.cuda.devices import OLDEST_CAPABILITY, OVERLAPS_LAUNCHES_FROM
from primlet.engines.cuda.ptx_ops import PtxMath

_TRIPLE = "nvptx64-nvidia-cuda"
_PTX_VERSION = "8.1"
"""The first with `st.async` and with f8 conversions on capability 8.9. It came with CUDA 12.1."""
_TARGETS = ((9, 0), (8, 9), (8, 0), OLDEST_CAPABILITY)
"""The capabilities at which our instructions differ. A driver compiles PTX for any later GPU."""


def compile_ptx(spec: KernelSpec, capability: tuple[int, int]) -> str:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    major, minor = target = next(each for each in _TARGETS if each <= capability)
    # Every later instruction is inline assembly, and the LLVM beside numba-dpex knows no GPU after Ampere.
    # Sinking lets a pack be stored while later ones are still on their way.
    with (
        llvm.Target.from_triple(_TRIPLE).create_target_machine("sm_75", "+ptx63", codemodel="default") as machine,
        optimised(_trace(spec, target).module, machine, speed_level=2, sinks=True) as module,
    ):
        ptx: str = machine.emit_assembly(module)
    declarations, body = ptx.partition(".target sm_75")[2].split("\n)\n{", 1)
    largest_block = f".maxntid {spec.group_size // spec.cluster_size}, 1, 1"  # which bounds a thread's registers
    return f".version {_PTX_VERSION}\n.target sm_{major}{minor}{declarations}\n)\n{largest_block}\n{{{body}"


def _trace(spec: KernelSpec, capability: tuple[int, int]) -> ir.Function:
    types = [GLOBAL_BYTES if dtype is None else llvm_type(dtype) for _, dtype in spec.parameters]
    entry = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), ENTRY_NAME)
    entry.calling_convention = "ptx_kernel"
    math = PtxMath(ir.IRBuilder(entry.append_basic_block()), spec.real, capability)
    if capability >= OVERLAPS_LAUNCHES_FROM:
        # A kernel starts while the last one runs, and touches no memory before that is done. Only then does it let the
        # next start, which may read the last one's output before its own wait.
        math.assembly("griddepcontrol.wait; griddepcontrol.launch_dependents;", [], pure=False)
    block, block_size = math.special_register("ctaid.x"), spec.group_size // spec.cluster_size
    thread = math.special_register("tid.x") % block_size  # the `%` tells the compiler the range
    group, item = block // spec.cluster_size, block % spec.cluster_size * block_size + thread
    return trace_kernel(spec, math, entry.args, math.convert(group, DataType.S64).node, item.node)
