"""The host as an engine. Calls return when they are done."""

from __future__ import annotations

import platform
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from primlet.core.arrays.host import HostArray, bytes_at
from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError
from primlet.core.plan import Plan
from primlet.engines.cpu.numpy_math import NumpyMath
from primlet.engines.runtime import Executable, Launcher, Runtime

_CACHE_LINE = 64


class _NumpyExecutable:
    def __init__(self, plan: Plan) -> None:
        ((spec, _),) = plan.launches
        self._plan, self._number = plan, spec.real.numpy.type
        self._kernel = spec.builder(NumpyMath(spec.real), spec.constants)

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        return self._launch

    def _launch(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float:
        started = time.perf_counter()
        numbers = {**self._plan.arguments, **dict(zip(self._plan.scalars, scalars, strict=True))}
        with np.errstate(all="ignore"):  # infinities and NaN are results like any other
            call = {name: self._number(number) for name, number in numbers.items()}
            self._kernel(call | dict(zip(self._plan.operands, addresses, strict=True)))
        return 1000 * (time.perf_counter() - started)


class CpuRuntime(Runtime):
    def __init__(self) -> None:
        device = DeviceInfo(engine="cpu", name=f"{platform.machine()} host", kind="cpu")
        super().__init__("cpu", device, place=HOST, runtime_name="NumPy")

    def native_stream(self, stream: Any) -> Any:
        raise InvalidArgumentError(f"stream is {stream!r} but the cpu engine has no streams; leave it out")

    def compile(self, plan: Plan) -> Executable:
        return _NumpyExecutable(plan)

    def allocate(self, byte_count: int) -> HostArray:
        try:
            block = np.empty(byte_count + _CACHE_LINE, np.uint8)
        except (MemoryError, ValueError) as error:
            raise EngineError(f"the host could not allocate {byte_count} bytes") from error
        return block[-block.ctypes.data % _CACHE_LINE :][:byte_count]

    def mapped(
        self, owner: Any, address: int, byte_count: int, *, read: bool, write: bool
    ) -> AbstractContextManager[HostArray]:
        return nullcontext(bytes_at(address, byte_count))

    def wait(self) -> None:
        """Nothing is ever in flight."""
