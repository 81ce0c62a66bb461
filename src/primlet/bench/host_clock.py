"""Contenders for the `cpu` and `sycl` engines, timed by the host's clock from the call until the work is done."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import random
import statistics
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.case import Case
from primlet.bench.peers import onednn
from primlet.bench.workload import COPY, OURS, Contender, Timing, check
from primlet.core.data_types import DataType
from primlet.engines.memory import host_values

BATCH_SECONDS = 0.02
SPIN_SECONDS = 0.03
"""OpenMP's and TBB's idle threads spin for a while, and would take cores from the next contender."""


def measure(case: Case, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    """`pace` shortens each turn, and the pause before it, by that factor. The peers `without` stay out."""
    generator = np.random.default_rng(0)
    drawn = case.random_inputs(np, lambda shape: generator.standard_normal(shape, np.float32))
    inputs = [_aligned(array.astype(DataType.of(each.dtype).numpy)) for array, each in zip(drawn, case.tensors)]
    ours, impl_name = _ours(case, engine, inputs)
    contenders = {OURS: ours, COPY: _copy(engine, inputs[0])}
    for name, (module, prepare) in PEERS.items():
        if name not in without and (module is None or importlib.util.find_spec(module)):
            with contextlib.suppress(NotImplementedError):
                contenders[name] = prepare(case, engine, inputs)
    for name, contender in contenders.items():
        contender.run()
        contender.wait()
        if contender.result:
            check(case, name, [case.sample(each) for each in inputs], case.sample(contender.result()))
    return Timing(case, impl_name, interleaved(contenders, rounds, pace))


def interleaved(contenders: dict[str, Contender], rounds: int, pace: float) -> dict[str, float]:
    """Each one's median seconds a call, over rounds in which all take a turn in shuffled order."""

    def batch(contender: Contender, calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            contender.run()
        contender.wait()
        return (time.perf_counter() - started) / calls

    first = {name: batch(each, 1) for name, each in contenders.items()}
    calls = {name: max(1, int(BATCH_SECONDS / pace / seconds)) for name, seconds in first.items()}
    # A peer that is slow and far behind is timed only once, or it would take most of the run.
    samples = {name: [seconds] * (seconds > max(BATCH_SECONDS, 10 * first[OURS])) for name, seconds in first.items()}
    racing, is_single_threaded = [name for name in samples if not samples[name]], os.getenv("OMP_NUM_THREADS") == "1"
    for round_number in range(rounds):
        for name in random.Random(round_number).sample(racing, len(racing)):
            time.sleep(SPIN_SECONDS / pace * (not is_single_threaded))
            if calls[name] > 1:  # a short call would show the cost of waking its threads and refilling the caches
                batch(contenders[name], 1)
            samples[name].append(batch(contenders[name], calls[name]))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _aligned(array: Any) -> Any:
    """A copy that starts on a cache line, so that no contender is favoured by where NumPy put it."""
    block = np.empty(array.nbytes + 64, np.uint8)
    copy = block[-block.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _host_output(case: Case) -> Any:
    shape, dtype, order = case.tensors[-1]
    order = order or tuple(range(len(shape)))
    return _aligned(np.zeros([shape[dim] for dim in order], DataType.of(dtype).numpy)).transpose(np.argsort(order))


def _on_engine(engine: pl.Engine, array: Any) -> Any:
    if engine.name == "cpu":
        return array
    memory = pl.Memory(pl.MemoryDesc.of(array), engine)
    memory.copy_from(array)
    return memory


def _ours(case: Case, engine: pl.Engine, inputs: list[Any]) -> tuple[Contender, str]:
    *operands, output = (_on_engine(engine, array) for array in (*inputs, _host_output(case)))
    call, impl_name = case.ours(engine, [*operands, output])

    def result() -> Any:
        returned = call(*operands, output)
        return host_values(output if returned is None else returned)

    return Contender(lambda: call(*operands, output), result, engine.wait), impl_name


def _copy(engine: pl.Engine, array: Any) -> Contender:
    if engine.name == "cpu":
        target = _aligned(array)
        if pl.get_num_threads() == 1:
            return Contender(lambda: np.copyto(target, array))
        if not importlib.util.find_spec("torch"):
            return _threaded_copy(target, array, pl.get_num_threads())
        import torch  # whose copy uses all threads

        source, destination = (torch.from_numpy(each.view(np.uint8)) for each in (array, target))
        return Contender(lambda: destination.copy_(source))
    import dpnp

    source = dpnp.asarray(array.view(np.uint8), sycl_queue=_queue(engine))
    target = dpnp.empty_like(source)
    return Contender(lambda: dpnp.copyto(target, source), wait=source.sycl_queue.wait)


def _threaded_copy(target: Any, source: Any, threads: int) -> Contender:
    """One thread cannot use all of the memory's bandwidth, so its copy would flatter us. NumPy releases the GIL."""
    pool = ThreadPoolExecutor(threads)  # its threads end when it is collected
    targets, sources = (np.array_split(each.reshape(-1).view(np.uint8), threads) for each in (target, source))
    return Contender(lambda: list(pool.map(np.copyto, targets, sources)))


def _onednn(case: Case, engine: pl.Engine, inputs: list[Any]) -> Contender:
    if engine.device.kind != "cpu" or not onednn.LIBRARY.exists():
        raise NotImplementedError
    output = _host_output(case)
    return Contender(case.in_onednn(*inputs, output), lambda: output)


def _torch(case: Case, engine: pl.Engine, inputs: list[Any], *, compiled: bool = False) -> Contender:
    import torch

    device = "cpu" if engine.device.kind == "cpu" else "xpu"
    if (device == "xpu" and not torch.xpu.is_available()) or (compiled and not case.compiles_for_host):
        raise NotImplementedError
    call = case.in_compiled_torch() if compiled else case.in_torch()
    tensors = [
        torch.from_numpy(array.view(f"u{array.itemsize}")).view(each.torch_type).to(device)
        for array, each in zip([*inputs, _host_output(case)], case.tensors)
    ]
    return Contender(
        lambda: call(*tensors), lambda: call(*tensors).float().cpu().numpy(), getattr(torch, device).synchronize
    )


def _onnxruntime(case: Case, engine: pl.Engine, inputs: list[Any]) -> Contender:
    if engine.name != "cpu":
        raise NotImplementedError
    output = _host_output(case)
    return Contender(case.in_onnxruntime(*inputs, output), lambda: output)


def _scipy(case: Case, engine: pl.Engine, inputs: list[Any]) -> Contender:
    if engine.name != "cpu":
        raise NotImplementedError
    expression = case.in_scipy()
    return Contender(lambda: expression(*inputs), lambda: expression(*inputs))


def _dpnp(case: Case, engine: pl.Engine, inputs: list[Any]) -> Contender:
    if engine.device.engine != "sycl":
        raise NotImplementedError
    import dpnp

    expression, arrays = case.in_dpnp(), [dpnp.asarray(array, sycl_queue=_queue(engine)) for array in inputs]
    return Contender(lambda: expression(*arrays), lambda: expression(*arrays).asnumpy(), arrays[0].sycl_queue.wait)


def _queue(engine: pl.Engine) -> Any:
    from primlet.engines.engine import runtime_of

    return runtime_of(engine).place


PEERS: dict[str, tuple[str | None, Callable[[Case, pl.Engine, list[Any]], Contender]]] = {
    "torch": ("torch", _torch),  # first, so that oneDNN shares its OpenMP runtime
    "torch.compile": ("torch", functools.partial(_torch, compiled=True)),
    "oneDNN": (None, _onednn),
    "onnxruntime": ("onnxruntime", _onnxruntime),
    "SciPy": ("scipy", _scipy),
    "dpnp": ("dpnp", _dpnp),
}
"""The module that each needs, and what prepares it or raises NotImplementedError."""
