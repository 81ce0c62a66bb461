"""Kernels as a device's driver has built them."""

from typing import Any

import dpctl
import dpctl.program

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.once import once
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.runtime import MOST_KERNELS
from primlet.engines.sycl.build_log import build_log
from primlet.engines.sycl.compilers import spirv_of

# Without these, the compiler for a client GPU may cut offsets to 32 bits. The CPU device refuses both.
_LARGE_BUFFER_OPTIONS = {
    "level_zero": "-ze-opt-greater-than-4GB-buffer-required",
    "opencl": "-cl-intel-greater-than-4GB-buffer-required",
}


def build_options(device: Any) -> str:
    return _LARGE_BUFFER_OPTIONS[device.backend.name] if device.is_gpu else ""


@once(MOST_KERNELS)
def load_kernel(
    context: dpctl.SyclContext, device: dpctl.SyclDevice, spec: KernelSpec, target: DeviceInfo
) -> dpctl.program.SyclKernel:
    spirv, options = spirv_of(spec, target), build_options(device)
    try:
        program = dpctl.program.create_program_from_spirv(dpctl.SyclQueue(context, device), spirv, options)
    except dpctl.program.SyclProgramCompilationError as error:
        log = build_log(context, device, spirv, options) or "(empty; try DPCTL_VERBOSITY=error)"
        raise EngineError(f"{device.name} could not build a kernel. The driver's log:\n{log}") from error
    kernel = program.get_sycl_kernel(ENTRY_NAME)
    if kernel.work_group_size < spec.group_size:
        raise EngineError(
            f"{device.name} runs this kernel in groups of at most {kernel.work_group_size} items, not "
            f"{spec.group_size}; unset any driver option that enlarges the register file, or pass impl='ref'"
        )
    return kernel
