"""What native/launch.c needs to do the work of `Binding.run`. It reads these records' fields by position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.memory_desc import Digit
from primlet.engines.runtime import Launcher
from primlet.pd.problem import Problem
from primlet.primitives.allocation import Allocation
from primlet.primitives.checks import Window


class IndexCheck(NamedTuple):
    """An `IndexRange` with its operand's layout."""

    place: int
    digits: tuple[Digit, ...]
    element_bytes: int
    is_signed: bool
    stop: int
    exempt: int

    @staticmethod
    def of(problem: Problem, infos: Sequence[ArrayInfo]) -> IndexCheck | None:
        """Indices on a device are not checked, since the host would have to wait for them."""
        if not (indices := problem.index_range):
            return None
        place, desc = list(problem.operands).index(indices.operand), problem.operands[indices.operand]
        layout = sum(desc.digits, ()), desc.dtype.size, desc.dtype.is_signed_integer
        return IndexCheck(place, *layout, indices.stop, indices.exempt) if infos[place].place == HOST else None


class BoundPass(NamedTuple):
    launch: Launcher
    operands: tuple[tuple[int, int], ...]
    """For each of its own, the place of an array and an offset in bytes."""
    arrays: tuple[int, ...]
    """The places of the arrays that its launcher is shown."""


class DirectLaunch(NamedTuple):
    alignments: tuple[int, ...]
    windows: tuple[Window, ...]
    indices: IndexCheck | None
    allocations: tuple[Allocation, ...]
    """The arrays that follow the caller's: a new output, and the workspace."""
    passes: tuple[BoundPass, ...]
    writers: tuple[tuple[int, Callable[[Any], None]], ...]
    output_place: int
    gives_scalar: bool
