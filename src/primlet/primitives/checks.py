"""The checks on a call's arguments. All of them run before anything is written."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from primlet.core.arrays.host import digit_view, span_bytes
from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.engine import runtime_of
from primlet.engines.runtime import Runtime
from primlet.pd.problem import Problem
from primlet.verbose import events
from primlet.verbose.reasons import Reason

_OVERLAP_SEARCH_LIMIT = 100_000
"""Deciding overlap exactly can take exponential time. Views that come from slicing need a handful of steps."""


def bad_argument(reason: str, detail: str) -> InvalidArgumentError:
    events.execution_check_failed(reason, events.source_of(sys._getframe(1)))
    return InvalidArgumentError(f"{reason}: {detail}")


def check_arrays(problem: Problem, runtime: Runtime, infos: Sequence[ArrayInfo]) -> None:
    """Each array has its descriptor's layout, and lies on the engine or on the host. A reorder takes any place."""
    for (name, expected), info in zip(problem.operands.items(), infos, strict=True):
        actual = info.desc.broadcast_to(expected.dims)
        if actual is None or not actual.same_layout(expected):
            detail = f"{name} is {info.desc} but the primitive was made for {expected}"
            raise bad_argument(Reason.DESCRIPTORS.format(name, "primitive"), detail)
        if info.place != HOST and problem.kind != "reorder" and not runtime.reaches(info.place):
            place = runtime_of(info.place)
            elsewhere = "in another context" if place.name == runtime.name else f"on {place.name}"
            detail = f"the call runs on {runtime.name} but {name} is {elsewhere}; copy it over"
            raise bad_argument(Reason.ENGINE, detail)
        if name in problem.outputs and not info.writable:
            raise bad_argument(Reason.PARAMETER.format(name), "the output is read-only; pass a writable array")


def _byte_span(desc: MemoryDesc) -> range:
    return range(desc.span.start * desc.dtype.size, desc.span.stop * desc.dtype.size)


class Window(NamedTuple):
    """The distances from an output's address between which another operand's span meets its own."""

    place: int
    output_place: int
    lowest: int
    highest: int
    is_in_place: bool
    """Whether the two may be the very same array."""


def overlap_windows(problem: Problem, runtime: Runtime, infos: Sequence[ArrayInfo]) -> tuple[Window, ...]:
    """Among the first operands, which `infos` describes. A new output overlaps nothing."""
    operands, windows = list(problem.operands.items())[: len(infos)], []
    for output_place, (output_name, output) in enumerate(operands):
        if output_name not in problem.outputs:
            continue
        written, output_info = _byte_span(output), infos[output_place]
        for place, (name, desc) in enumerate(operands):
            span, info = _byte_span(desc), infos[place]
            are_both_real = info.addressable and output_info.addressable and span and written
            are_together = runtime.reaches(info.place) == runtime.reaches(output_info.place)
            if place != output_place and are_both_real and are_together:
                may_be_same = name in problem.in_place_inputs(output_name)
                distances = written.start - span.stop, written.stop - span.start
                windows.append(Window(place, output_place, *distances, may_be_same and desc.same_layout(output)))
    return tuple(windows)


def check_overlap(problem: Problem, window: Window, addresses: Sequence[int]) -> None:
    """For operands whose spans meet. Interleaved views are fine if they share no element."""
    (name, desc), (output_name, output) = (list(problem.operands.items())[place] for place in window[:2])
    address, output_address = addresses[window.place], addresses[window.output_place]
    if address == output_address and window.is_in_place:
        return
    # The addresses may be a device's, so these views are never read.
    views = digit_view(span_bytes(address, desc), desc), digit_view(span_bytes(output_address, output), output)
    try:
        overlaps = np.shares_memory(*views, _OVERLAP_SEARCH_LIMIT)
    except np.exceptions.TooHardError:
        overlaps = True
    if overlaps:
        allowed = " or ".join(problem.in_place_inputs(output_name))
        rule = f"it may be {allowed} itself, and must" if allowed else "it must"
        raise bad_argument(Reason.PARAMETER.format(output_name), f"it overlaps {name}; {rule} be apart from all else")
