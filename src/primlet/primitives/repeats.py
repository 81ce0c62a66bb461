"""The quickest way through a call: C compares its arrays with a recent call's, and launches.

It accepts only what the checks in Python have accepted before, and leaves everything else to them.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from primlet.core.arrays.registry import kind_of
from primlet.engines import _launcher
from primlet.engines.runtime import Launcher
from primlet.primitives.checks import Window, may_be_output
from primlet.primitives.compiled import Compiled

Repeat: TypeAlias = Callable[..., Any]
"""Takes the scalars and then each array. Returns the output, or None if it declines, and then nothing has run."""

_MOST_RECENT = 4
"""Each is tried in turn, so a call that none takes pays for all."""


def repeat_of(
    compiled: Compiled,
    launch: Launcher,
    arrays: Sequence[Any],
    overlap_windows: Sequence[Window],
    allocate: Callable[[], Any] | None,
) -> Repeat | None:
    """For a call that has passed its checks, and the launcher of its aligned variant."""
    problem, windows = compiled.problem, {window.place: window[2:] for window in overlap_windows}
    alignments = (compiled.aligned and compiled.aligned.alignments) or [1] * len(arrays)
    descriptions = [
        (*kind_of(array).signature_reader(array), alignment, *windows.get(place, (0, 0)), may_be_output(problem, name))
        for place, (name, array, alignment) in enumerate(zip(problem.operands, arrays, alignments))
    ]
    note_write = kind_of(arrays[-1]).writer(arrays[-1])
    is_watched = next(filter(None, (kind_of(array).is_watched for array in arrays)), None)
    allocate = allocate and inspect.unwrap(allocate)  # C declines if it fails, and the wrapper then says why
    with contextlib.suppress(BufferError):
        return _launcher.Repeat(launch, tuple(descriptions), tuple(arrays), allocate, note_write, is_watched).run
    return None


def with_latest(recent: tuple[Repeat, ...], latest: Repeat) -> tuple[Repeat, ...]:
    return (latest, *(each for each in recent if each is not latest))[:_MOST_RECENT]
