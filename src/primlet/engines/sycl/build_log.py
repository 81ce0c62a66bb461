"""Why a driver refused a module. dpctl discards the log, so the module is built once more without it."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from primlet.core.arrays.sycl_abi import native_handles

_ZE_STRUCTURE_TYPE_MODULE_DESC, _ZE_MODULE_FORMAT_IL_SPIRV = 0x1B, 0
_CL_PROGRAM_BUILD_LOG = 0x1183


class _ModuleDesc(ctypes.Structure):
    """`ze_module_desc_t`."""

    _fields_ = (
        *(("type", c_int), ("next", c_void_p), ("format", c_int)),
        *(("size", c_size_t), ("module", c_char_p), ("options", c_char_p), ("constants", c_void_p)),
    )


def build_log(context: Any, device: Any, spirv: bytes, options: str) -> str:
    log_of = _level_zero_log if device.backend.name == "level_zero" else _opencl_log
    return log_of(*native_handles(context, device), spirv, options.encode()).decode(errors="replace").strip()


def _level_zero_log(context: c_void_p, device: c_void_p, spirv: bytes, options: bytes) -> bytes:
    loader, module, log, size = ctypes.CDLL("libze_loader.so.1"), c_void_p(), c_void_p(), c_size_t()
    desc = _ModuleDesc(_ZE_STRUCTURE_TYPE_MODULE_DESC, None, _ZE_MODULE_FORMAT_IL_SPIRV, len(spirv), spirv, options)
    if not loader.zeModuleCreate(context, device, byref(desc), byref(module), byref(log)):
        loader.zeModuleDestroy(module)
    if not log:
        return b""
    loader.zeModuleBuildLogGetString(log, byref(size), None)
    loader.zeModuleBuildLogGetString(log, byref(size), text := ctypes.create_string_buffer(size.value + 1))
    loader.zeModuleBuildLogDestroy(log)
    return text.value


def _opencl_log(context: c_void_p, device: c_void_p, spirv: bytes, options: bytes) -> bytes:
    loader, size = ctypes.CDLL("libOpenCL.so.1"), c_size_t()
    loader.clCreateProgramWithIL.restype = c_void_p
    program = c_void_p(loader.clCreateProgramWithIL(context, spirv, c_size_t(len(spirv)), None))
    loader.clReleaseContext(context)  # SYCL retained it for us
    if not program:
        return b""
    loader.clBuildProgram(program, 1, byref(device), options, None, None)
    loader.clGetProgramBuildInfo(program, device, _CL_PROGRAM_BUILD_LOG, c_size_t(), None, byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    loader.clGetProgramBuildInfo(program, device, _CL_PROGRAM_BUILD_LOG, size, text, None)
    loader.clReleaseProgram(program)
    return text.value
