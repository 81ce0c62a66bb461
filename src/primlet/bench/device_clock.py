"""Contenders for the `cuda` engine, timed by events on the device, with the host's time left out."""

from __future__ import annotations

import contextlib
import itertools
import random
import statistics
from collections.abc import Callable, Collection
from typing import Any

import primlet as pl
from primlet.bench.case import Case
from primlet.bench.workload import COPY, OURS, Timing, check

ROTATION_BYTES, MOST_SETS = 512 << 20, 64
"""Calls take turns over sets of tensors, ten times an H100's L2 cache in all unless the tensors are small."""
BATCH_SECONDS, MOST_CALLS = 0.002, 32
HEAD_START_CYCLES_PER_CALL = 200_000
"""The device sleeps while the host queues a batch."""


def measure(case: Case, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    import torch

    torch.cuda.set_device(engine.name)
    sets = tensor_sets(case)
    ours, impl_name = case.ours(engine, sets[0])
    copies = itertools.cycle([torch.empty_like(each[0]) for each in sets])
    contenders: dict[str, Callable[..., Any]] = {OURS: ours, COPY: lambda first, *others: next(copies).copy_(first)}
    for name, prepare in {
        "torch": case.in_torch,
        "torch.compile": case.in_compiled_torch,
        "cuDNN": case.in_cudnn,
    }.items():
        if name not in without:
            with contextlib.suppress(NotImplementedError):
                run = prepare()
                run(*sets[0])  # cuDNN declines only now
                contenders[name] = run
    for name in contenders.keys() - {COPY}:
        check_result(case, name, contenders[name], sets[0])
    return Timing(case, impl_name, interleaved(contenders, sets, rounds, pace))


def tensor_sets(case: Case) -> list[list[Any]]:
    """Each is the inputs and then an output."""
    import torch

    def new_set() -> list[Any]:
        drawn, output = case.random_inputs(torch, lambda shape: torch.randn(shape, device="cuda")), case.tensors[-1]
        order = output.order or tuple(range(len(output.shape)))
        inputs = [array.to(each.torch_type) for array, each in zip(drawn, case.tensors)]
        return [*inputs, torch.empty_permuted(output.shape, order, dtype=output.torch_type, device="cuda")]

    return [new_set() for _ in range(min(MOST_SETS, max(2, -(-ROTATION_BYTES // case.bytes_moved))))]


def check_result(case: Case, name: str, run: Callable[..., Any], tensors: list[Any]) -> None:
    tensors[-1].untyped_storage().fill_(0xFF)  # NaN in every float type
    result = run(*tensors)
    *inputs, result = (case.sample(each.float()) for each in (*tensors[:-1], tensors[-1] if result is None else result))
    check(case, name, [each.cpu().numpy() for each in inputs], result.cpu().numpy())


def interleaved(
    contenders: dict[str, Callable[..., Any]], sets: list[list[Any]], rounds: int, pace: float
) -> dict[str, float]:
    """Each one's median seconds a call, over rounds in which all take a turn in shuffled order."""
    import torch

    turns = itertools.cycle(sets)

    def batch(run: Callable[..., Any], calls: int) -> float:
        started, finished = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        torch.cuda._sleep(HEAD_START_CYCLES_PER_CALL * calls)  # type: ignore[no-untyped-call]
        started.record()
        for _ in range(calls):
            run(*next(turns))
        finished.record()
        finished.synchronize()
        return float(started.elapsed_time(finished)) / 1e3 / calls

    calls = {name: min(MOST_CALLS, 2 + int(BATCH_SECONDS / pace / batch(run, 2))) for name, run in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in random.Random(round_number).sample(list(contenders), len(contenders)):
            samples[name].append(batch(contenders[name], calls[name]))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
