"""The base of the validation classes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, Generic, TypeAlias, TypeVar

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import Rejection
from primlet.core.plan import Plan
from primlet.pd.problem import Problem
from primlet.verbose.events import source_of

Checks: TypeAlias = Generator[tuple[bool, str, str], None, None]
"""Each check is its condition, oneDNN's reason, and the values behind it. A check may rely on the earlier ones."""

ProblemType = TypeVar("ProblemType", bound=Problem, covariant=True)


class Implementation(ABC, Generic[ProblemType]):
    """One way to solve a problem on a device. It compiles nothing, and the device may be only described."""

    def __init__(self, problem: ProblemType, device: DeviceInfo) -> None:
        self.problem, self.device, self.attr = problem, device, problem.attr

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def checks(self) -> Checks: ...

    @abstractmethod
    def plan(self, *, aligned: bool) -> Plan:
        """Called only if every check holds and the tensors are not empty. Unless `aligned`, any address must do."""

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
