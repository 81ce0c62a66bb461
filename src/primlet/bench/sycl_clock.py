"""Contenders for a SYCL device, timed by its profiling events, with the host's time left out."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Collection, Iterator
from typing import Any

import primlet as pl
from primlet.bench import device_clock, host_arrays, sycl_stopwatch
from primlet.bench.benchmark import Benchmark
from primlet.bench.device_clock import POISON, DeviceContender, Rotation, TorchRotation
from primlet.bench.host_memory import require_host_memory
from primlet.bench.sycl_stopwatch import SyclStopwatch
from primlet.bench.timing import COPY, OURS, Timing
from primlet.core.arrays.xpu import SYCL_RUNTIME_YEAR
from primlet.engines.engine import sycl_queue
from primlet.engines.memory import host_values

CACHES_IN_ROTATION = 10
LEAST_ROTATION_BYTES = 1 << 30
"""Five times the 204 MB of a Max 1550's tile, in case a driver understates its cache."""
_USABLE_SHARE = 0.8
"""Of the device's memory. The driver and a desktop need the rest."""
_TEMPORARIES = {"torch": 4, "dpnp": 6}
"""How many tensors' worth each may allocate as it runs. dpnp keeps those of every call that is still queued."""
_HOST_BYTES_PER_ELEMENT = 24
"""For drawing the inputs in f32, and for reading a result back."""


def measure(case: Benchmark, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    queue, inputs = _queue(engine, "in_order"), host_arrays.random_inputs(case)
    operands, samples = [*inputs, host_arrays.new_output(case)], [case.sample(each) for each in inputs]
    ballast = _block(queue, sycl_stopwatch.BALLAST_BYTES), _block(queue, sycl_stopwatch.BALLAST_BYTES)
    stopwatch, blocks = SyclStopwatch(queue, *ballast), _block_sets(case, queue, inputs)

    on_queue, descs = pl.Engine(queue), [pl.MemoryDesc.of(each) for each in operands]
    sets = [[pl.Memory(desc, on_queue, buffer=block) for desc, block in zip(descs, each)] for each in blocks]
    ours, impl_name = case.ours(on_queue, sets[0])

    def copy(source: Any, *others: Any) -> None:
        queue.memcpy_async(others[-1], source, source.nbytes)

    contenders = {
        OURS: DeviceContender(ours, _UsmRotation(sets, stopwatch, blocks[0][-1])),
        COPY: DeviceContender(copy, _UsmRotation(blocks, stopwatch, blocks[0][-1])),
    }
    with contextlib.ExitStack() as stack:
        stack.callback(queue.wait)  # a copy does not keep its blocks alive
        device_clock.check_results(case, contenders, samples)
        peers = stack.enter_context(_torch(case, engine, operands, stopwatch, without))
        if _has_dpnp(without):
            peers |= _dpnp(case, inputs, blocks, SyclStopwatch(_queue(engine), *ballast))
            stack.callback(_queue(engine).wait)
        device_clock.check_results(case, peers, samples)
        return Timing(case, impl_name, device_clock.interleaved(contenders | peers, rounds, pace))


def set_count(case: Benchmark, device: Any) -> int:
    """A device with little memory has a small cache too, so there the floor gives way."""
    floor = min(LEAST_ROTATION_BYTES, device.global_mem_size // 8)
    return device_clock.set_count(case, max(floor, CACHES_IN_ROTATION * device.global_mem_cache_size))


def require_room(case: Benchmark, engine: pl.Engine, without: Collection[str]) -> None:
    """An integrated GPU's memory is the host's, and dpctl does not tell which GPUs are, so both must hold it all."""
    device, sizes = _queue(engine).sycl_device, _block_sizes(case)
    rotation = set_count(case, device) * sum(sizes)
    total = rotation + 2 * sycl_stopwatch.BALLAST_BYTES
    if _torch_stream(engine, without) is not None:
        total += rotation + _TEMPORARIES["torch"] * max(sizes)
    if _has_dpnp(without):
        total += _TEMPORARIES["dpnp"] * max(sizes)
    for what, needed, room in (
        ("in one allocation", max(sizes), device.max_mem_alloc_size),
        ("in all", total, _USABLE_SHARE * device.global_mem_size),
    ):
        if needed > room:
            raise pl.EngineError(
                f"it needs {needed / 2**30:,.2f} GiB {what}, and {device.name} allows {room / 2**30:,.2f} GiB"
            )
    require_host_memory(total + _HOST_BYTES_PER_ELEMENT * case.tensors[0].element_count)


@functools.cache
def _queue(engine: pl.Engine, *properties: str) -> Any:
    """On the engine's device. It lives as long as the process, since torch holds a bare pointer to it."""
    import dpctl

    place = sycl_queue(engine)
    return dpctl.SyclQueue(place.sycl_context, place.sycl_device, property=("enable_profiling", *properties))


def _block(queue: Any, byte_count: int) -> Any:
    import dpctl.memory

    try:
        block = dpctl.memory.MemoryUSMDevice(byte_count, queue=queue, alignment=64)
    except dpctl.memory.USMAllocationError:
        name = queue.sycl_device.name
        raise pl.EngineError(f"{name} could not allocate {byte_count} bytes. Is something else using it?") from None
    block.memset(POISON)  # so that no timed call is the first to touch its pages
    return block


def _block_sizes(case: Benchmark) -> list[int]:
    """The output's block also receives the copy of the first input."""
    *inputs, output = (each.size for each in case.tensors)
    return [*inputs, max(inputs[0], output)]


def _block_sets(case: Benchmark, queue: Any, inputs: list[Any]) -> list[list[Any]]:
    """Every set has the same values."""
    sets = [[_block(queue, size) for size in _block_sizes(case)] for _ in range(set_count(case, queue.sycl_device))]
    for blocks in sets:
        for block, array in zip(blocks, inputs):
            block.copy_from_host(array.reshape(-1).view("u1"))
    return sets


class _UsmRotation(Rotation):
    def __init__(self, sets: list[list[Any]], stopwatch: SyclStopwatch, output_block: Any) -> None:
        super().__init__(sets, stopwatch)
        self._output_block = output_block

    def poison_output(self) -> None:
        self._output_block.memset(POISON)

    def sample(self, case: Benchmark, array: Any) -> Any:
        return case.sample(host_values(array))


def _torch_stream(engine: pl.Engine, without: Collection[str]) -> Any:
    """Our in-order queue as torch's stream, or None if torch is left out, is absent or lacks the device."""
    if {"torch", "torch.compile"} <= set(without) or not importlib.util.find_spec("torch"):
        return None
    try:
        import torch
    except (ImportError, OSError) as error:  # as when it was built for another SYCL runtime than dpctl has loaded
        raise pl.EngineError(f"torch is installed but does not load ({error})") from error
    if not torch.xpu.is_available():
        return None
    if not str(torch.version.xpu).startswith(SYCL_RUNTIME_YEAR):
        raise pl.EngineError(
            f"this torch was built for SYCL runtime {torch.version.xpu}, and could crash on a queue of dpctl's "
            f"{SYCL_RUNTIME_YEAR} runtime; install torch 2.13 or later for XPU"
        )
    for index in range(torch.xpu.device_count()):  # torch numbers the devices in its own way
        with contextlib.suppress(RuntimeError):  # the queue's device or context is not that of this index
            return torch.xpu.get_stream_from_external(_queue(engine, "in_order").addressof_ref(), index)
    return None


@contextlib.contextmanager
def _torch(
    case: Benchmark, engine: pl.Engine, operands: list[Any], stopwatch: SyclStopwatch, without: Collection[str]
) -> Iterator[dict[str, DeviceContender]]:
    """They have tensors of their own, and send their work to our queue for as long as this context lasts."""
    stream = _torch_stream(engine, without)
    if stream is None:
        yield {}
        return
    import torch

    with torch.xpu.device(stream.device), torch.xpu.stream(stream):
        torch.xpu.empty_cache()  # of the case before, whose blocks may have other sizes
        tensors, count = host_arrays.as_tensors(case, operands), set_count(case, stopwatch.queue.sycl_device)
        sets = [[each.to(stream.device, copy=True) for each in tensors] for _ in range(count)]
        yield device_clock.able_peers(device_clock.torch_peers(case), TorchRotation(sets, stopwatch), without)


def _has_dpnp(without: Collection[str]) -> bool:
    return "dpnp" not in without and importlib.util.find_spec("dpnp") is not None


def _dpnp(
    case: Benchmark, inputs: list[Any], blocks: list[list[Any]], stopwatch: SyclStopwatch
) -> dict[str, DeviceContender]:
    """It reads our blocks. Its queue is out of order, or the host task after each kernel would hold up the next."""
    try:
        expression = case.in_dpnp()
    except NotImplementedError:
        return {}
    import dpnp

    def view(block: Any, array: Any) -> Any:
        return dpnp.ndarray(array.shape, array.dtype, buffer=block).to_device(stopwatch.queue)

    sets = [[view(block, array) for block, array in zip(each, inputs)] for each in blocks]
    return {"dpnp": DeviceContender(expression, _UsmRotation(sets, stopwatch, blocks[0][-1]))}
