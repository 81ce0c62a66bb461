"""An accepted problem's kernels, and the process-wide cache of them."""

from __future__ import annotations

import numbers
import os
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from primlet.core.errors import InvalidArgumentError
from primlet.core.once import cached_property
from primlet.engines.engine import runtime_of
from primlet.engines.runtime import Executable
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.checks import bad_argument
from primlet.primitives.sequence import PlanSequence
from primlet.verbose import events
from primlet.verbose.reasons import Reason
from primlet.verbose.settings import Flag, environment_variable
from primlet.verbose.sinks import wants

DEFAULT_CAPACITY = 1024


class Variant(NamedTuple):
    executable: Executable
    alignments: tuple[int, ...]

    def takes(self, addresses: Sequence[int]) -> bool:
        return not any(address % alignment for address, alignment in zip(addresses, self.alignments))


class Compiled:
    """A descriptor says nothing of addresses, so there is a variant for aligned operands and one for any."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.problem, self.runtime, self._implementation = pd._problem, runtime_of(pd.engine), pd._implementation
        self.info = self.problem.info(self.runtime.device, pd.impl_name)
        self.aligned = self._variant(aligned=True) if self.problem.passes else None
        """None if the outputs are empty."""

    def variant_for(self, addresses: Sequence[int]) -> Variant:
        if self.aligned and self.aligned.takes(addresses):
            return self.aligned
        if not self._unaligned.takes(addresses):
            detail = "on a device an array must start at a multiple of its element's size"
            raise bad_argument(Reason.PARAMETER.format("address"), detail)
        return self._unaligned

    @cached_property
    def _unaligned(self) -> Variant:
        return self._variant(aligned=False)

    def _variant(self, *, aligned: bool) -> Variant:
        plan, *others = plans = self._implementation.plans(aligned=aligned)
        if not others and not plan.sources and plan.operands == tuple(self.problem.operands):
            return Variant(self.runtime.compile(plan), plan.alignments)
        sequence = PlanSequence(self.runtime, self.problem, plans)
        return Variant(sequence, sequence.alignments)


def _capacity_from_environment() -> int:
    variable, text = environment_variable("PRIMITIVE_CACHE_CAPACITY")
    if text.strip().isdecimal():
        return int(text)
    if text:
        warnings.warn(f"{variable}: ignoring {text!r}, which is not a whole number", stacklevel=1)
    return DEFAULT_CAPACITY


class _PrimitiveCache:
    """The least recently used entry goes first. Threads that miss together each compile, and one entry stays."""

    def __init__(self) -> None:
        self.capacity = _capacity_from_environment()
        self.on_resize: list[Callable[[], None]] = []
        self._entries: OrderedDict[Hashable, Compiled] = OrderedDict()
        self._replace_lock()
        os.register_at_fork(after_in_child=self._replace_lock)

    def compiled_for(self, pd: PrimitiveDesc) -> Compiled:
        started, key = time.time(), (pd._problem, pd.impl_name, pd.engine)
        with self._lock:
            cached = self._entries.get(key)
        compiled = cached or Compiled(pd)
        with self._lock:
            self._entries[key] = compiled
            self._entries.move_to_end(key)
            self._evict()
        if wants(Flag.PROFILE_CREATE, compiled.problem.kind):
            events.created(compiled.info, 1000 * (time.time() - started), started, cache_hit=cached is not None)
        return compiled

    def resize(self, capacity: int) -> None:
        with self._lock:
            self.capacity = capacity
            self._evict()
        for notify in self.on_resize:
            notify()

    def _evict(self) -> None:
        while len(self._entries) > self.capacity:
            self._entries.popitem(last=False)

    def _replace_lock(self) -> None:
        self._lock = threading.Lock()


primitive_cache = _PrimitiveCache()


def get_primitive_cache_capacity() -> int:
    """How many primitives the cache holds at most."""
    return primitive_cache.capacity


def set_primitive_cache_capacity(capacity: int) -> None:
    """Override `PRIMLET_PRIMITIVE_CACHE_CAPACITY`. 0 empties the cache and switches it off."""
    if not isinstance(capacity, numbers.Integral) or capacity < 0:
        raise InvalidArgumentError(f"the capacity is {capacity!r} but must be an integer of 0 or more")
    primitive_cache.resize(int(capacity))
