"""What the clocks on a device share: calls that rotate over sets of tensors, and the peers that torch brings."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from primlet.bench.benchmark import Benchmark, Run
from primlet.bench.timing import COPY, check, medians_of_turns

MOST_SETS = 64
BATCH_SECONDS, MOST_CALLS = 0.002, 32
POISON = 0xFF
"""A byte that makes NaN in every float type."""

Stopwatch = Callable[[Callable[[], Any], int], float]
"""Makes a call so many times, and gives the device's seconds for them all, with the host's time left out."""


class Rotation(ABC):
    """Sets of one library's arrays, each the inputs and then an output. Every call takes the next set."""

    def __init__(self, sets: list[list[Any]], stopwatch: Stopwatch) -> None:
        self.first, self.turns, self.stopwatch = sets[0], itertools.cycle(sets), stopwatch

    @abstractmethod
    def poison_output(self) -> None:
        """Of the first set, so that no contender passes the check with another's result."""

    @abstractmethod
    def sample(self, case: Benchmark, array: Any) -> Any:
        """The part that is checked, in NumPy."""


class TorchRotation(Rotation):
    def poison_output(self) -> None:
        self.first[-1].untyped_storage().fill_(POISON)

    def sample(self, case: Benchmark, array: Any) -> Any:
        return case.sample(array.float()).cpu().numpy()


class DeviceContender(NamedTuple):
    run: Run
    rotation: Rotation


def set_count(case: Benchmark, rotation_bytes: int) -> int:
    """Enough sets to hold `rotation_bytes`, unless the tensors are small."""
    return min(MOST_SETS, max(2, -(-rotation_bytes // case.bytes_moved)))


def torch_peers(case: Benchmark) -> dict[str, Callable[[], Run]]:
    return {"torch": case.in_torch, "torch.compile": case.in_compiled_torch}


def able_peers(
    peers: Mapping[str, Callable[[], Run]], rotation: Rotation, without: Collection[str]
) -> dict[str, DeviceContender]:
    """The peers that can solve the case."""
    contenders = {}
    for name, prepare in peers.items():
        if name not in without:
            with contextlib.suppress(NotImplementedError):
                run = prepare()
                run(*rotation.first)  # cuDNN declines only now
                contenders[name] = DeviceContender(run, rotation)
    return contenders


def check_results(case: Benchmark, contenders: Mapping[str, DeviceContender], input_samples: list[Any]) -> None:
    for name, (run, rotation) in contenders.items():
        if name != COPY:
            rotation.poison_output()
            result = run(*rotation.first)
            check(case, name, input_samples, rotation.sample(case, rotation.first[-1] if result is None else result))


def interleaved(contenders: Mapping[str, DeviceContender], rounds: int, pace: float) -> dict[str, float]:
    """Each one's seconds a call."""

    def batch(name: str, calls: int) -> float:
        run, rotation = contenders[name]
        return rotation.stopwatch(lambda: run(*next(rotation.turns)), calls) / calls

    calls = {name: min(MOST_CALLS, 2 + int(BATCH_SECONDS / pace / batch(name, 2))) for name in contenders}
    return medians_of_turns(contenders, lambda name: batch(name, calls[name]), rounds)
