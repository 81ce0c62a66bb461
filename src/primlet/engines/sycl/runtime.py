"""One SYCL queue as an engine."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dpctl
import dpctl.memory
import dpnp.tensor
import numpy as np
from dpctl.utils import SequentialOrderManager

from primlet.core.arrays.host import HostArray
from primlet.core.arrays.registry import KINDS, adopt
from primlet.core.arrays.xpu import usm_memory_at
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError
from primlet.core.plan import Plan
from primlet.engines.in_flight import InFlight
from primlet.engines.runtime import Executable, Runtime
from primlet.engines.sycl.launcher import SyclExecutable


class SyclRuntime(Runtime):
    in_flight = InFlight(lambda event: event.execution_status is dpctl.event_status_type.complete)
    _is_forked_child = False

    def __init__(self, queue: dpctl.SyclQueue, device: DeviceInfo) -> None:
        super().__init__(f"sycl:{device.label}", device, place=queue, runtime_name="SYCL")
        self.queue = queue
        self.profiling_queue = functools.cache(
            lambda: dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, property="enable_profiling")
        )
        # The first call sets up a C++ static and lets go of the GIL meanwhile. A second thread would deadlock on it.
        SequentialOrderManager[queue].add_event_pair(dpctl.SyclEvent(), dpctl.SyclEvent())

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
        if not self.reaches(stream):
            raise InvalidArgumentError(f"stream is {stream!r} but must be a dpctl queue in the context of {self.name}")
        return stream

    def compile(self, plan: Plan) -> Executable:
        self.require_own_process()
        return SyclExecutable(self, plan)

    def allocate(self, byte_count: int) -> Any:
        return adopt(dpnp.tensor.usm_ndarray((byte_count,), "u1", buffer=self.allocate_bytes(byte_count)))

    def allocate_bytes(self, byte_count: int) -> dpctl.memory.MemoryUSMDevice:
        self.require_own_process()
        for _ in range(2):
            try:
                return dpctl.memory.MemoryUSMDevice(max(byte_count, 1), queue=self.queue, alignment=64)
            except dpctl.memory.USMAllocationError:
                self.in_flight.wait()  # launches may still hold arrays that the caller has dropped
        raise EngineError(
            f"{self.device.name} could not allocate {byte_count} bytes. Its max_mem_alloc_size is "
            f"{self.queue.sycl_device.max_mem_alloc_size}; UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS=1 lifts that on a GPU"
        )

    @contextmanager
    def mapped(self, owner: Any, address: int, byte_count: int, *, read: bool, write: bool) -> Iterator[HostArray]:
        self.require_own_process()
        queue = KINDS[type(owner)].describe(owner).place
        # The manager's own `wait` walks its lists without the GIL, and crashes if another thread launches meanwhile.
        dpctl.SyclEvent.wait_for(SequentialOrderManager[queue].submitted_events)
        window, image = usm_memory_at(address, byte_count, queue), np.empty(byte_count, np.uint8)
        if read:
            window.copy_to_host(image)
        yield image
        if write:
            window.copy_from_host(image)

    def wait(self) -> None:
        self.require_own_process()
        self.in_flight.wait()
        self.queue.wait()


os.register_at_fork(before=SyclRuntime.before_fork, after_in_child=SyclRuntime.after_fork)
