"""One NVIDIA GPU as an engine. Its context is created by the first call that needs it."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from primlet.core.arrays.host import HostArray
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.plan import Plan
from primlet.engines.cuda.arrays import new_array
from primlet.engines.cuda.context import context_of
from primlet.engines.cuda.driver import checked, current
from primlet.engines.cuda.launcher import CudaExecutable
from primlet.engines.cuda.streams import StreamHandle
from primlet.engines.runtime import Executable, Runtime


def _may_be_stream(handle: int) -> bool:
    """0, 1 and 2 name the default streams. The driver follows any other handle, and nothing lies in the first page."""
    return 0 <= handle <= 2 or 4096 <= handle < 2**64


class CudaRuntime(Runtime):
    def __init__(self, index: int, device: DeviceInfo) -> None:
        super().__init__(f"cuda:{index}", device, place=f"cuda:{index}", runtime_name="CUDA")
        self.index = index

    def native_stream(self, stream: Any) -> int:
        """torch's and CuPy's streams, any with `__cuda_stream__`, and raw handles."""
        if hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if not isinstance(handle, numbers.Integral | cu.CUstream) or not _may_be_stream(int(handle)):
            raise InvalidArgumentError(f"stream is {stream!r} but must be a CUDA stream, or its handle as an integer")
        # A green context is another context on the same GPU, and its streams serve.
        with current(context_of(self.index).handle), current(checked(cu.cuStreamGetCtx(int(handle)))):
            if int(checked(cu.cuCtxGetDevice())) != self.index:
                raise InvalidArgumentError(f"stream is {stream!r}, which does not belong to {self.name}")
        held = StreamHandle(int(handle))
        held.owner = stream
        return held

    def compile(self, plan: Plan) -> Executable:
        return CudaExecutable(context_of(self.index), plan)

    def allocate(self, byte_count: int) -> Any:
        try:
            return new_array(self.index, (byte_count,), MemoryDesc((byte_count,), "u8"), stream=None)
        except EngineError as error:
            raise EngineError(f"{self.device.name} could not allocate {byte_count} bytes: {error}") from None

    @contextmanager
    def mapped(self, address: int, byte_count: int, *, read: bool, write: bool) -> Iterator[HostArray]:
        image = np.empty(byte_count, np.uint8)
        with current(context_of(self.index).handle):
            self.wait()
            if read:
                checked(cu.cuMemcpyDtoH(image, address, byte_count))
            yield image
            if write:
                checked(cu.cuMemcpyHtoD(address, image, byte_count))
                self.wait()  # the copy may still be under way, unordered with other streams

    def wait(self) -> None:
        with current(context_of(self.index).handle):
            checked(cu.cuCtxSynchronize())
