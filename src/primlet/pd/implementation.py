"""The base of the validation classes."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator
from typing import Any, TypeAlias

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import Rejection
from primlet.core.once import cached_property
from primlet.core.plan import Plan
from primlet.pd.passes import Pass
from primlet.pd.problems.problem import Problem
from primlet.verbose.events import source_of
from primlet.verbose.reasons import Reason

Checks: TypeAlias = Generator[tuple[bool, str, str], None, None]
"""Each check is its condition, oneDNN's reason, and the values behind it. A check may rely on the earlier ones."""


class Implementation(ABC):
    """One way to solve a problem on a device. It compiles nothing, and the device may be only described.

    It has two parents. A *direction* checks the propagation kind, types and attributes of one primitive. A *strategy*
    checks the layouts for one family of kernels, and plans them.
    """

    def __init__(self, problem: Problem, device: DeviceInfo) -> None:
        self.problem, self.device, self.attr = problem, device, problem.attr

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def direction_checks(self) -> Checks: ...

    def strategy_checks(self) -> Checks:
        """Empty tensors skip these."""
        yield from ()

    @abstractmethod
    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        """Called only if every check holds. Unless `aligned`, any address must do."""

    def checks(self) -> Checks:
        yield from self.direction_checks()
        if all(self.problem.dims):
            yield from self.strategy_checks()

    def plans(self, *, aligned: bool) -> list[Plan]:
        return [plan for work in self.problem.passes for plan in self.plans_for(work, aligned=aligned)]

    @cached_property
    def work(self) -> Pass:
        """The pass that does most of the work, which is the one that a strategy is named for."""
        return max(self.problem.passes, key=lambda each: (not each.is_minor, each.output == self.problem.output))

    def rejection(self) -> Rejection | None:
        """The first check that fails."""
        walk = self.checks()
        for holds, reason, detail in walk:
            if not holds:
                innermost: Any = walk
                while innermost.gi_yieldfrom is not None:
                    innermost = innermost.gi_yieldfrom
                return Rejection(self.name, str(reason), detail, *source_of(innermost.gi_frame))
        return None

    def check_direction(self, *, forward: bool) -> Checks:
        yield self.problem.is_forward == forward, Reason.PROP_KIND, f"this is {self.problem.prop_kind}"

    def check_type(self, name: str, allowed: Collection[DataType]) -> Checks:
        """An optional tensor that is absent passes."""
        if name in self.problem.tensors:
            dtype = self.problem.tensors[name].dtype
            yield dtype in allowed, Reason.DATA_TYPE, f"{name} is {dtype} but must be one of {', '.join(allowed)}"
            yield self.has_type(dtype), Reason.DATA_TYPE, f"{name} is f64, which {self.device.name} lacks; use f32"

    def check_attr_mask(self, allowed: AttrMask) -> Checks:
        allowed |= AttrMask.LOOSE_ACCUMULATION
        yield self.attr.only(allowed), Reason.ATTR, f"{(self.attr.mask & ~allowed).name} is set"

    def has_type(self, dtype: DataType) -> bool:
        return dtype is not DataType.F64 or self.device.has_f64


def each_with(
    strategies: Iterable[type[Implementation]], directions: Iterable[type[Implementation]]
) -> tuple[type[Implementation], ...]:
    """A validation class for each strategy in each direction, in the order of the strategies."""
    pairs = itertools.product(strategies, directions)
    return tuple(
        type(strategy.__name__ + direction.__name__, (strategy, direction), {}) for strategy, direction in pairs
    )
