"""Timings as text."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from primlet.bench.report import Report, row_length
from primlet.bench.workload import OURS, Timing


def cells(report: Report) -> list[list[str]]:
    """The headings, and then each row length's bandwidths."""
    names = report.contenders
    lines = [["row length", *names, "of copy", "vs best"]]
    for timing in report.timings:
        bandwidths = (f"{timing.bandwidth(name):.1f}" if name in timing.seconds else "-" for name in names)
        ratios = f"{timing.share_of_copy:.0%}", f"{timing.speed_up:.2f}x" if timing.peers else "-"
        lines.append([str(row_length(timing)), *bandwidths, *ratios])
    return lines


def summary(timings: Sequence[Timing]) -> str:
    """The geometric mean, and the worst, of each peer's time over ours."""
    ratios: dict[str, list[float]] = {}
    for timing in timings:
        peers = {name: timing.seconds[name] / timing.seconds[OURS] for name in timing.peers}
        for name, ratio in (peers | {"best peer": min(peers.values())} if peers else {}).items():
            ratios.setdefault(name, []).append(ratio)
    parts = (f"{name} {statistics.geometric_mean(each):.2f} (worst {min(each):.2f})" for name, each in ratios.items())
    return f"peer's time / ours: {', '.join(parts) or 'no peer is installed'}"
