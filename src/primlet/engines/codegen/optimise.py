"""Handing a traced module to LLVM."""

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite import ir


@contextmanager
def optimised(
    traced: ir.Module, machine: llvm.TargetMachine, *, speed_level: int, sinks: bool = False
) -> Iterator[llvm.ModuleRef]:
    """Kernels come unrolled and in vectors, so LLVM does neither. If it `sinks`, arithmetic moves into the branch that
    uses it."""
    with llvm.create_context() as context, llvm.parse_assembly(str(traced), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=speed_level)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        pipeline = passes.getModulePassManager()
        if sinks and hasattr(pipeline, "add_sinking_pass"):  # before llvmlite 0.45 the code generator does it
            pipeline.add_sinking_pass()
        pipeline.run(module, passes)
        yield module
