"""The checks on a call's arguments. All of them run before anything is written."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from primlet.core.arrays.host import HostArray
from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import real_number
from primlet.engines.engine import runtime_of
from primlet.engines.runtime import Runtime
from primlet.kernels.formulas.floats import float_format
from primlet.pd.problem import Problem
from primlet.verbose import events
from primlet.verbose.reasons import Reason

_OVERLAP_SEARCH_LIMIT = 100_000
"""Deciding overlap exactly can take exponential time. Views that come from slicing need a handful of steps."""


def bad_argument(reason: str, detail: str) -> InvalidArgumentError:
    events.execution_check_failed(reason, events.source_of(sys._getframe(1)))
    return InvalidArgumentError(f"{reason}: {detail}")


def check_arrays(problem: Problem, runtime: Runtime, infos: Sequence[ArrayInfo]) -> None:
    """Each array has its descriptor's layout, and lies on the engine or on the host."""
    for (name, expected), info in zip(problem.tensors.items(), infos, strict=True):
        actual = info.desc.broadcast_to(expected.dims)
        if actual is None or not actual.same_layout(expected):
            detail = f"{name} is {info.desc} but the primitive was made for {expected}"
            raise bad_argument(Reason.DESCRIPTORS.format(name, "primitive"), detail)
        if info.place != HOST and not runtime.reaches(info.place):
            place = runtime_of(info.place)
            elsewhere = "in another context" if place.name == runtime.name else f"on {place.name}"
            raise bad_argument(
                Reason.ENGINE, f"the call runs on {runtime.name} but {name} is {elsewhere}; copy it over"
            )
    if not infos[-1].writable:
        raise bad_argument(Reason.PARAMETER.format(problem.output), "the output is read-only; pass a writable array")


def checked_scale(name: str, value: Any, real: DataType) -> float:
    number = value if type(value) is float else real_number(name, value)
    limits = float_format(real)
    least = limits.smallest_normal if name == "dst_scale" else 0.0  # it divides
    if not least <= abs(number) <= limits.largest:
        rule = "finite" if math.isnan(number) or abs(number) > least else "a normal number, as it divides the result"
        raise bad_argument(Reason.PARAMETER.format(name), f"it is {number} but in {real} must be {rule}")
    return number


def byte_span(desc: MemoryDesc) -> range:
    return range(desc.span.start * desc.dtype.size, desc.span.stop * desc.dtype.size)


def check_overlap(problem: Problem, name: str, address: int, output_address: int) -> None:
    """For an input whose span meets the output's. Interleaved views are fine if they share no element."""
    desc, output = problem.tensors[name], problem.tensors[problem.output]
    if name == problem.in_place_input and address == output_address and desc.same_layout(output):
        return
    try:
        overlaps = np.shares_memory(_outline(desc, address), _outline(output, output_address), _OVERLAP_SEARCH_LIMIT)
    except np.exceptions.TooHardError:
        overlaps = True
    if overlaps:
        detail = f"it overlaps {name}; it may be {problem.in_place_input} itself, and must be apart from all else"
        raise bad_argument(Reason.PARAMETER.format(problem.output), detail)


def _outline(desc: MemoryDesc, address: int) -> HostArray:
    """An array over a tensor's addresses. They may be a device's, so it is never read."""
    digits = [digit for digits in desc.digits for digit in digits]
    interface = {
        "version": 3,
        "typestr": f"|V{desc.dtype.size}",
        "data": (address, True),
        "shape": tuple(digit.extent for digit in digits),
        "strides": tuple(digit.stride * desc.dtype.size for digit in digits),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
