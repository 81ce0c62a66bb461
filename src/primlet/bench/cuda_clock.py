"""Contenders for the `cuda` engine, timed by events on the device, with the host's time left out."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import primlet as pl
from primlet.bench import device_clock
from primlet.bench.benchmark import Benchmark, torch_type
from primlet.bench.device_clock import DeviceContender, TorchRotation
from primlet.bench.timing import COPY, OURS, Timing

ROTATION_BYTES = 512 << 20
"""Ten times an H100's L2 cache."""
HEAD_START_CYCLES_PER_CALL = 200_000
"""The device sleeps while the host queues a batch."""


def measure(case: Benchmark, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    import torch

    torch.cuda.set_device(engine.name)
    sets = [_new_set(case) for _ in range(device_clock.set_count(case, ROTATION_BYTES))]
    rotation = TorchRotation(sets, _stopwatch)
    ours, impl_name = case.ours(engine, sets[0])
    copies = itertools.cycle([torch.empty_like(each[0]) for each in sets])
    contenders = {
        OURS: DeviceContender(ours, rotation),
        COPY: DeviceContender(lambda first, *others: next(copies).copy_(first), rotation),
        **device_clock.able_peers(device_clock.torch_peers(case) | {"cuDNN": case.in_cudnn}, rotation, without),
    }
    device_clock.check_results(case, contenders, [rotation.sample(case, each) for each in sets[0][:-1]])
    return Timing(case, impl_name, device_clock.interleaved(contenders, rounds, pace))


def _new_set(case: Benchmark) -> list[Any]:
    import torch

    drawn, output = case.random_inputs(torch, lambda shape: torch.randn(shape, device="cuda")), case.tensors[-1]
    inputs = [array.to(torch_type(each)) for array, each in zip(drawn, case.tensors)]
    return [*inputs, torch.empty_strided(output.dims, output.strides, dtype=torch_type(output), device="cuda")]


def _stopwatch(call: Callable[[], Any], count: int) -> float:
    import torch

    started, finished = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    torch.cuda._sleep(HEAD_START_CYCLES_PER_CALL * count)  # type: ignore[no-untyped-call]
    started.record()
    for _ in range(count):
        call()
    finished.record()
    finished.synchronize()
    return float(started.elapsed_time(finished)) / 1e3
