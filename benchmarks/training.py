"""The time and the peak memory of a whole step in torch, which is too long for the kernels' clocks."""

import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from primlet.bench.timing import medians_of_turns

Step = Callable[[], Any]


def seconds_of(steps: Mapping[str, Step], device: torch.device, rounds: int) -> dict[str, float]:
    """Medians of interleaved turns. Each step must have run before, so that it has compiled its kernels."""

    def turn(name: str) -> float:
        _finish(device)
        start = time.perf_counter()
        steps[name]()
        _finish(device)
        return time.perf_counter() - start

    return medians_of_turns(steps, turn, rounds)


def _finish(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def peak_bytes(step: Step, device: torch.device) -> int:
    """The most that torch's allocator held during the step, beyond what it held before."""
    if device.type == "cpu":
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            step()
        events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    module = torch.get_device_module(device)
    module.reset_peak_memory_stats(device)
    before = module.memory_allocated(device)
    step()
    return int(module.max_memory_allocated(device) - before)


def relative_difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours.float() - theirs.float()).norm() / theirs.float().norm())
