"""Timings as lines of text."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from primlet.bench.workload import COPY, OURS, Timing


def row(timing: Timing) -> str:
    bandwidths = ", ".join(f"{name} {timing.bandwidth(name):.4g}" for name in timing.seconds)
    best_peer = min((timing.seconds[name] for name in timing.peers), default=float("nan"))
    return (
        f"{timing.case!s:46} {timing.impl_name:12} {1e6 * timing.seconds[OURS]:9.1f} us"
        f" {timing.bandwidth(OURS) / timing.bandwidth(COPY):5.0%} of copy"
        f" {best_peer / timing.seconds[OURS]:5.2f}x best peer   GB/s: {bandwidths}"
    )


def summary(timings: Sequence[Timing]) -> str:
    """The geometric mean, and the worst, of each peer's time over ours."""
    ratios: dict[str, list[float]] = {}
    for timing in timings:
        peers = {name: timing.seconds[name] / timing.seconds[OURS] for name in timing.peers}
        for name, ratio in (peers | {"best peer": min(peers.values())} if peers else {}).items():
            ratios.setdefault(name, []).append(ratio)
    parts = (f"{name} {statistics.geometric_mean(each):.2f} (worst {min(each):.2f})" for name, each in ratios.items())
    return f"peer's time / ours: {', '.join(parts) or 'no peer is installed'}"
