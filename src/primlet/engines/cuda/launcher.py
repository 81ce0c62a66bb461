"""Queuing a plan's kernels on a stream. Nothing here waits for the device unless a call is timed."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from cuda.bindings import driver as cu

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.once import cached_property
from primlet.core.plan import SCRATCH, Launch, Plan
from primlet.engines import _launcher
from primlet.engines.cuda.arrays import CudaArray
from primlet.engines.cuda.context import Context
from primlet.engines.cuda.devices import OVERLAPS_LAUNCHES_FROM
from primlet.engines.cuda.driver import Event, entry_point, failure, is_capturing, is_green
from primlet.engines.cuda.streams import current_streams, joined
from primlet.engines.in_flight import InFlight
from primlet.engines.memory import Memory
from primlet.engines.runtime import Launcher, StreamLauncher

_SLOT_BYTES = 8
_ENTRY_POINTS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuLaunchKernelEx")
_NO_ROOM = int(cu.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE)
_in_flight = InFlight(Event.is_done)


class CudaJob(NamedTuple):
    """Kernels that share their parameters, as native/cuda_job.c reads them. Threads may share it."""

    given_types: bytes
    given_places: bytes
    """For each argument that comes with a call, a uint16 that says which slot it goes into."""
    slots: bytes
    schedule: bytes
    """The `_ENTRY_POINTS`, the context, the number of launches, and each one's CUlaunchConfig and CUfunction."""
    has_green_context_current: Callable[[], bool]
    configurations: object
    """They stay alive with it."""

    def __call__(self, stream: int, addresses: Sequence[int], scalars: Sequence[float]) -> None:
        if status := _launcher.run_job(self, stream, addresses, scalars):
            raise failure(cu.CUresult(status))


def _job(context: Context, plan: Plan) -> CudaJob:
    """The plan in the driver's form. C submits it, since Python's way there would take longer than torch's launch."""
    types = {name: np.dtype(dtype.numpy if dtype else np.uint64) for name, dtype in plan.launches[0].kernel.parameters}
    given = [*plan.operands, *plan.scalars, *([SCRATCH] if plan.scratch_bytes else [])]
    with np.errstate(over="ignore"):  # a constant beyond f32's range is infinite
        values = [dtype.type(0 if name in given else plan.arguments[name]) for name, dtype in types.items()]
    configurations = [_configuration(context, each) for each in plan.launches]
    functions = [context.load_kernel(each.kernel) for each in plan.launches]
    launches = [word for each, function in zip(configurations, functions) for word in (each.getPtr(), int(function))]
    schedule = [*map(entry_point, _ENTRY_POINTS), int(context.handle), len(functions), *launches]
    return CudaJob(
        "".join(types[name].char for name in given).encode(),
        np.array([list(types).index(name) for name in given], np.uint16).tobytes(),
        b"".join(value.tobytes().ljust(_SLOT_BYTES, b"\0") for value in values),
        struct.pack(f"{len(schedule)}P", *schedule),
        context.has_green_context_current,
        configurations,
    )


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


def _is_foreign(array: Any, info: ArrayInfo) -> bool:
    """Whether its memory is written and freed on a stream that no framework tells us of."""
    return isinstance(info.kind.allocation(array), CudaArray) and not (isinstance(array, Memory) and array._is_own)


class CudaExecutable:
    def __init__(self, context: Context, plan: Plan) -> None:
        self._context, self._plan, self._job = context, plan, _job(context, plan)
        submit: Any = self._submit_with_scratch if plan.scratch_bytes else self._job
        self._submit = self._submit_in_clusters if plan.without_clusters else submit

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        own_stream, *other_streams = current_streams(arrays, infos) if stream is None else [lambda: stream]
        foreign = [place for place, array in enumerate(arrays) if _is_foreign(array, infos[place])]
        submit = self._submit

        def launch_if_streams_agree(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> None:
            chosen = own_stream()
            if any(other() != chosen for other in other_streams):
                launch(arrays, addresses, scalars)
            else:
                submit(chosen, addresses, scalars)

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
            with self._context.entered(), joined([own_stream(), *(each() for each in other_streams)]) as chosen:
                if is_capturing(chosen):  # nothing runs yet, and the graph's owner keeps the arrays
                    submit(chosen, addresses, scalars)
                    return None
                for place in foreign:
                    infos[place].kind.allocation(arrays[place]).make_ready_on(chosen)
                started = Event(chosen, timed=True) if timed else None
                submit(chosen, addresses, scalars)
                finished = Event(chosen, timed=timed)
            # A framework reuses a dropped array's memory as soon as its own stream allows, and this is another.
            _in_flight.hold(finished, arrays)
            return None if started is None else finished.milliseconds_since(started)

        if stream is not None or foreign or timed:
            return launch
        return launch_if_streams_agree if other_streams else cast("Launcher", StreamLauncher(own_stream, submit))

    def _submit_in_clusters(self, stream: int, addresses: Sequence[int], scalars: Sequence[float]) -> None:
        """Part of a GPU may lack the room. The launch then says so, unless it is captured: that fails only later."""
        cannot_tell = is_green(stream) and is_capturing(stream)
        status = _NO_ROOM if cannot_tell else _launcher.run_job(self._job, stream, addresses, scalars)
        if status == _NO_ROOM:
            self._without_clusters._submit(stream, addresses, scalars)
        elif status:
            raise failure(cu.CUresult(status))

    def _submit_with_scratch(self, stream: int, addresses: Sequence[int], scalars: Sequence[float]) -> None:
        with self._context.entered():
            scratch = self._context.allocate_on(stream, self._plan.scratch_bytes)
            try:
                self._job(stream, addresses, (*scalars, scratch))
            finally:
                self._context.free_on(stream, scratch)

    @cached_property
    def _without_clusters(self) -> CudaExecutable:
        assert self._plan.without_clusters is not None
        return CudaExecutable(self._context, self._plan.without_clusters)
