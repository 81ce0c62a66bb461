"""What every clock does with its contenders: check their results, give them turns, and keep their times."""

import random
import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from primlet.bench.benchmark import Benchmark

COPY = "copy"
OURS = "primlet"


class WrongResultError(RuntimeError):
    def __init__(self, contender: str, case: Benchmark) -> None:
        super().__init__(f"{contender} is wrong for {case}")
        self.contender = contender


def check(case: Benchmark, name: str, inputs: list[Any], result: Any) -> None:
    """Compare samples with float64. This catches a wrong kernel; the tests hold ours to the strict bounds."""
    expected, magnitude, may_be_dropped = case.expected(*(np.asarray(array, np.float64) for array in inputs))
    if may_be_dropped and result.any():
        expected = np.where(result == 0, 0, expected)
    dtype = case.tensors[-1].dtype
    info = ml_dtypes.finfo(dtype.numpy) if dtype.is_float else None  # type: ignore[no-untyped-call]
    relative, absolute = (float(info.eps), float(info.smallest_subnormal)) if info else (0.0, 0.51)
    absolute = max(absolute, 2.0**-120)  # where the accuracy bound ends
    if name != OURS and case.tensors[0].dtype != "f32":
        relative, absolute = case.peer_roundings * max(relative, 2.0**-7), case.peer_roundings * absolute
    if not (abs(np.asarray(result, np.float64) - expected) <= (relative + 1e-4) * magnitude + absolute).all():
        raise WrongResultError(name, case)


def medians_of_turns(names: Collection[str], turn: Callable[[str], float], rounds: int) -> dict[str, float]:
    """Each one's median seconds, over rounds in which all take a turn in shuffled order."""
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        for name in random.Random(round_number).sample(list(names), len(names)):
            samples[name].append(turn(name))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


@dataclass(frozen=True)
class Timing:
    case: Benchmark
    impl_name: str
    seconds: dict[str, float]
    """By contender."""

    def bandwidth(self, name: str) -> float:
        """GB/s. The copy reads and writes one tensor, whatever the case moves."""
        return (2 * self.case.tensors[0].size if name == COPY else self.case.bytes_moved) / self.seconds[name] / 1e9

    @property
    def peers(self) -> list[str]:
        return [name for name in self.seconds if name not in (OURS, COPY)]

    @property
    def share_of_copy(self) -> float:
        return self.bandwidth(OURS) / self.bandwidth(COPY)

    @property
    def speed_up(self) -> float:
        """The best peer's time over ours, or NaN if there is no peer."""
        return min((self.seconds[name] for name in self.peers), default=float("nan")) / self.seconds[OURS]
