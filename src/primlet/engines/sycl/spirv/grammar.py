"""The numbers that we use of the SPIR-V specification and of OpenCL.std, under their names there."""

from enum import IntEnum

MAGIC_NUMBER, VERSION_1_1 = 0x07230203, 0x10100
PHYSICAL_64, OPENCL_MEMORY_MODEL, KERNEL_EXECUTION_MODEL = 2, 2, 6
ALIGNED = 2
"""A flag of a load or store."""


class Op(IntEnum):
    # fmt: off
    Undef, Extension, ExtInstImport, ExtInst = 1, 10, 11, 12
    MemoryModel, EntryPoint, ExecutionMode, Capability = 14, 15, 16, 17
    TypeVoid, TypeBool, TypeInt, TypeFloat, TypeVector = 19, 20, 21, 22, 23
    TypeArray, TypePointer, TypeFunction = 28, 32, 33
    ConstantTrue, ConstantFalse, Constant = 41, 42, 43
    Function, FunctionParameter, FunctionEnd = 54, 55, 56
    Variable, Load, Store, PtrAccessChain, Decorate = 59, 61, 62, 67, 71
    CompositeExtract, CompositeInsert = 81, 82
    ConvertFToU, ConvertFToS, ConvertSToF, ConvertUToF = 109, 110, 111, 112
    UConvert, SConvert, FConvert, Bitcast = 113, 114, 115, 124
    IAdd, FAdd, ISub, FSub, IMul, FMul, UDiv, FDiv, UMod = 128, 129, 130, 131, 132, 133, 134, 136, 137
    LogicalEqual, LogicalNotEqual, LogicalOr, LogicalAnd, Select = 164, 165, 166, 167, 169
    IEqual, INotEqual, UGreaterThan, SGreaterThan, UGreaterThanEqual, SGreaterThanEqual = 170, 171, 172, 173, 174, 175
    ULessThan, SLessThan, ULessThanEqual, SLessThanEqual = 176, 177, 178, 179
    FOrdEqual, FUnordNotEqual, FOrdLessThan, FOrdGreaterThan = 180, 183, 184, 186
    FOrdLessThanEqual, FOrdGreaterThanEqual = 188, 190
    ShiftRightLogical, ShiftRightArithmetic, ShiftLeftLogical = 194, 195, 196
    BitwiseOr, BitwiseXor, BitwiseAnd = 197, 198, 199
    ControlBarrier, Phi, Label, Branch, BranchConditional, Return = 224, 245, 248, 249, 250, 253
    SubgroupShuffleXorINTEL, ConvertFToBF16INTEL = 5574, 6116
    # fmt: on


class Capability(IntEnum):
    Addresses, Kernel, Float16, Float64, Int64, Int16, Int8, SubgroupDispatch = 4, 6, 9, 10, 11, 22, 39, 58
    SubgroupShuffleINTEL, BFloat16ConversionINTEL, CacheControlsINTEL = 5568, 6115, 6441


class StorageClass(IntEnum):
    Input, Workgroup, CrossWorkgroup, Function = 1, 4, 5, 7


class Decoration(IntEnum):
    BuiltIn, Alignment = 11, 44


class BuiltIn(IntEnum):
    WorkgroupId, LocalInvocationId = 26, 27


class ExecutionMode(IntEnum):
    LocalSize, ContractionOff, SubgroupSize = 17, 31, 35


class OpenCLStd(IntEnum):
    exp2, fabs, fma, fmax, fmin, rint, sqrt, prefetch = 20, 23, 26, 27, 28, 53, 61, 185


EXTENSIONS = {
    Capability.SubgroupShuffleINTEL: "SPV_INTEL_subgroups",
    Capability.BFloat16ConversionINTEL: "SPV_INTEL_bfloat16_conversion",
    Capability.CacheControlsINTEL: "SPV_INTEL_cache_controls",
}
"""What a module must name to have a capability."""

CAPABILITIES = {
    Op.SubgroupShuffleXorINTEL: Capability.SubgroupShuffleINTEL,
    Op.ConvertFToBF16INTEL: Capability.BFloat16ConversionINTEL,
}
"""What a module must declare to have an instruction."""
