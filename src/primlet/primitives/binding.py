"""A compiled primitive matched with one signature of arrays, so that a repeated call checks only addresses."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.arrays.registry import KINDS
from primlet.core.errors import EngineError
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.core.post_ops import SumOp
from primlet.engines.memory import Memory, copy_to_host, host_values
from primlet.engines.runtime import Launcher
from primlet.primitives.checks import bad_argument, byte_span, check_arrays, check_overlap
from primlet.primitives.compiled import Compiled, Variant
from primlet.verbose import events
from primlet.verbose.reasons import Reason
from primlet.verbose.settings import Flag
from primlet.verbose.sinks import wants


class Binding:
    """Arrays come in the order of `problem.tensors`. One made while verbose is on times and reports its calls."""

    def __init__(self, compiled: Compiled, arrays: Sequence[Any], stream: Any) -> None:
        problem, runtime = compiled.problem, compiled.runtime
        infos = [KINDS[type(array)].describe(array) for array in arrays]
        check_arrays(problem, runtime, infos)
        if stream is not None:
            runtime.check_stream(stream)
        self._compiled, self._infos, self._stream = compiled, infos, stream
        self.is_timed = wants(Flag.PROFILE_EXEC, problem.kind)
        self._address_of = [info.kind.address for info in infos]
        self._note_write = infos[-1].kind.writer(arrays[-1])
        self._overlap_windows = _overlap_windows(compiled, infos)
        self._staged = [not (info.addressable and runtime.reaches(info.place)) for info in infos]
        self._launchers: dict[bool, Launcher] = {}
        self._launch = self._launch_staged if any(self._staged) else self._launch_in_place

    def run(self, arrays: Sequence[Any], scalars: Sequence[float]) -> None:
        addresses = [address_of(array) for address_of, array in zip(self._address_of, arrays)]
        for place, name, window in self._overlap_windows:
            if addresses[place] - addresses[-1] in window:
                check_overlap(self._compiled.problem, name, addresses[place], addresses[-1])
        started = self.is_timed and time.time()
        try:
            milliseconds = self._compiled.aligned and self._launch(arrays, addresses, scalars)
        except EngineError as error:
            events.error(self._compiled.problem.kind, str(error))
            raise
        if self._note_write:
            self._note_write(arrays[-1])
        if started:
            events.executed(self._compiled.info, milliseconds or 0.0, started)

    def _launch_in_place(
        self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]
    ) -> float | None:
        low_bits = 0
        for address in addresses:
            low_bits |= address
        aligned = not low_bits % MAX_ACCESS_BYTES or self._fits(self._variant(aligned=True), addresses)
        if not aligned and not self._fits(self._variant(aligned=False), addresses):
            detail = "on a device an array must start at a multiple of its element's size"
            raise bad_argument(Reason.PARAMETER.format("address"), detail)
        if aligned not in self._launchers:
            executable = self._variant(aligned=aligned).executable
            self._launchers[aligned] = executable.bind(arrays, self._infos, self._stream, self.is_timed)
        return self._launchers[aligned](arrays, addresses, scalars)

    def _launch_staged(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float | None:
        """Copy the arrays that kernels cannot reach to the engine, and the output back."""
        problem, runtime = self._compiled.problem, self._compiled.runtime
        reads_output = any(isinstance(op, SumOp) for op in problem.attr.post_ops)
        operands = list(arrays)
        for place, (array, info) in enumerate(zip(arrays, self._infos, strict=True)):
            if self._staged[place]:
                operands[place] = Memory(info.desc, runtime)
                if place < len(arrays) - 1 or reads_output:
                    operands[place].copy_from(array)
        infos = [KINDS[type(operand)].describe(operand) for operand in operands]
        addresses = [info.kind.address(operand) for info, operand in zip(infos, operands, strict=True)]
        variant = self._variant(aligned=self._fits(self._variant(aligned=True), addresses))
        milliseconds = variant.executable.bind(operands, infos, self._stream, self.is_timed)(
            operands, addresses, scalars
        )
        if self._staged[-1]:
            copy_to_host(operands[-1], host_values(arrays[-1]))
        return milliseconds

    def _variant(self, *, aligned: bool) -> Variant:
        return (aligned and self._compiled.aligned) or self._compiled.unaligned

    @staticmethod
    def _fits(variant: Variant, addresses: Sequence[int]) -> bool:
        return not any(address % alignment for address, alignment in zip(addresses, variant.alignments))


def _overlap_windows(compiled: Compiled, infos: Sequence[ArrayInfo]) -> list[tuple[int, str, range]]:
    """For each input, the distances from the output's address at which their spans meet."""
    if compiled.aligned is None or not infos[-1].addressable:
        return []
    *inputs, (_, output) = ((name, byte_span(desc)) for name, desc in compiled.problem.tensors.items())
    on_engine = [compiled.runtime.reaches(info.place) for info in infos]
    return [
        (place, name, range(output.start - span.stop + 1, output.stop - span.start))
        for place, (name, span) in enumerate(inputs)
        if infos[place].addressable and on_engine[place] == on_engine[-1]
    ]
