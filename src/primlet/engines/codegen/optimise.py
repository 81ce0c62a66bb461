"""Handing a traced module to LLVM."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite import ir


@contextmanager
def optimised(traced: ir.Module, machine: llvm.TargetMachine, *, speed_level: int) -> Iterator[llvm.ModuleRef]:
    """Kernels come unrolled and in vectors, so LLVM does neither."""
    with llvm.create_context() as context, llvm.parse_assembly(str(traced), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=speed_level)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        yield module
