"""A comparison over row lengths, with what it was measured on, and its forms as a table and in JSON."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import primlet as pl
from primlet.bench.host_clock import PEERS
from primlet.bench.peers import cudnn, onednn
from primlet.bench.softmax import Softmax
from primlet.bench.timing import COPY, OURS, Timing

DTYPES = ("f32", "bf16", "f16")
_FORMAT = "primlet bench 1"


@dataclass(frozen=True)
class Report:
    """Timings of one type and direction, by rising row length."""

    machine: str
    versions: dict[str, str]
    direction: str
    dtype: str
    timings: Sequence[Timing]

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys([OURS, COPY, *(name for timing in self.timings for name in timing.peers)]))

    @property
    def title(self) -> str:
        return f"Softmax {self.direction}, {self.dtype}, {self.timings[0].case.tensors[0].size / 2**20:.3g} MiB"

    @property
    def credits(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    @property
    def copy_spread(self) -> float:
        """Its highest bandwidth over its lowest. It does the same work at every length, so this shows the noise."""
        bandwidths = [timing.bandwidth(COPY) for timing in self.timings]
        return max(bandwidths) / min(bandwidths)

    def to_json(self) -> str:
        points = [
            {
                "rows": timing.case.tensors[0].dims[0],
                "row_length": row_length(timing),
                "implementation": timing.impl_name,
                "seconds": timing.seconds,
                "gb_per_second": {name: round(timing.bandwidth(name), 3) for name in timing.seconds},
            }
            for timing in self.timings
        ]
        setting = {"machine": self.machine, "versions": self.versions, "direction": self.direction, "dtype": self.dtype}
        return json.dumps({"format": _FORMAT, **setting, "points": points}, indent=2) + "\n"

    @classmethod
    def from_json(cls, data: bytes) -> Report:
        """Raises ValueError with the cause."""
        try:
            saved = json.loads(data)
            _choice(saved["format"], [_FORMAT])
            dtype, direction = _choice(saved["dtype"], DTYPES), _choice(saved["direction"], ["forward", "backward"])
            timings = [_timing(each, dtype, direction == "backward") for each in saved["points"]]
            versions = {_text(name): _text(version) for name, version in saved["versions"].items()}
            machine = _text(saved["machine"])
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except (TypeError, AttributeError, RecursionError):
            raise ValueError("its lists and objects are not in their places") from None
        if not timings:
            raise ValueError("it has no points")
        return cls(machine, versions, direction, dtype, sorted(timings, key=row_length))


def row_length(timing: Timing) -> int:
    return timing.case.tensors[0].dims[-1]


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


def machine_of(engine: pl.Engine) -> str:
    details = {"cpu": f", threads: {pl.get_num_threads()}", "sycl": f", compiler: {engine.device.compiler}"}
    return f"{engine.name} on {engine.device.name}{details.get(engine.device.engine, '')}"


def versions_of(timings: Sequence[Timing]) -> dict[str, str]:
    return {OURS: metadata.version("primlet")} | {name: _version(name) for timing in timings for name in timing.peers}


def _version(peer: str) -> str:
    if library := {"oneDNN": onednn, "cuDNN": cudnn}.get(peer):
        return str(library.version())
    return str(sys.modules[str(PEERS[peer].module)].__version__)


def _timing(point: Any, dtype: str, backward: bool) -> Timing:
    shape = tuple(int(_within(point[name], 1, 1 << 48)) for name in ("rows", "row_length"))
    seconds = {_text(name): _within(point["seconds"][name], 1e-12, 1e6) for name in (OURS, COPY, *point["seconds"])}
    return Timing(Softmax(shape, dtype=dtype, backward=backward), _text(point["implementation"]), seconds)


def _choice(value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"{value!r:.40} is not {' or '.join(map(repr, choices))}")
    return str(value)


def _text(value: Any) -> str:
    if not (isinstance(value, str) and value.isprintable()):
        raise ValueError(f"{value!r:.40} is not a line of text")
    return value


def _within(value: Any, least: float, most: float) -> float:
    if not (isinstance(value, int | float) and least <= value <= most):
        raise ValueError(f"{value!r:.40} is not a number from {least:g} to {most:g}")
    return value
