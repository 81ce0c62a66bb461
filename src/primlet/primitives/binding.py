"""A compiled primitive matched with one signature of arrays, so that a repeated call checks only addresses."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from primlet.core.arrays.kind import HOST
from primlet.core.arrays.registry import describe
from primlet.core.errors import EngineError
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.core.post_ops import SumOp
from primlet.engines.memory import Memory, copy_into, host_values
from primlet.engines.runtime import Launcher
from primlet.primitives.checks import check_arrays, check_overlap, overlap_windows
from primlet.primitives.compiled import Compiled
from primlet.primitives.repeats import Repeat, repeat_of
from primlet.verbose import events
from primlet.verbose.settings import Flag
from primlet.verbose.sinks import wants


class Binding:
    """Arrays come in the order of `problem.operands`. One made while verbose is on times and reports its calls."""

    def __init__(
        self, compiled: Compiled, arrays: Sequence[Any], stream: Any, allocate: Callable[[], Any] | None = None
    ) -> None:
        """`stream` is in the engine's own form. With `allocate`, the binding's `repeat` makes its own output."""
        infos = [describe(array) for array in arrays]
        check_arrays(compiled.problem, compiled.runtime, infos)
        self._compiled, self._infos, self._stream = compiled, infos, stream
        self._is_timed = wants(Flag.PROFILE_EXEC, compiled.problem.kind)
        self._address_of = [info.kind.address for info in infos]
        problem, names = compiled.problem, list(compiled.problem.operands)
        self._outputs = [names.index(name) for name in problem.outputs]
        self._writers = [(place, note) for place in self._outputs if (note := infos[place].kind.writer(arrays[place]))]
        self._overlap_windows = overlap_windows(problem, compiled.runtime, infos)
        checked = names.index(problem.index_range.operand) if problem.index_range else None
        self._checked = checked if checked is not None and infos[checked].place == HOST else None  # or it would wait
        self._staged = [not (info.addressable and compiled.runtime.reaches(info.place)) for info in infos]
        self._launch_aligned: Launcher
        self._launch_anywhere: Launcher
        self._launch_unaligned: Launcher | None = None
        self.repeat: Repeat | None = None
        if compiled.aligned is None:
            self._launch_aligned = self._launch_anywhere = lambda arrays, addresses, scalars: 0.0
        elif any(self._staged):
            self._launch_aligned = self._launch_anywhere = self._launch_staged
        else:
            self._launch_aligned = compiled.aligned.executable.bind(arrays, infos, stream, self._is_timed)
            self._launch_anywhere = self._launch_by_alignment
            if not self._is_timed and len(self._outputs) == 1 and self._checked is None:
                self.repeat = repeat_of(compiled, self._launch_aligned, arrays, self._overlap_windows, allocate)

    def run(self, arrays: Sequence[Any], scalars: Sequence[float]) -> None:
        addresses, low_bits = [], 0
        for address_of, array in zip(self._address_of, arrays):
            addresses.append(address := address_of(array))
            low_bits |= address
        for window in self._overlap_windows:
            if window.lowest < addresses[window.place] - addresses[window.output_place] < window.highest:
                check_overlap(self._compiled.problem, window, addresses)
        if self._checked is not None and (indices := self._compiled.problem.index_range):
            indices.check(host_values(arrays[self._checked]))
        started = self._is_timed and time.time()
        launch = self._launch_anywhere if low_bits % MAX_ACCESS_BYTES else self._launch_aligned
        try:
            milliseconds = launch(arrays, addresses, scalars)
        except EngineError as error:
            events.error(self._compiled.problem.kind, str(error))
            raise
        for place, note_write in self._writers:
            note_write(arrays[place])
        if started and milliseconds is not None:
            events.executed(self._compiled.info, milliseconds, started)

    def _launch_by_alignment(
        self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]
    ) -> float | None:
        variant = self._compiled.variant_for(addresses)
        if variant is self._compiled.aligned:
            return self._launch_aligned(arrays, addresses, scalars)
        if self._launch_unaligned is None:
            self._launch_unaligned = variant.executable.bind(arrays, self._infos, self._stream, self._is_timed)
        return self._launch_unaligned(arrays, addresses, scalars)

    def _launch_staged(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
        """Copy the arrays that kernels cannot reach to the engine, and the outputs back."""
        problem, runtime = self._compiled.problem, self._compiled.runtime
        reads_output = any(isinstance(op, SumOp) for op in problem.attr.post_ops)
        operands = list(arrays)
        for place, (array, info) in enumerate(zip(arrays, self._infos, strict=True)):
            if self._staged[place]:
                operands[place] = Memory(info.desc, runtime)
                if place not in self._outputs or reads_output:
                    operands[place].copy_from(array)
        infos = [describe(operand) for operand in operands]
        addresses = [info.kind.address(operand) for info, operand in zip(infos, operands, strict=True)]
        launch = self._compiled.variant_for(addresses).executable.bind(operands, infos, self._stream, self._is_timed)
        milliseconds = launch(operands, addresses, scalars)
        for place in self._outputs:
            if self._staged[place]:
                copy_into(arrays[place], operands[place])
        return milliseconds
