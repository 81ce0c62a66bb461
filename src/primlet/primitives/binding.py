"""A compiled primitive matched with one signature of arrays, so that a repeated call checks only addresses."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.arrays.registry import describe
from primlet.core.errors import EngineError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import SumOp
from primlet.engines.memory import Memory, copy_into, host_values
from primlet.primitives.allocation import Allocation, allocated
from primlet.primitives.checks import check_arrays, check_overlap, overlap_windows
from primlet.primitives.compiled import Compiled, Variant
from primlet.primitives.direct_launch import BoundPass, DirectLaunch, IndexCheck
from primlet.verbose import events
from primlet.verbose.settings import Flag
from primlet.verbose.sinks import wants

_HOST_ARRAY = np.empty(0)


class _Passes(NamedTuple):
    """A variant's, bound to arrays. The workspace comes after the operands."""

    passes: tuple[BoundPass, ...]
    workspace: Allocation | None

    def launch(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
        if self.workspace:
            arrays = [*arrays, self.workspace.new_array()]
            addresses = [*addresses, self.workspace.kind.address(arrays[-1])]
        times = [
            launch([arrays[each] for each in seen], [addresses[place] + offset for place, offset in operands], scalars)
            for launch, operands, seen in self.passes
        ]
        return None if None in times else sum(filter(None, times))


class Binding:
    """Arrays come in the order of `problem.operands`. One made while verbose is on times and reports its calls."""

    def __init__(
        self, compiled: Compiled, arrays: Sequence[Any], stream: Any, allocation: Allocation | None = None
    ) -> None:
        """`stream` is in the engine's own form. With `allocation`, which made the last array, a call may lack that."""
        problem, runtime, infos = compiled.problem, compiled.runtime, [describe(array) for array in arrays]
        check_arrays(problem, runtime, infos)
        self.problem, self._compiled, self._infos, self._stream = problem, compiled, infos, stream
        self._is_timed, self._allocation = wants(Flag.PROFILE_EXEC, problem.kind), allocation
        names = list(problem.operands)
        self.given = names[:-1] if allocation else names
        """The operands that a caller brings."""
        self._gives_scalar = bool(allocation) and type(arrays[-1]) is np.ndarray and not arrays[-1].shape  # as in NumPy
        self._outputs = [place for place, name in enumerate(names) if name in problem.outputs]
        writers = ((place, infos[place].kind.writer(arrays[place])) for place in self._outputs)
        self._writers = tuple((place, note) for place, note in writers if note and place < len(self.given))
        self._windows = overlap_windows(problem, runtime, infos[: len(self.given)])
        self._indices = IndexCheck.of(problem, infos)
        self._staged = [not (info.addressable and runtime.reaches(info.place)) for info in infos]
        self._unaligned: _Passes | None = None
        self.direct: DirectLaunch | None = None
        if not any(self._staged):
            self._aligned = self._bind(compiled.aligned, arrays, infos)
            made = allocation, self._aligned.workspace
            checks = compiled.aligned.alignments, self._windows, self._indices
            ending = self._writers, len(names) - 1, self._gives_scalar
            self.direct = DirectLaunch(*checks, tuple(filter(None, made)), self._aligned.passes, *ending)

    def run(self, arrays: Sequence[Any], scalars: Sequence[float]) -> Any:
        """Returns the main output."""
        if self._allocation and len(arrays) == len(self.given):
            arrays = [*arrays, self._allocation.new_array()]
        addresses = [info.kind.address(array) for info, array in zip(self._infos, arrays)]
        for window in self._windows:
            if window.lowest < addresses[window.place] - addresses[window.output_place] < window.highest:
                check_overlap(self.problem, window, addresses)
        if self._indices and (index_range := self.problem.index_range):
            index_range.check(host_values(arrays[self._indices.place]))
        started = self._is_timed and time.time()
        try:
            milliseconds = (self._launch if self.direct else self._launch_staged)(arrays, addresses, scalars)
        except EngineError as error:
            events.error(self.problem.kind, str(error))
            raise
        for place, note_write in self._writers:
            note_write(arrays[place])
        if started and milliseconds is not None:
            events.executed(self._compiled.info, milliseconds, started)
        return arrays[-1][()] if self._gives_scalar else arrays[-1]

    def _bind(self, variant: Variant, arrays: Sequence[Any], infos: Sequence[ArrayInfo]) -> _Passes:
        """On a device the workspace comes from the allocator of the caller's arrays, which knows their streams."""
        workspace = None
        if size := variant.workspace_bytes:
            like = _HOST_ARRAY if infos[0].place == HOST else arrays[0]
            example, workspace = allocated(like, (size,), MemoryDesc((size,), "u8"), self._stream)
            arrays, infos = [*arrays, example], [*infos, describe(example)]
        passes = []
        for executable, operands in variant.steps:
            # Each launch sees the other arrays after its own, so that every one finds the same streams.
            own = [place for place, _ in operands]
            seen = (*own, *(place for place in range(len(arrays)) if place not in own))
            seen_arrays, seen_infos = [arrays[place] for place in seen], [infos[place] for place in seen]
            launcher = executable.bind(seen_arrays, seen_infos, self._stream, self._is_timed)
            passes.append(BoundPass(launcher, operands, seen))
        return _Passes(tuple(passes), workspace)

    def _launch(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
        variant = self._compiled.variant_for(addresses)
        if variant is self._compiled.aligned:
            return self._aligned.launch(arrays, addresses, scalars)
        self._unaligned = self._unaligned or self._bind(variant, arrays, self._infos)
        return self._unaligned.launch(arrays, addresses, scalars)

    def _launch_staged(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
        """Copy the arrays that kernels cannot reach to the engine, and the outputs back."""
        if not self.problem.passes:
            return 0.0
        reads_output = any(isinstance(op, SumOp) for op in self.problem.attr.post_ops)
        operands = list(arrays)
        for place, (array, info) in enumerate(zip(arrays, self._infos, strict=True)):
            if self._staged[place]:
                operands[place] = Memory(info.desc, self._compiled.runtime)
                if place not in self._outputs or reads_output:
                    operands[place].copy_from(array)
        infos = [describe(operand) for operand in operands]
        addresses = [info.kind.address(operand) for info, operand in zip(infos, operands, strict=True)]
        passes = self._bind(self._compiled.variant_for(addresses), operands, infos)
        milliseconds = passes.launch(operands, addresses, scalars)
        for place in self._outputs:
            if self._staged[place]:
                copy_into(arrays[place], operands[place])
        return milliseconds
