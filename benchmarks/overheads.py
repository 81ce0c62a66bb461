"""What a repeated call costs the host."""

from __future__ import annotations

import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import primlet as pl
from benchmarks import start_up
from primlet.engines.engine import sycl_queue

ROUNDS, CALLS = 100, 50


def host_microseconds(calls: dict[str, Callable[[], Any]], wait: Callable[[], Any]) -> dict[str, float]:
    """The median time to return, over short runs of calls that take turns. Waiting for the device is left out."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            started = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append((time.perf_counter() - started) / CALLS)
            wait()
    return {name: 1e6 * statistics.median(seconds) for name, seconds in samples.items()}


def sycl(engine: pl.Engine) -> dict[str, float]:
    """Beside dpctl submitting the same kernel with ready-made arguments."""
    queue = sycl_queue(engine)
    calls: dict[str, Callable[[], Any]] = {}
    for library, make in sycl_array_makers(engine, (1, 64)).items():
        x, y = make(), make()
        primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
        calls[f"primitive, {library}"] = functools.partial(primitive, x, y)
        calls[f"pl.softmax, {library}"] = functools.partial(pl.softmax, x)
    return host_microseconds({"dpctl submit": _bare_submission(queue)} | calls, queue.wait)


def _bare_submission(queue: Any) -> Callable[[], Any]:
    """What primlet hands to dpctl for a softmax of one row, as heard by a queue that takes notes."""
    import dpctl

    class Listener(dpctl.SyclQueue):  # type: ignore[misc]
        def submit_async(self, *arguments: Any, **options: Any) -> Any:
            heard.append(arguments[:4])  # all but the events that it waits for
            return super().submit_async(*arguments, **options)

    heard: list[tuple[Any, ...]] = []
    engine = pl.Engine(queue)
    make = sycl_array_makers(engine, (1, 64))["Memory"]
    pl.softmax(make(), out=make(), stream=Listener(queue.sycl_context, queue.sycl_device))
    engine.wait()
    (submission,) = heard
    return functools.partial(queue.submit_async, *submission)


def sycl_array_makers(engine: pl.Engine, shape: tuple[int, ...]) -> dict[str, Callable[[], Any]]:
    """Ones in f32, by the kind of array."""

    def memory() -> pl.Memory:
        ones = pl.Memory(pl.MemoryDesc(shape, "f32"), engine)
        ones.copy_from(np.ones(shape, np.float32))
        return ones

    if not importlib.util.find_spec("dpnp"):
        return {"Memory": memory}
    import dpnp

    return {"Memory": memory, "dpnp": lambda: dpnp.ones(shape, dtype="f4", sycl_queue=sycl_queue(engine))}


def cuda(engine: pl.Engine) -> dict[str, float]:
    import torch

    x, y = (torch.randn(1, 1000, device=engine.name) for _ in range(2))
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
    calls = {
        "torch.softmax": lambda: torch.softmax(x, -1),
        "primitive": lambda: primitive(x, y),
        "pl.softmax": lambda: pl.softmax(x),
    }
    return host_microseconds(calls, engine.wait)


def cpu(engine: pl.Engine) -> dict[str, float]:
    """On one row of 1000, beside torch. Then what a fresh process pays once."""
    import torch

    calls: dict[str, Callable[[], Any]] = {}
    for library, x in ("torch", torch.randn(1, 1000)), ("NumPy", torch.randn(1, 1000).numpy()):
        y = pl.softmax(x)
        primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
        calls[f"primitive, {library}"] = functools.partial(primitive, x, y)
        calls[f"pl.softmax, {library}"] = functools.partial(pl.softmax, x)
    calls["torch.softmax"] = functools.partial(torch.softmax, torch.randn(1, 1000), -1)
    return host_microseconds(calls, engine.wait) | start_up.microseconds()


BY_ENGINE: dict[str, Callable[[pl.Engine], dict[str, float]]] = {"cpu": cpu, "sycl": sycl, "cuda": cuda}
