"""Contenders, the check that each one's result goes through, and their times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import primlet as pl
from primlet.bench.case import Case
from primlet.core.data_types import DataType
from primlet.engines.engine import runtime_of

COPY = "copy"
OURS = "primlet"


class Contender(NamedTuple):
    run: Callable[[], Any]
    """Starts the work."""
    result: Callable[[], Any] | None = None
    """The output of the last run, in NumPy."""
    wait: Callable[[], Any] = lambda: None


def sycl_queue(engine: pl.Engine) -> Any:
    """The dpctl queue behind a `sycl` engine."""
    return runtime_of(engine).place


class WrongResultError(RuntimeError):
    def __init__(self, contender: str, case: Case) -> None:
        super().__init__(f"{contender} is wrong for {case}")
        self.contender = contender


def check(case: Case, name: str, inputs: list[Any], result: Any) -> None:
    """Compare samples with float64. This catches a wrong kernel; the tests hold ours to the strict bounds."""
    expected, magnitude = case.expected(*(np.asarray(array, np.float64) for array in inputs))
    dtype = DataType.of(case.tensors[-1].dtype)
    info = ml_dtypes.finfo(dtype.numpy) if dtype.is_float else None  # type: ignore[no-untyped-call]
    relative, absolute = (float(info.eps), float(info.smallest_subnormal)) if info else (0.0, 0.51)
    absolute = max(absolute, 2.0**-120)  # where the accuracy bound ends
    if name != OURS and case.tensors[0].dtype != "f32":
        relative, absolute = case.peer_roundings * max(relative, 2.0**-7), case.peer_roundings * absolute
    if not (abs(np.asarray(result, np.float64) - expected) <= (relative + 1e-4) * magnitude + absolute).all():
        raise WrongResultError(name, case)


@dataclass(frozen=True)
class Timing:
    case: Case
    impl_name: str
    seconds: dict[str, float]
    """By contender."""

    def bandwidth(self, name: str) -> float:
        """GB/s. The copy reads and writes one tensor, whatever the case moves."""
        return (2 * self.case.tensors[0].nbytes if name == COPY else self.case.bytes_moved) / self.seconds[name] / 1e9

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
