"""One SYCL queue as an engine."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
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
from primlet.engines.in_flight import InFlight
from primlet.engines.runtime import Executable, Runtime
from primlet.engines.sycl.order import is_complete, order_of
from primlet.engines.sycl.page_faults import keep_drivers_handler


class SyclRuntime(Runtime):
    in_flight = InFlight(is_complete)
    _is_forked_child = False

    def __init__(
        self,
        name: str,
        queue: dpctl.SyclQueue,
        device: DeviceInfo,
        executable: Callable[[SyclRuntime, Plan], Executable],
    ) -> None:
        """`executable` is the launcher's class, which builds on this one."""
        super().__init__(name, device, place=queue, runtime_name="SYCL")
        self.queue, self._executable = queue, executable
        self.profiling_queue = functools.cache(
            lambda: dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, property="enable_profiling")
        )
        keep_drivers_handler()

    @classmethod
    def before_fork(cls) -> None:
        """As it exits, the child waits in dpctl for every launch that was unfinished at the fork."""
        if not cls._is_forked_child:
            cls.in_flight.wait()

    @classmethod
    def after_fork(cls) -> None:
        cls._is_forked_child = True

    def require_own_process(self) -> None:
        if self._is_forked_child:
            raise EngineError("SYCL does not survive a fork; start worker processes with the 'spawn' method")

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
        self.require_own_process()
        return self._executable(self, plan)

    def allocate(self, byte_count: int) -> Any:
        self.require_own_process()
        return UsmArray.of_bytes(usm_pool.allocate(self.queue, byte_count), byte_count)

    @contextmanager
    def mapped(self, address: int, byte_count: int, *, read: bool, write: bool) -> Iterator[HostArray]:
        self.require_own_process()
        _refuse_recording(self.queue, "copy between the host and the device, as a list needs too")
        order_of(self.queue).wait_for_submitted()
        window, image = usm_memory_at(address, byte_count, self.queue), np.empty(byte_count, np.uint8)
        if read:
            window.copy_to_host(image)
        yield image
        if write:
            window.copy_from_host(image)

    def wait(self) -> None:
        self.require_own_process()
        _refuse_recording(self.queue, "wait")
        self.in_flight.wait()
        self.queue.wait()
        keep_drivers_handler()  # the caller may read shared memory next


def _refuse_recording(queue: dpctl.SyclQueue, action: str) -> None:
    if is_recording(queue.addressof_ref()):
        raise EngineError(f"the queue is recording a graph, so primlet cannot {action}; do that before the recording")


usm_pool.on_shortage.append(SyclRuntime.in_flight.wait)  # launches may hold arrays that the caller has dropped
os.register_at_fork(before=SyclRuntime.before_fork, after_in_child=SyclRuntime.after_fork)
