"""From a kernel's specification to SPIR-V, through the tracer. It needs no device."""

from __future__ import annotations

from llvmlite import ir

from primlet.core.plan import KernelSpec
from primlet.engines.codegen.simplify import simplify
from primlet.engines.codegen.tracer import trace_kernel
from primlet.engines.sycl.compilers import Target
from primlet.engines.sycl.entry import open_entry
from primlet.engines.sycl.spirv.writer import write_kernel
from primlet.engines.sycl.spirv_ops import math_for


def compile_spirv(spec: KernelSpec, target: Target) -> bytes:
    builder, arguments, group, item = open_entry(ir.Module(), spec)
    function = trace_kernel(spec, math_for(target, builder, spec.real), arguments, group, item)
    simplify(function)
    return write_kernel(function, spec.group_size, spec.sub_group_size)
