"""The time that a SYCL queue's work takes, by the profiling events of a barrier before it and one after."""

import functools
import math
from collections.abc import Callable
from typing import Any

import primlet as pl

HEAD_START_SECONDS_PER_CALL = 0.0005
"""SYCL has no command that sleeps, so the device copies some ballast while the host queues a batch."""
BALLAST_BYTES = 128 << 20
"""Even at 3 TB/s, copying this takes several times as long as queuing the copy."""


class SyclStopwatch:
    """It times whatever is sent to `queue`, by any library. `target` and `source` are the blocks of ballast."""

    def __init__(self, queue: Any, target: Any, source: Any) -> None:
        self.queue = queue
        self._copy_ballast = functools.partial(queue.memcpy_async, target, source, source.nbytes)

    def __call__(self, call: Callable[[], Any], count: int) -> float:
        return self._seconds(call, count, math.ceil(HEAD_START_SECONDS_PER_CALL * count / self._ballast_seconds))

    @functools.cached_property
    def _ballast_seconds(self) -> float:
        return self._seconds(self._copy_ballast, 1, ballast_copies=2)

    def _seconds(self, call: Callable[[], Any], count: int, ballast_copies: int) -> float:
        for _ in range(2):  # a GPU's timestamps may have only 32 bits, and then wrap every few minutes
            for _ in range(ballast_copies):
                self._copy_ballast()
            started = self.queue.submit_barrier()
            for _ in range(count):
                call()
            finished = self.queue.submit_barrier()
            finished.wait()
            start, end = timestamp(started), timestamp(finished)
            if 0 < start < end:
                return (end - start) / 1e9
        raise pl.EngineError(
            f"{self.queue.sycl_device.name} gave the timestamps {start} and {end} for a batch of calls, "
            "so its driver may have failed; DPCTL_VERBOSITY=error shows why"
        )


def timestamp(event: Any) -> int:
    """When it ended, in nanoseconds. dpctl answers 0 where it should raise."""
    return int(event.profiling_info_end)
