"""From a kernel's specification to SPIR-V for OpenCL and Level Zero, through the tracer. It needs no device.

Each traced instruction is written as SPIR-V's, and the driver's compiler optimises them. LLVM's own ways there do not
serve: llvm-spirv reads neither text nor a recent LLVM's bitcode, and the SPIR-V target is absent from the llvmlite that
numba-dpex needs. Rows from that target also ran up to twice as long on the CPU device.
"""

import functools
from collections import defaultdict
from typing import Any

from llvmlite import ir

from primlet.core.plan import KernelSpec
from primlet.engines.codegen.memory import WORD
from primlet.engines.codegen.simplify import simplify
from primlet.engines.codegen.tracer import trace_kernel
from primlet.engines.codegen.values import TracingError
from primlet.engines.sycl.compilers import Target
from primlet.engines.sycl.entry import open_entry
from primlet.engines.sycl.spirv import grammar
from primlet.engines.sycl.spirv.grammar import BuiltIn, Capability, Decoration, Op, OpenCLStd, StorageClass
from primlet.engines.sycl.spirv.module import BOOLEAN, STORAGE_CLASSES, Module, Section, literal
from primlet.engines.sycl.spirv_ops import CACHE_CONTROLS, builtin_name, math_for

# By LLVM's name for an instruction, or for a comparison's condition.
# fmt: off
_ON_NUMBERS = {
    "add": Op.IAdd, "sub": Op.ISub, "mul": Op.IMul, "udiv": Op.UDiv, "urem": Op.UMod,
    "fadd": Op.FAdd, "fsub": Op.FSub, "fmul": Op.FMul, "fdiv": Op.FDiv,
    "and": Op.BitwiseAnd, "or": Op.BitwiseOr, "xor": Op.BitwiseXor,
    "shl": Op.ShiftLeftLogical, "lshr": Op.ShiftRightLogical, "ashr": Op.ShiftRightArithmetic,
    "trunc": Op.UConvert, "zext": Op.UConvert, "sext": Op.SConvert, "fptrunc": Op.FConvert, "fpext": Op.FConvert,
    "fptoui": Op.ConvertFToU, "fptosi": Op.ConvertFToS, "uitofp": Op.ConvertUToF, "sitofp": Op.ConvertSToF,
    "bitcast": Op.Bitcast, "getelementptr": Op.PtrAccessChain,
    "eq": Op.IEqual, "ne": Op.INotEqual, "oeq": Op.FOrdEqual, "une": Op.FUnordNotEqual,
    "ult": Op.ULessThan, "ule": Op.ULessThanEqual, "ugt": Op.UGreaterThan, "uge": Op.UGreaterThanEqual,
    "slt": Op.SLessThan, "sle": Op.SLessThanEqual, "sgt": Op.SGreaterThan, "sge": Op.SGreaterThanEqual,
    "olt": Op.FOrdLessThan, "ole": Op.FOrdLessThanEqual, "ogt": Op.FOrdGreaterThan, "oge": Op.FOrdGreaterThanEqual,
}
_ON_BOOLEANS = {
    "and": Op.LogicalAnd, "or": Op.LogicalOr, "xor": Op.LogicalNotEqual, "select": Op.Select,
    "eq": Op.LogicalEqual, "ne": Op.LogicalNotEqual,
}
# fmt: on


def compile_spirv(spec: KernelSpec, target: Target) -> bytes:
    builder, arguments, group, item = open_entry(ir.Module(), spec)
    function = trace_kernel(spec, math_for(target, builder, spec.real), arguments, group, item)
    simplify(function)

    module = Module()
    for capability in (Capability.Addresses, Capability.Kernel, Capability.SubgroupDispatch):
        module.require(capability)
    writer = _FunctionWriter(module)
    entry = writer.write(function)

    header = functools.partial(module.emit, Section.HEADER)
    header(Op.ExtInstImport, writer.opencl_std, *literal("OpenCL.std"))
    header(Op.MemoryModel, grammar.PHYSICAL_64, grammar.OPENCL_MEMORY_MODEL)
    header(Op.EntryPoint, grammar.KERNEL_EXECUTION_MODEL, entry, *literal(function.name), *writer.inputs)
    header(Op.ExecutionMode, entry, grammar.ExecutionMode.LocalSize, spec.group_size, 1, 1)
    header(Op.ExecutionMode, entry, grammar.ExecutionMode.SubgroupSize, spec.sub_group_size)
    header(Op.ExecutionMode, entry, grammar.ExecutionMode.ContractionOff)
    return bytes(module)


class _FunctionWriter:
    def __init__(self, module: Module) -> None:
        self._module, self.opencl_std = module, module.new_id()
        self.inputs: list[int] = []
        """The built-in variables that the function reads."""
        self._ids: dict[int, int] = defaultdict(module.new_id)  # by the `id` of a block, argument or instruction

    def write(self, function: ir.Function) -> int:
        module, entry = self._module, self._module.new_id()
        self._emit(Op.Function, module.type(ir.VoidType()), entry, 0, module.type(function.ftype))
        for argument in function.args:
            self._define(argument, Op.FunctionParameter)
        for block in function.blocks:
            self._emit(Op.Label, self._id(block))
            for node in sorted(block.instructions, key=lambda node: node.opname != "alloca"):  # variables come first
                self._instruction(node)
        self._emit(Op.FunctionEnd)
        return entry

    def _instruction(self, node: Any) -> None:
        match node.opname, node.operands:
            case "call", _:
                self._call(node, builtin_name(node.callee))
            case "alloca", _:
                self._define(node, Op.Variable, StorageClass.Function)
            case "load", [pointer]:
                self._define(node, Op.Load, self._pointer(node, pointer), *_access_flags(node))
            case "store", [value, pointer]:
                self._emit(Op.Store, self._pointer(node, pointer), self._id(value), *_access_flags(node))
            case "extractelement", [vector, index]:
                self._define(node, Op.CompositeExtract, self._id(vector), index.constant)
            case "insertelement", [vector, value, index]:
                self._define(node, Op.CompositeInsert, self._id(value), self._id(vector), index.constant)
            case "phi", _:
                self._define(node, Op.Phi, *(self._id(each) for pair in node.incomings for each in pair))
            case "br", operands:
                self._emit(Op.Branch if len(operands) == 1 else Op.BranchConditional, *map(self._id, operands))
            case "ret void", _:
                self._emit(Op.Return)
            case "zext" | "uitofp", [value] if value.type == BOOLEAN:
                self._define(node, Op.Select, *map(self._id, (value, node.type(1), node.type(0))))
            case _:
                self._define(node, _operation(node), *map(self._id, node.operands))

    def _call(self, node: ir.CallInstr, name: str) -> None:
        if name.startswith("BuiltIn"):
            return self._built_in(node, BuiltIn[name.removeprefix("BuiltIn")])
        arguments = map(self._id, node.args)
        if name.startswith("ocl_"):
            return self._define(node, Op.ExtInst, self.opencl_std, OpenCLStd[name.removeprefix("ocl_")], *arguments)
        if Op[name] in grammar.CAPABILITIES:
            self._module.require(grammar.CAPABILITIES[Op[name]])
        if isinstance(node.type, ir.VoidType):
            return self._emit(Op[name], *arguments)
        return self._define(node, Op[name], *arguments)

    def _pointer(self, access: ir.Instruction, pointer: ir.Value) -> int:
        """Cache controls decorate a pointer, so an access that has them gets a copy of its own."""
        if CACHE_CONTROLS not in access.metadata:
            return self._id(pointer)
        module, copy = self._module, self._module.new_id()
        module.require(Capability.CacheControlsINTEL)
        self._emit(Op.PtrAccessChain, module.type(pointer.type), copy, self._id(pointer), self._id(WORD(0)))
        for control in access.metadata[CACHE_CONTROLS].operands:
            module.emit(Section.DECORATIONS, Op.Decorate, copy, *(each.constant for each in control.operands))
        return copy

    def _built_in(self, node: ir.CallInstr, built_in: BuiltIn) -> None:
        """It is a variable with a number for each of three dimensions, and the call's argument chooses one."""
        module, vector = self._module, ir.VectorType(node.type, 3)
        variable, loaded = module.new_id(), module.new_id()
        pointer = module.pointer_type(vector, StorageClass.Input)
        module.emit(Section.GLOBALS, Op.Variable, pointer, variable, StorageClass.Input)
        module.emit(Section.DECORATIONS, Op.Decorate, variable, Decoration.BuiltIn, built_in)
        self.inputs.append(variable)
        self._emit(Op.Load, module.type(vector), loaded, variable)
        self._define(node, Op.CompositeExtract, loaded, node.args[0].constant)

    def _id(self, node: Any) -> int:
        module = self._module
        if isinstance(node, ir.Constant):
            return module.constant(node.type, node.constant)
        if isinstance(node, ir.GlobalVariable) and id(node) not in self._ids:
            pointer, variable = module.type(node.type), self._ids[id(node)]
            module.emit(Section.GLOBALS, Op.Variable, pointer, variable, STORAGE_CLASSES[node.addrspace])
            module.emit(Section.DECORATIONS, Op.Decorate, variable, Decoration.Alignment, node.align)
        return self._ids[id(node)]

    def _define(self, node: ir.Value, op: Op, *operands: int) -> None:
        self._emit(op, self._module.type(node.type), self._id(node), *operands)

    def _emit(self, op: Op, *operands: int) -> None:
        self._module.emit(Section.CODE, op, *operands)


def _operation(node: ir.Instruction) -> Op:
    is_comparison = isinstance(node, ir.CompareInstr)
    name = node.op if is_comparison else node.opname
    table = _ON_BOOLEANS if node.operands[0].type == BOOLEAN else _ON_NUMBERS
    if name not in table or (table is _ON_NUMBERS and node.type == BOOLEAN and not is_comparison):
        raise TracingError(f"the SPIR-V writer has no instruction for `{str(node).strip()}`")
    return table[name]


def _access_flags(access: ir.Instruction) -> tuple[int, ...]:
    return (grammar.ALIGNED, access.align) if access.align else ()
