"""From a kernel's specification to PTX and on to machine code. It needs no device.

Every use of a private part of numba-cuda is in this file.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from primlet.core.data_types import DataType
from primlet.core.plan import ENTRY_NAME, KernelSpec
from primlet.engines.codegen.numba_ops import NumbaOps, numba_type
from primlet.engines.cuda.context import OVERLAPS_LAUNCHES_FROM
from primlet.engines.cuda.ptx_ops import PtxMath, PtxPointer

vars(np).setdefault("row_stack", np.vstack)  # NumPy 2.5 dropped it, and numba-cuda registers an overload for it

from numba import cuda  # noqa: E402
from numba.cuda.extending import intrinsic  # noqa: E402


class PtxOps(NumbaOps):
    pointer_type = PtxPointer

    def __init__(self, spec: KernelSpec, capability: tuple[int, int]) -> None:
        super().__init__(spec)
        self._capability = capability

    def math(self, builder: ir.IRBuilder) -> PtxMath:
        return PtxMath(builder, self.spec.real, self._capability)

    def intrinsic(self, resolve: Callable[..., Any]) -> Any:
        return intrinsic(resolve)

    def function(self, function: Callable[..., Any]) -> Any:
        return cuda.jit(device=True, forceinline=True)(function)

    def slots_type(self, address_space: int) -> types.Type:
        return types.CPointer(numba_type(self.spec.real))


def compile_ptx(spec: KernelSpec, capability: tuple[int, int]) -> str:
    ops, block_size = PtxOps(spec, capability), spec.group_size // spec.cluster_size

    def group_of(math: PtxMath) -> Any:
        return math.special_register("ctaid.x") // spec.cluster_size

    def item_of(math: PtxMath) -> Any:
        block = math.special_register("ctaid.x") % spec.cluster_size
        return block * block_size + math.special_register("tid.x") % block_size  # the `%` tells the compiler the range

    def await_earlier_kernel(math: PtxMath) -> None:
        """The next kernel may be set up while this one runs, and this one touches no memory before the last is done."""
        if capability >= OVERLAPS_LAUNCHES_FROM:
            math.assembly("griddepcontrol.launch_dependents; griddepcontrol.wait;", [], pure=False)

    # Device functions ask the current GPU for its capability, even when `cc` is given.
    device = SimpleNamespace(compute_capability=capability)
    with global_compiler_lock, mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        kernel, begin = ops.function(ops.build()), ops.traced(await_earlier_kernel)
        group, item = ops.traced(group_of, DataType.S64), ops.traced(item_of, DataType.S32)

        def entry(call: Any) -> None:
            begin()
            kernel(call, group(), item())

        signature = types.void(ops.call_type)
        ptx, _ = cuda.compile(entry, signature, device=False, abi="numba", cc=capability, launch_bounds=block_size)
    (mangled_name,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx).replace(mangled_name, ENTRY_NAME)


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """Machine code, which a driver loads even if it is too old to read this compiler's PTX."""
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "primlet")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)
