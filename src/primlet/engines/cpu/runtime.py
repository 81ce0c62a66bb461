"""The host as an engine. Calls return when they are done."""

import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from primlet.core.arrays.host import HostArray, bytes_at
from primlet.core.arrays.kind import HOST
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError
from primlet.core.plan import Plan
from primlet.core.vector_ops import CACHE_LINE
from primlet.engines import _launcher
from primlet.engines.cpu.executables import JitExecutable, NumpyExecutable
from primlet.engines.cpu.isa import Isa, best_level
from primlet.engines.runtime import Executable, Runtime

_MOST_THREADS = 1024
"""OpenMP ends the process if it cannot start a thread."""


def get_num_threads() -> int:
    """The most threads that a call from this thread would use now. It is 1 in a build without OpenMP."""
    return _launcher.thread_limit()


def set_num_threads(count: int | None) -> None:
    """Use up to `count` threads for each call, from any thread, in place of `OMP_NUM_THREADS` and the CPU affinity.

    None goes back to those. A lower limit from threadpoolctl still holds, and other libraries are not affected.
    """
    if count is not None and not (isinstance(count, int | np.integer) and 1 <= count <= _MOST_THREADS):
        raise InvalidArgumentError(f"the count is {count!r} but must be an integer from 1 to {_MOST_THREADS}, or None")
    _launcher.choose_threads(int(count or 0))


def describe_cpu() -> tuple[int, str]:
    isa = best_level()
    return _launcher.thread_limit(), isa.name if isa else platform.machine()


class CpuRuntime(Runtime):
    def __init__(self, isa: Isa | None = None) -> None:
        """Without an `isa` to compile for, only the reference runs."""
        self._isa = isa
        name = f"{platform.machine()} host" + (f" with {isa.name}" if isa else "")
        device = DeviceInfo(engine="cpu", name=name, kind="cpu", vector_bytes=isa.vector_bytes if isa else 0)
        cache_bytes = _launcher.cache_bytes() or device.cache_bytes
        device = replace(device, compute_units=_launcher.thread_limit(), cache_bytes=cache_bytes)
        super().__init__("cpu", device, place=HOST, runtime_name="OpenMP" if _launcher.HAS_OPENMP else "sequential")

    def native_stream(self, stream: Any) -> Any:
        raise InvalidArgumentError(f"stream is {stream!r} but the cpu engine has no streams; leave it out")

    def compile(self, plan: Plan) -> Executable:
        if self._isa and plan.launches[0].kernel.parameters:  # the reference takes its arguments by name
            return JitExecutable(plan, self._isa)
        return NumpyExecutable(plan)

    def allocate(self, byte_count: int) -> HostArray:
        try:
            block = np.empty(byte_count + CACHE_LINE, np.uint8)
        except (MemoryError, ValueError) as error:
            raise EngineError(f"the host could not allocate {byte_count} bytes") from error
        return block[-block.ctypes.data % CACHE_LINE :][:byte_count]

    def mapped(self, address: int, byte_count: int, *, read: bool, write: bool) -> AbstractContextManager[HostArray]:
        return nullcontext(bytes_at(address, byte_count))

    def wait(self) -> None:
        """Nothing is ever in flight."""
