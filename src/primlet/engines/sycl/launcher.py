"""Submitting a plan's kernels, in order with dpnp's own work."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dpctl
import dpctl.memory
import numpy as np
from dpctl.utils import SequentialOrderManager

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.errors import EngineError
from primlet.core.plan import SCRATCH, Launch, Plan
from primlet.engines.runtime import Launcher
from primlet.engines.sycl.programs import load_kernel

if TYPE_CHECKING:
    from primlet.engines.sycl.runtime import SyclRuntime

MAX_ITEMS = 2**31 - 1
"""dpctl refuses a larger range, so a launch with more items goes in several submissions."""

_USM_MEMORY = dpctl.memory.MemoryUSMDevice, dpctl.memory.MemoryUSMShared, dpctl.memory.MemoryUSMHost
_NO_OFFSET = ctypes.c_int64(0)


class _Kernel:
    """One launch, with all its arguments in place but those that come with a call."""

    def __init__(self, runtime: SyclRuntime, plan: Plan, launch: Launch) -> None:
        spec, queue = launch.kernel, runtime.queue
        self._kernel = load_kernel(queue.sycl_context, queue.sycl_device, spec, runtime.device)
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
    def __init__(self, runtime: SyclRuntime, plan: Plan) -> None:
        self._runtime, self._scratch_bytes = runtime, plan.scratch_bytes
        self._kernels = [_Kernel(runtime, plan, launch) for launch in plan.launches]

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        runtime, kernels, scratch_bytes = self._runtime, self._kernels, self._scratch_bytes
        allocations = [info.kind.allocation for info in infos]
        for allocation, array in zip(allocations, arrays, strict=True):
            if not isinstance(allocation(array), _USM_MEMORY):
                raise EngineError(f"a SYCL kernel takes USM memory, and was handed a {type(array).__name__}")
        queues: list[dpctl.SyclQueue] = list(
            dict.fromkeys([*([] if stream is None else [stream]), *(info.place for info in infos)])
        )
        queue = runtime.profiling_queue() if timed else queues[0]
        if timed:  # work that no order manager knows of, such as torch's, is ordered only by its own queue
            for each in queues:
                each.wait()

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
            runtime.require_own_process()
            pointers = []
            for allocation, array, address in zip(allocations, arrays, addresses):
                memory = allocation(array)
                offset = address - memory._pointer
                pointers.append((memory, ctypes.c_int64(offset) if offset else _NO_OFFSET))
            if scratch_bytes:
                pointers.append((runtime.allocate_bytes(scratch_bytes), _NO_OFFSET))

            orders = [SequentialOrderManager[each] for each in queues]
            after, events = [event for order in orders for event in order.submitted_events], list[Any]()
            try:
                for kernel in kernels:
                    events += kernel.submit(queue, pointers, scalars, events[-1:] or after)
            except dpctl.SyclKernelSubmitError as error:
                raise EngineError(f"{runtime.device.name} refused a launch; DPCTL_VERBOSITY=error shows why") from error
            finally:
                if events:
                    runtime.in_flight.hold(events[-1], (arrays, pointers, kernels))
                    for order in orders:
                        order.add_event_pair(events[-1], events[-1])
            return device_milliseconds(events) if timed else None

        return launch


def device_milliseconds(events: Sequence[dpctl.SyclEvent]) -> float:
    events[-1].wait()
    if not all(event.profiling_info_end for event in events):  # dpctl answers 0 where it should raise
        raise EngineError(
            "the device gave no time for a kernel, so it may have failed; DPCTL_VERBOSITY=error shows why"
        )
    return float(sum(event.profiling_info_end - event.profiling_info_start for event in events)) / 1e6
