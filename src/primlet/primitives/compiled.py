"""An accepted problem's kernels, and the process-wide cache of them."""

import functools
import itertools
import numbers
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlet.core.errors import InvalidArgumentError
from primlet.core.once import cached_property
from primlet.core.plan import SCRATCH, WORKSPACE, Parameter, Plan, Source
from primlet.core.vector_ops import CACHE_LINE
from primlet.engines.engine import runtime_of
from primlet.engines.runtime import Executable
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.checks import bad_argument
from primlet.verbose import events
from primlet.verbose.formats import Info
from primlet.verbose.reasons import Reason
from primlet.verbose.settings import Flag, environment_variable
from primlet.verbose.sinks import wants

DEFAULT_CAPACITY = 1024


class Step(NamedTuple):
    executable: Executable
    operands: tuple[tuple[int, int], ...]
    """For each of its own, a place among the problem's operands and the workspace, and an offset in bytes."""


class Variant(NamedTuple):
    steps: tuple[Step, ...]
    """One for each pass, and so none if the outputs are empty."""
    alignments: tuple[int, ...]
    workspace_bytes: int

    def takes(self, addresses: Sequence[int]) -> bool:
        return not any(address % alignment for address, alignment in zip(addresses, self.alignments))


class Compiled:
    """A descriptor says nothing of addresses, so there is a variant for aligned operands and one for any.

    Each is compiled when it is first asked for. Those of one problem, implementation and engine are equal.
    """

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.problem, self.runtime, self._implementation = pd._problem, runtime_of(pd.engine), pd._implementation
        self._key = self.problem, pd.impl_name, self.runtime
        self.last_use = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compiled) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def info(self) -> Info:
        return self.problem.info(self.runtime.device, self._implementation.name)

    @cached_property
    def aligned(self) -> Variant:
        return self._variant(aligned=True)

    def variant_for(self, addresses: Sequence[int]) -> Variant:
        if self.aligned.takes(addresses):
            return self.aligned
        if not self._unaligned.takes(addresses):
            detail = "on a device an array must start at a multiple of its element's size"
            raise bad_argument(Reason.PARAMETER.format("address"), detail)
        return self._unaligned

    @cached_property
    def _unaligned(self) -> Variant:
        return self._variant(aligned=False)

    def _variant(self, *, aligned: bool) -> Variant:
        names, steps = [*self.problem.operands, WORKSPACE], []
        plans = self._implementation.plans(aligned=aligned) if self.problem.passes else []
        uses_workspace = any(name == WORKSPACE for plan in plans for name, _ in plan.sources.values())
        size = max([self.problem.workspace_bytes * uses_workspace, *(plan.workspace_bytes for plan in plans)])
        alignments = [1] * len(names)
        for plan in plans:
            if size and Parameter(SCRATCH) in plan.launches[0].kernel.parameters and not plan.without_clusters:
                plan, size = _with_scratch_at(plan, size), size + plan.scratch_bytes + -plan.scratch_bytes % CACHE_LINE
            sources = [plan.sources.get(name, (name, 0)) for name in plan.operands]
            executable = plan.executable or self.runtime.compile(plan)
            steps.append(Step(executable, tuple((names.index(name), at) for name, at in sources)))
            for (place, _), alignment in zip(steps[-1].operands, plan.alignments):
                alignments[place] = max(alignments[place], alignment)
        return Variant(tuple(steps), tuple(alignments[:-1]), size)


def _with_scratch_at(plan: Plan, offset: int) -> Plan:
    """A call that allocates a workspace anyway is spared a second allocation on the device."""
    sources = {**plan.sources, SCRATCH: Source(WORKSPACE, offset)}
    return replace(plan, operands=(*plan.operands, SCRATCH), scratch_bytes=0, sources=sources)


def _capacity_from_environment() -> int:
    variable, text = environment_variable("PRIMITIVE_CACHE_CAPACITY")
    if text.strip().isdecimal():
        return int(text)
    if text:
        warnings.warn(f"{variable}: ignoring {text!r}, which is not a whole number", stacklevel=1)
    return DEFAULT_CAPACITY


class _PrimitiveCache:
    """The least recently used entry goes first. Threads that miss together each compile, and one result stays."""

    def __init__(self) -> None:
        self.on_change: list[Callable[[], None]] = []
        self._uses = itertools.count(1)
        self._alive: weakref.WeakValueDictionary[int, Compiled] = weakref.WeakValueDictionary()
        self.resize(_capacity_from_environment(), keeps_entries=False)

    def compiled_for(self, pd: PrimitiveDesc) -> Compiled:
        started, compiled = time.time(), self._first_equal(Compiled(pd))
        is_hit = bool(compiled.last_use)
        compiled.aligned  # noqa: B018  # which compiles it
        compiled.last_use, self._alive[id(compiled)] = next(self._uses), compiled
        if wants(Flag.PROFILE_CREATE, compiled.problem.kind):
            events.created(compiled.info, 1000 * (time.time() - started), started, cache_hit=is_hit)
        return compiled

    def resize(self, capacity: int, *, keeps_entries: bool = True) -> None:
        """An `lru_cache` has a fixed size and does not list its entries, so a new one gets those used last."""
        count = self._first_equal.cache_info().currsize if keeps_entries else 0
        alive = filter(None, (reference() for reference in self._alive.valuerefs()))
        kept = sorted(alive, key=lambda each: -each.last_use)[:count]
        self.capacity, size = capacity, min(capacity, sys.maxsize)
        self._first_equal: functools._lru_cache_wrapper[Compiled] = functools.lru_cache(size)(lambda each: each)
        for each in reversed(kept):
            self._first_equal(each)
        for notify in self.on_change:
            notify()


primitive_cache = _PrimitiveCache()


def get_primitive_cache_capacity() -> int:
    """How many primitives the cache holds at most."""
    return primitive_cache.capacity


def set_primitive_cache_capacity(capacity: int) -> None:
    """Override `PRIMLET_PRIMITIVE_CACHE_CAPACITY`. 0 empties the cache and switches it off."""
    if not isinstance(capacity, numbers.Integral) or capacity < 0:
        raise InvalidArgumentError(f"the capacity is {capacity!r} but must be an integer of 0 or more")
    primitive_cache.resize(int(capacity))
