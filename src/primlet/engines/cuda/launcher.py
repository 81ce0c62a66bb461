"""Queuing a plan's kernels on a stream. Nothing here waits for the device unless a call is timed."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.plan import SCRATCH, Launch, Plan
from primlet.engines.cuda.arrays import DEFAULT_STREAM, CudaArray
from primlet.engines.cuda.context import OVERLAPS_LAUNCHES_FROM, Context
from primlet.engines.cuda.driver import SUCCESS, Event, checked, current, is_capturing
from primlet.engines.in_flight import InFlight
from primlet.engines.runtime import Launcher

_SLOT_BYTES = 8
_in_flight = InFlight(Event.is_done)
_launch_kernel, _current_context = cu.cuLaunchKernelEx, cu.cuCtxGetCurrent


class _Frame:
    """A plan's arguments and launch settings in the driver's form. One call uses it at a time.

    Each argument has a slot of 8 bytes. Those that come with a call are first, so one `pack_into` sets them all.
    """

    def __init__(self, context: Context, plan: Plan) -> None:
        spec = plan.launches[0].kernel
        types = {name: dtype.numpy.char if dtype else "Q" for name, dtype in spec.parameters}
        given = [*plan.operands, *plan.scalars, *([SCRATCH] if plan.scratch_bytes else [])]
        names = [*given, *(name for name in types if name not in given)]
        formats = [types[name] + "x" * (_SLOT_BYTES - struct.calcsize(types[name])) for name in names]
        self.values = ctypes.create_string_buffer(_SLOT_BYTES * len(names))
        fixed = [
            ctypes.c_float(plan.arguments[name]).value if types[name] == "f" else plan.arguments[name]
            for name in names[len(given) :]
        ]
        struct.pack_into("".join(formats), self.values, 0, *[0] * len(given), *fixed)
        self.pack = struct.Struct("".join(formats[: len(given)])).pack_into

        first = ctypes.addressof(self.values)
        self._pointers = (ctypes.c_void_p * len(types))(*(first + _SLOT_BYTES * names.index(name) for name in types))
        self.pointers = ctypes.addressof(self._pointers)
        self.kernels = [(_configuration(context, each), context.load_kernel(each.kernel)) for each in plan.launches]
        self.stream = DEFAULT_STREAM


def _configuration(context: Context, launch: Launch) -> cu.CUlaunchConfig:
    spec, attributes = launch.kernel, []
    if spec.cluster_size > 1:
        attributes.append(cluster := cu.CUlaunchAttribute())
        cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = spec.cluster_size, 1, 1
    if context.capability >= OVERLAPS_LAUNCHES_FROM:
        attributes.append(overlap := cu.CUlaunchAttribute())
        overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
    configuration = cu.CUlaunchConfig()
    configuration.gridDimX = launch.groups * spec.cluster_size
    configuration.blockDimX = spec.group_size // spec.cluster_size
    configuration.gridDimY = configuration.gridDimZ = configuration.blockDimY = configuration.blockDimZ = 1
    configuration.attrs, configuration.numAttrs = attributes, len(attributes)
    return configuration


class CudaExecutable:
    def __init__(self, context: Context, plan: Plan) -> None:
        self._context, self._context_address, self._plan = context, int(context.handle), plan
        self._idle_frames = [_Frame(context, plan)]

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        streams = [info.kind.current_stream(array) for info, array in zip(infos, arrays, strict=True)]
        own_stream = next(filter(None, streams), lambda: DEFAULT_STREAM)
        foreign = [place for place, array in enumerate(arrays) if isinstance(array, CudaArray)]
        submit = self._submit_with_scratch if self._plan.scratch_bytes else self._submit

        def launch_plainly(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> None:
            submit(own_stream(), addresses, scalars)

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
            chosen = own_stream() if stream is None else stream
            for place in foreign:
                arrays[place].make_ready_on(chosen)
            with current(self._context.handle):
                if is_capturing(chosen):  # nothing runs yet, and the graph's owner keeps the arrays
                    submit(chosen, addresses, scalars)
                    return None
                started = Event(chosen, timed=True) if timed else None
                submit(chosen, addresses, scalars)
                finished = Event(chosen, timed=timed)
            # A framework reuses a dropped array's memory as soon as its own stream allows, and this is another.
            _in_flight.hold(finished, arrays)
            if started is None:
                return None
            finished.wait()
            return float(checked(cu.cuEventElapsedTime(started.handle, finished.handle)))

        return launch_plainly if stream is None and not foreign and not timed else launch

    def _submit(self, stream: int, addresses: Sequence[int], scalars: Sequence[float]) -> None:
        if int(_current_context()[1] or 0) != self._context_address:
            with current(self._context.handle):
                return self._submit(stream, addresses, scalars)
        try:
            frame = self._idle_frames.pop()
        except IndexError:  # other threads hold them all
            frame = _Frame(self._context, self._plan)
        frame.pack(frame.values, 0, *addresses, *scalars)
        for configuration, function in frame.kernels:
            if stream != frame.stream:
                configuration.hStream = stream
            answer = _launch_kernel(configuration, function, frame.pointers, 0)
            if answer[0] is not SUCCESS:
                checked(answer)
        frame.stream = stream
        self._idle_frames.append(frame)
        return None

    def _submit_with_scratch(self, stream: int, addresses: Sequence[int], scalars: Sequence[float]) -> None:
        with current(self._context.handle):
            scratch = self._context.allocate_on(stream, self._plan.scratch_bytes)
            try:
                self._submit(stream, addresses, (*scalars, scratch))
            finally:
                checked(cu.cuMemFreeAsync(scratch, stream))
