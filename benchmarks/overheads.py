"""What a repeated call costs the host."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import primlet as pl
from benchmarks import start_up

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
    from unittest import mock

    import dpnp

    from primlet.engines.engine import runtime_of

    queue = runtime_of(engine).place
    x, y = (dpnp.ones((1, 64), dtype="f4", sycl_queue=queue) for _ in range(2))
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
    (kernel,) = primitive._compiled.aligned.executable._kernels
    recorder = mock.Mock()
    kernel.submit(recorder, [(array.get_array().usm_data, kernel._submissions[0][0]) for array in (x, y)], (), [])
    submission = recorder.submit_async.call_args.args
    calls = {
        "dpctl submit": lambda: queue.submit_async(*submission),
        "primitive": lambda: primitive(x, y),
        "pl.softmax": lambda: pl.softmax(x),
    }
    return host_microseconds(calls, queue.wait)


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
