"""Several plans run as one, each on its own part of a call's operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.arrays.registry import describe
from primlet.core.memory_desc import MemoryDesc
from primlet.core.plan import WORKSPACE, Plan, Source
from primlet.engines.runtime import Launcher, Runtime
from primlet.pd.problem import Problem
from primlet.primitives.allocation import allocator


class PlanSequence:
    """An `Executable`. The workspace comes from the allocator of the caller's arrays, which knows their streams."""

    def __init__(self, runtime: Runtime, problem: Problem, plans: Sequence[Plan]) -> None:
        names, self._workspace_bytes = [*problem.operands, WORKSPACE], problem.workspace_bytes
        self._executables = [runtime.compile(plan) for plan in plans]
        sources = ([plan.sources.get(name, Source(name)) for name in plan.operands] for plan in plans)
        self._places = [[(names.index(name), offset) for name, offset in each] for each in sources]
        alignments = [1] * len(names)
        for plan, places in zip(plans, self._places):
            for (place, _), alignment in zip(places, plan.alignments):
                alignments[place] = max(alignments[place], alignment)
        self.alignments = tuple(alignments[:-1])

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        shape, allocate = (self._workspace_bytes,), None
        if self._workspace_bytes:
            allocate = allocator(arrays[0], shape, MemoryDesc(shape, "u8"), stream)
            arrays = [*arrays, allocate()]
            infos = [*infos, describe(arrays[-1])]
        address_of = infos[-1].kind.address
        # Each launch sees all the arrays after its own, so that every one finds the same stream.
        picks = [[*(place for place, _ in places), *range(len(arrays))] for places in self._places]
        launchers = [
            executable.bind([arrays[place] for place in picked], [infos[place] for place in picked], stream, timed)
            for executable, picked in zip(self._executables, picks)
        ]

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
            if allocate:
                arrays = [*arrays, allocate()]
                addresses = [*addresses, address_of(arrays[-1])]
            times = [
                launcher(
                    [arrays[place] for place in picked],
                    [addresses[place] + offset for place, offset in places],
                    scalars,
                )
                for launcher, picked, places in zip(launchers, picks, self._places)
            ]
            return None if None in times else sum(filter(None, times))

        return launch
