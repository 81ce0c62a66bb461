"""What an implementation hands to an engine: which kernels to build, and how to launch them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primlet.core.data_types import DataType

MAX_ACCESS_BYTES = 16
"""The widest single access on any GPU, and so the largest alignment that a plan asks for."""

ENTRY_NAME = "primlet"
"""The symbol of the one kernel in each compiled module."""

SCRATCH = "scratch"
"""The pointer parameter that receives a call's own temporary memory."""

WORKSPACE = "workspace"
"""The operand in which one plan of a call leaves numbers for the next. Each call gets a new one."""


class Parameter(NamedTuple):
    """A kernel's run-time argument: a number of type `dtype`, or a pointer if that is None."""

    name: str
    dtype: DataType | None = None


@dataclass(frozen=True)
class KernelSpec:
    """Everything that a compiled kernel depends on. Its `repr` is part of the disk cache's key."""

    builder: Callable[[Any, Any], Callable[..., None]]
    constants: Hashable
    real: DataType
    """The type of its arithmetic: f32 or f64."""
    parameters: tuple[Parameter, ...]
    group_size: int = 1
    sub_group_size: int = 1
    cluster_size: int = 1
    """How many of the device's own work-groups make up one group of `group_size` items."""
    flushes_denormals: bool = False
    """On a CPU, whether it runs with denormals taken as 0, which spares the processor's slow path for them."""

    def __repr__(self) -> str:
        _, *rest = vars(self).values()
        return f"{self.builder.__module__}.{self.builder.__qualname__}{rest!r}"


class Source(NamedTuple):
    """A place within one of a call's operands."""

    operand: str
    offset: int = 0
    """In bytes."""


class Launch(NamedTuple):
    kernel: KernelSpec
    groups: int = 1
    """Work-groups on a GPU, and on a CPU the units of work that threads divide."""


@dataclass(frozen=True)
class Plan:
    """Launches to run in order.

    A parameter's value is in `arguments` if the problem fixes it. The others come with each call: one address for
    each of `operands`, one number for each of `scalars`, and the scratch memory.
    """

    launches: tuple[Launch, ...]
    operands: tuple[str, ...]
    scalars: tuple[str, ...]
    arguments: Mapping[str, float]
    scratch_bytes: int = 0
    alignments: tuple[int, ...] = ()
    """What each operand's address must be a multiple of."""
    most_threads: int = 1
    """How many CPU threads the work repays."""
    most_members: int = 1
    """How many of them can share one unit."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Where the operands start that are not the call's own of the same name."""
    workspace_bytes: int = 0
    """How much of the workspace it needs, if that is more than the problem does."""
    without_clusters: Plan | None = None
    """The same work, for a stream that has too small a part of the GPU for this plan's clusters."""
    executable: Any = None
    """What runs in place of any launches, for an implementation from another package."""
