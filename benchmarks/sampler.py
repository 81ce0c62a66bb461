"""Time `sample` beside the two usual ways in torch. On CUDA every contender runs in a graph.

With top-k, the peer calls `topk` and applies top-p to the survivors. Without, it sorts the row. It draws by dividing by
exponential noise, which is quicker than `multinomial`. Every token that is drawn must be one that the filters allow.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

import primlet as pl
from primlet.bench.report import machine_of

_STEPS = 8
"""In one timed batch. Each has its own logits."""


class Case(NamedTuple):
    rows: int
    vocabulary: int
    top_k: int | None
    top_p: float
    spread: float = 3.0
    """The logits' standard deviation. At 1 the rows are flat, and at 8 a few tokens have nearly all the mass."""

    def __str__(self) -> str:
        top_k = f"top-k {self.top_k}, " if self.top_k else ""
        return f"{self.rows}x{self.vocabulary}, spread {self.spread:g}, {top_k}top-p {self.top_p}"


def cases(suite: str, is_cpu: bool) -> list[Case]:
    if suite == "main":
        return [Case(rows, 151936, k, 0.9) for k in (50, None) for rows in ((1, 8, 32) if is_cpu else (1, 32, 256))]
    return [
        *(Case(8, vocabulary, k, 0.95) for vocabulary in (32000, 50257, 262144) for k in (40, None)),
        *(Case(8, 128256, k, 0.9) for k in (1, 1000, 20000)),
        *(Case(8, 128256, k, 0.9, spread) for spread in (1.0, 8.0) for k in (64, None)),
        Case(8, 128256, None, 0.1, 1.0),
    ]


def in_torch(case: Case, logits: torch.Tensor) -> torch.Tensor:
    values, tokens = logits.topk(case.top_k) if case.top_k else logits.sort(descending=True)
    shares = values.softmax(-1, dtype=torch.float32)
    shares = shares.masked_fill(shares.cumsum(-1) - shares >= case.top_p, 0.0)
    return tokens.gather(-1, shares.div_(torch.empty_like(shares).exponential_()).argmax(-1, keepdim=True))[:, 0]


def check(name: str, case: Case, logits: torch.Tensor, tokens: torch.Tensor) -> None:
    exact = logits.double()
    drawn = exact.gather(-1, tokens[:, None])
    floor = exact.topk(case.top_k).values[:, -1:] if case.top_k else -torch.inf
    shares = exact.masked_fill(exact < floor, -torch.inf).softmax(-1)
    if not ((drawn >= floor).all() and ((shares * (exact > drawn)).sum(-1) < case.top_p + 1e-4).all()):
        raise SystemExit(f"{name} drew a token that the filters forbid, in {case}")


def stopwatch(batch: Callable[[], object], device: torch.device) -> Callable[[], float]:
    """Returns what runs the batch once more, and gives its seconds."""
    if device.type == "cuda":
        graph, (started, finished) = torch.cuda.CUDAGraph(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.graph(graph):
            batch()

        def replay() -> float:
            torch.cuda._sleep(1_000_000)  # while the host queues the graph
            started.record()
            graph.replay()
            finished.record()
            finished.synchronize()
            return started.elapsed_time(finished) / 1e3

        return replay

    def run() -> float:
        start = time.perf_counter()
        batch()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    return run


def measure(case: Case, device: torch.device, rounds: int) -> list[float]:
    """The median seconds of a step, for primlet and for the peer."""
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    logits = (case.spread * torch.randn(_STEPS, case.rows, case.vocabulary, device=device)).to(dtype).unbind()
    offset = torch.zeros(1, dtype=torch.int64, device=device)

    def ours() -> list[torch.Tensor]:
        offset.add_(1)
        options = {"offset": offset, "top_k": case.top_k, "top_p": case.top_p}
        return [pl.sample(each, seed=step, **options) for step, each in enumerate(logits)]

    contenders = {"primlet": ours, "torch": lambda: [in_torch(case, each) for each in logits]}
    for name, batch in contenders.items():
        for each, tokens in zip(logits, batch()):
            check(name, case, each, tokens)
    watches = [stopwatch(batch, device) for batch in contenders.values()]
    turns = [[watch() for watch in watches] for _ in range(rounds)]
    return [statistics.median(seconds) / _STEPS for seconds in zip(*turns)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampler", description=__doc__)
    parser.add_argument("suite", nargs="?", default="main", choices=["main", "others"])
    parser.add_argument("--device", default="cpu", type=torch.device, help="cpu (in f32), or cuda or xpu (in bf16)")
    parser.add_argument("--rounds", type=int, default=9, help="how many turns each contender takes")
    arguments = parser.parse_args()
    print(machine_of(pl.explain(pl.sample, torch.zeros(1, device=arguments.device), seed=0).engine))
    ratios = []
    for case in cases(arguments.suite, arguments.device.type == "cpu"):
        ours, peer = measure(case, arguments.device, arguments.rounds)
        ratios.append(peer / ours)
        print(f"{case!s:48} {1e6 * ours:9.1f} us   torch {1e6 * peer:9.1f} us {ratios[-1]:6.1f}x", flush=True)
    print(f"median {statistics.median(ratios):.1f}x, worst {min(ratios):.1f}x")


if __name__ == "__main__":
    main()
