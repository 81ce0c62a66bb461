"""One SYCL queue as an engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dpctl
import numpy as np

from primlet.core.arrays import usm_pool
from primlet.core.arrays.host import HostArray
from primlet.core.arrays.sycl_abi import is_recording
from primlet.core.arrays.usm import UsmArray
from primlet.core.arrays.xpu import is_torch_stream, queue_of, usm_memory_at
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError
from primlet.core.plan import Plan
from primlet.engines.runtime import Executable, Runtime
from primlet.engines.sycl.launcher import SyclExecutable, in_flight, require_own_process
from primlet.engines.sycl.order import order_of
from primlet.engines.sycl.page_faults import keep_drivers_handler


class SyclRuntime(Runtime):
    def __init__(self, name: str, queue: dpctl.SyclQueue, device: DeviceInfo) -> None:
        super().__init__(name, device, place=queue, runtime_name="SYCL")
        self.queue = queue
        keep_drivers_handler()

    def reaches(self, place: Any) -> bool:
        return (
            isinstance(place, dpctl.SyclQueue)
            and place.sycl_context == self.queue.sycl_context
            and place.sycl_device == self.queue.sycl_device
        )

    def native_stream(self, stream: Any) -> Any:
        queue = queue_of(stream) if is_torch_stream(stream) else stream
        if not self.reaches(queue):
            raise InvalidArgumentError(
                f"stream is {stream!r} but must be a dpctl queue in the context of {self.name}, or such a torch stream"
            )
        return queue

    def compile(self, plan: Plan) -> Executable:
        require_own_process()
        return SyclExecutable(self.queue, self.device, plan)

    def allocate(self, byte_count: int) -> Any:
        require_own_process()
        return UsmArray.of_bytes(usm_pool.allocate(self.queue, byte_count), byte_count)

    @contextmanager
    def mapped(self, address: int, byte_count: int, *, read: bool, write: bool) -> Iterator[HostArray]:
        require_own_process()
        _refuse_recording(self.queue, "copy between the host and the device, as a list needs too")
        order_of(self.queue).wait_for_submitted()
        window, image = usm_memory_at(address, byte_count, self.queue), np.empty(byte_count, np.uint8)
        if read:
            window.copy_to_host(image)
        yield image
        if write:
            window.copy_from_host(image)

    def wait(self) -> None:
        require_own_process()
        _refuse_recording(self.queue, "wait")
        in_flight.wait()
        self.queue.wait()
        keep_drivers_handler()  # the caller may read shared memory next


def _refuse_recording(queue: dpctl.SyclQueue, action: str) -> None:
    if is_recording(queue.addressof_ref()):
        raise EngineError(f"the queue is recording a graph, so primlet cannot {action}; do that before the recording")
