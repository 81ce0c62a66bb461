"""Contenders for a CPU, on the `cpu` or `sycl` engine, timed by the host's clock until the work is done."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark
from primlet.bench.host_arrays import aligned, as_tensors, new_output, random_inputs
from primlet.bench.peers import onednn
from primlet.bench.timing import COPY, OURS, Timing, check, medians_of_turns
from primlet.engines.engine import sycl_queue
from primlet.engines.memory import host_values

BATCH_SECONDS = 0.02
SPIN_SECONDS = 0.03
"""OpenMP's and TBB's idle threads spin for a while, and would take cores from the next contender."""


class HostContender(NamedTuple):
    run: Callable[[], Any]
    """Starts the work."""
    result: Callable[[], Any] | None = None
    """The output of the last run, in NumPy."""
    wait: Callable[[], Any] = lambda: None


class Peer(NamedTuple):
    module: str | None
    prepare: Callable[[Benchmark, pl.Engine, list[Any]], HostContender]
    """Raises NotImplementedError if the peer cannot solve the case."""
    engines: tuple[str, ...] = ("cpu", "sycl")
    """Those that it is timed beside."""


def measure(case: Benchmark, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    """`pace` shortens each turn, and the pause before it, by that factor. The peers `without` stay out."""
    inputs = random_inputs(case)
    ours, impl_name = _ours(case, engine, inputs)
    contenders = {OURS: ours, COPY: _copy(engine, inputs[0])}
    for name, (module, prepare, engines) in PEERS.items():
        is_wanted = name not in without and engine.device.engine in engines
        if is_wanted and (module is None or importlib.util.find_spec(module)):
            with contextlib.suppress(NotImplementedError):
                contenders[name] = prepare(case, engine, inputs)
    for name, contender in contenders.items():
        contender.run()
        contender.wait()
        if contender.result:
            check(case, name, [case.sample(each) for each in inputs], case.sample(contender.result()))
    return Timing(case, impl_name, interleaved(contenders, rounds, pace))


def interleaved(contenders: dict[str, HostContender], rounds: int, pace: float) -> dict[str, float]:
    """Each one's seconds a call."""

    def batch(contender: HostContender, calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            contender.run()
        contender.wait()
        return (time.perf_counter() - started) / calls

    first = {name: batch(each, 1) for name, each in contenders.items()}
    calls = {name: max(1, int(BATCH_SECONDS / pace / seconds)) for name, seconds in first.items()}
    # A peer that is slow and far behind is timed only once, or it would take most of the run.
    racing = [name for name, seconds in first.items() if seconds <= max(BATCH_SECONDS, 10 * first[OURS])]

    def turn(name: str) -> float:
        time.sleep(SPIN_SECONDS / pace * (os.getenv("OMP_NUM_THREADS") != "1"))
        if calls[name] > 1:  # a short call would show the cost of waking its threads and refilling the caches
            batch(contenders[name], 1)
        return batch(contenders[name], calls[name])

    return first | medians_of_turns(racing, turn, rounds)


def _on_engine(engine: pl.Engine, array: Any) -> Any:
    if engine.name == "cpu":
        return array
    memory = pl.Memory(pl.MemoryDesc.of(array), engine)
    memory.copy_from(array)
    return memory


def _ours(case: Benchmark, engine: pl.Engine, inputs: list[Any]) -> tuple[HostContender, str]:
    *operands, output = (_on_engine(engine, array) for array in (*inputs, new_output(case)))
    call, impl_name = case.ours(engine, [*operands, output])

    def result() -> Any:
        returned = call(*operands, output)
        return host_values(output if returned is None else returned)

    return HostContender(lambda: call(*operands, output), result, engine.wait), impl_name


def _copy(engine: pl.Engine, array: Any) -> HostContender:
    if engine.name == "cpu":
        target = aligned(array)
        if pl.get_num_threads() == 1:
            return HostContender(lambda: np.copyto(target, array))
        if not importlib.util.find_spec("torch"):
            return _threaded_copy(target, array, pl.get_num_threads())
        import torch  # whose copy uses all threads

        source, destination = (torch.from_numpy(each.view(np.uint8)) for each in (array, target))
        return HostContender(lambda: destination.copy_(source))
    import dpctl.memory

    queue = sycl_queue(engine)
    source, target = (dpctl.memory.MemoryUSMDevice(array.nbytes, queue=queue) for _ in range(2))
    source.copy_from_host(array.reshape(-1).view(np.uint8))
    copies: list[Any] = []  # the queue is out of order, so each copy waits for the one before

    def copy() -> None:
        copies[:] = [queue.memcpy_async(target, source, array.nbytes, copies)]

    return HostContender(copy, wait=queue.wait)


def _threaded_copy(target: Any, source: Any, threads: int) -> HostContender:
    """One thread cannot use all of the memory's bandwidth, so its copy would flatter us. NumPy releases the GIL."""
    pool = ThreadPoolExecutor(threads)  # its threads end when it is collected
    targets, sources = (np.array_split(each.reshape(-1).view(np.uint8), threads) for each in (target, source))
    return HostContender(lambda: list(pool.map(np.copyto, targets, sources)))


def _onednn(case: Benchmark, engine: pl.Engine, inputs: list[Any]) -> HostContender:
    if not onednn.LIBRARY.exists():
        raise NotImplementedError
    output = new_output(case)
    return HostContender(case.in_onednn(*inputs, output), lambda: output)


def _torch(case: Benchmark, engine: pl.Engine, inputs: list[Any], *, compiled: bool = False) -> HostContender:
    if compiled and not case.compiles_for_host:
        raise NotImplementedError
    call = case.in_compiled_torch() if compiled else case.in_torch()
    tensors = as_tensors(case, [*inputs, new_output(case)])
    return HostContender(lambda: call(*tensors), lambda: call(*tensors).float().numpy())


def _onnxruntime(case: Benchmark, engine: pl.Engine, inputs: list[Any]) -> HostContender:
    output = new_output(case)
    return HostContender(case.in_onnxruntime(*inputs, output), lambda: output)


def _scipy(case: Benchmark, engine: pl.Engine, inputs: list[Any]) -> HostContender:
    expression = case.in_scipy()
    return HostContender(lambda: expression(*inputs), lambda: expression(*inputs))


def _dpnp(case: Benchmark, engine: pl.Engine, inputs: list[Any]) -> HostContender:
    import dpnp

    expression, queue = case.in_dpnp(), sycl_queue(engine)
    arrays = [dpnp.asarray(array, sycl_queue=queue) for array in inputs]
    return HostContender(lambda: expression(*arrays), lambda: expression(*arrays).asnumpy(), queue.wait)


PEERS = {
    "torch": Peer("torch", _torch),  # first, so that oneDNN shares its OpenMP runtime
    "torch.compile": Peer("torch", functools.partial(_torch, compiled=True)),
    "oneDNN": Peer(None, _onednn),
    "onnxruntime": Peer("onnxruntime", _onnxruntime, ("cpu",)),
    "SciPy": Peer("scipy", _scipy, ("cpu",)),
    "dpnp": Peer("dpnp", _dpnp, ("sycl",)),
}
