"""Submitting a plan's kernels, in order with other work on its arrays."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any

import dpctl
import numpy as np
from dpctl.memory import MemoryUSMDevice, MemoryUSMHost, MemoryUSMShared

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.arrays.sycl_abi import is_recording
from primlet.core.arrays.usm_pool import new_block, on_shortage
from primlet.core.arrays.xpu import queue_of, stream_of
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.core.plan import SCRATCH, Launch, Plan
from primlet.engines.in_flight import InFlight
from primlet.engines.runtime import Launcher
from primlet.engines.sycl.order import is_complete, order_of
from primlet.engines.sycl.page_faults import keep_drivers_handler
from primlet.engines.sycl.programs import load_kernel

MAX_ITEMS = 2**31 - 1
"""dpctl refuses a larger range, so a launch with more items goes in several submissions."""

_USM_MEMORY = MemoryUSMDevice, MemoryUSMShared, MemoryUSMHost
_NO_OFFSET = ctypes.c_int64(0)

_kept_for_graphs: dict[int, Any] = {}
"""What recorded launches use, by identity. Nothing tells when a graph has been replayed for the last time."""

in_flight = InFlight(is_complete)
on_shortage.append(in_flight.wait)  # launches may hold arrays that the caller has dropped
os.register_at_fork(before=in_flight.wait)  # as it exits, a child waits in dpctl for each launch that was unfinished


def require_own_process() -> None:
    if in_flight.is_forked_child:
        raise EngineError("SYCL does not survive a fork; start worker processes with the 'spawn' method")


@functools.cache
def _profiling_twin(queue: dpctl.SyclQueue) -> dpctl.SyclQueue:
    return dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, property="enable_profiling")


class _Kernel:
    """One launch, with all its arguments in place but those that come with a call."""

    def __init__(self, queue: dpctl.SyclQueue, device: DeviceInfo, plan: Plan, launch: Launch) -> None:
        spec = launch.kernel
        self._kernel = load_kernel(queue.sycl_context, queue.sycl_device, spec, device)
        self._arguments: list[Any] = [None]
        self._pointer_places: list[tuple[int, int]] = []
        self._scalar_places: list[tuple[int, int, Any]] = []
        for name, dtype in spec.parameters:
            if dtype is None:
                self._pointer_places.append((len(self._arguments), (*plan.operands, SCRATCH).index(name)))
                self._arguments += [None, None]
                continue
            c_type = np.ctypeslib.as_ctypes_type(dtype.numpy)
            if name in plan.scalars:
                self._scalar_places.append((len(self._arguments), plan.scalars.index(name), c_type))
            self._arguments.append(c_type(plan.arguments.get(name, 0)))
        # Counting in groups keeps every range a multiple of the group size, as Level Zero demands.
        self._group_size, most = [spec.group_size], MAX_ITEMS // spec.group_size
        self._submissions = [
            (ctypes.c_int64(first), [min(most, launch.groups - first) * spec.group_size])
            for first in range(0, launch.groups, most)
        ]

    def submit(
        self, queue: dpctl.SyclQueue, pointers: Sequence[Any], scalars: Sequence[float], after: list[Any]
    ) -> list[Any]:
        arguments, events = self._arguments.copy(), []
        for place, index in self._pointer_places:
            arguments[place], arguments[place + 1] = pointers[index]
        for place, index, c_type in self._scalar_places:
            arguments[place] = c_type(scalars[index])
        for arguments[0], items in self._submissions:
            after = [queue.submit_async(self._kernel, arguments, items, self._group_size, after)]
            events += after
        return events


class SyclExecutable:
    def __init__(self, queue: dpctl.SyclQueue, device: DeviceInfo, plan: Plan) -> None:
        self._queue, self._device, self._scratch_bytes = queue, device, plan.scratch_bytes
        self._kernels = [_Kernel(queue, device, plan, launch) for launch in plan.launches]

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        kernels, scratch_bytes = self._kernels, self._scratch_bytes
        allocations = [info.kind.allocation for info in infos]
        for allocation, array in zip(allocations, arrays, strict=True):
            if not isinstance(allocation(array), _USM_MEMORY):
                raise EngineError(f"a SYCL kernel takes USM memory, and was handed a {type(array).__name__}")
        places: list[dpctl.SyclQueue] = [info.place for info in infos]
        queues = list(dict.fromkeys(places if stream is None else [stream, *places]))
        queues_at = [(each, each.addressof_ref()) for each in queues]
        queue = _profiling_twin(self._queue) if timed else queues[0]
        # torch, like any user of an in-order queue, tells no order manager of its work and asks none of ours.
        fenced = [each for each in queues if each.is_in_order and each != queue]

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
            require_own_process()
            pointers, owners = [], []
            for allocation, array, address in zip(allocations, arrays, addresses):
                memory = allocation(array)
                offset = address - memory._pointer
                pointers.append((memory, ctypes.c_int64(offset) if offset else _NO_OFFSET))
                owners.append(getattr(memory, "pooled_block", array))
                if isinstance(memory, MemoryUSMShared):
                    keep_drivers_handler()
            scratch = new_block(self._queue, scratch_bytes) if scratch_bytes else None
            if scratch_bytes:
                pointers.append((scratch, _NO_OFFSET))

            orders = []
            after: list[Any] = []
            for each, address in queues_at:
                orders.append((order := order_of(each), order.collect(after)))
                if is_recording(address):
                    unmanaged = [array for array, info in zip(arrays, infos) if not info.kind.follows_graphs]
                    _kept_for_graphs.update((id(owner), owner) for owner in (kernels, scratch, *unmanaged))
                    for other in queues:  # a graph cannot depend on events from outside it
                        order_of(other).wait_for_submitted()
                    self._submit(each, pointers, scalars, [], [])
                    return None

            events: list[Any] = []
            if fenced:
                after += [each.submit_barrier() for each in fenced]
            try:
                self._submit(queue, pointers, scalars, after, events)
            finally:
                if events:
                    for order, revision in orders:
                        order.append(events[-1], after, revision)
                    for each in fenced:
                        each.submit_barrier(events[-1:])
                    in_flight.hold(events[-1], (owners, scratch, kernels))
            return device_milliseconds(events) if timed else None

        def launch_on_torchs_stream(arrays: Sequence[Any], *rest: Any) -> float | None:
            """Calls are cached by their stream, and torch takes external queues at one address for one stream."""
            now = queue_of(torch_stream)
            return (launch if now is stream else self.bind(arrays, infos, now, timed))(arrays, *rest)

        return launch if (torch_stream := stream_of(stream)) is None else launch_on_torchs_stream

    def _submit(
        self, queue: Any, pointers: Sequence[Any], scalars: Sequence[float], after: list[Any], events: list[Any]
    ) -> None:
        """Adds to `events` as it goes, since the earlier kernels run even if a later one is refused."""
        try:
            for kernel in self._kernels:
                events += kernel.submit(queue, pointers, scalars, events[-1:] or after)
        except dpctl.SyclKernelSubmitError as error:
            raise EngineError(f"{self._device.name} refused a launch; DPCTL_VERBOSITY=error shows why") from error


def device_milliseconds(events: Sequence[dpctl.SyclEvent]) -> float:
    events[-1].wait()
    if not all(event.profiling_info_end for event in events):  # dpctl answers 0 where it should raise
        raise EngineError(
            "the device gave no time for a kernel, so it may have failed; DPCTL_VERBOSITY=error shows why"
        )
    return float(sum(event.profiling_info_end - event.profiling_info_start for event in events)) / 1e6
