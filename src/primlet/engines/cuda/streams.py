"""Which stream a call runs on, and how it is ordered with the others that its operands use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from primlet.core.arrays.kind import ArrayInfo
from primlet.engines.cuda.driver import Event, is_capturing

DEFAULT_STREAM = 0


class StreamHandle(int):
    """It keeps the caller's stream alive, since a result is freed there long after the call."""

    owner: Any


def default_stream() -> int:
    """The current stream of arrays that belong to no framework."""
    return DEFAULT_STREAM


def current_streams(arrays: Sequence[Any], infos: Sequence[ArrayInfo]) -> list[Callable[[], int]]:
    """What tells each framework's current stream. Ours comes last, so that a framework's own gets the work."""
    getters = {info.kind.current_stream(array) or default_stream: None for array, info in zip(arrays, infos)}
    return sorted(getters, key=lambda getter: getter is default_stream)


@contextmanager
def joined(streams: Sequence[int]) -> Iterator[int]:
    """One of the streams. Work queued on it here follows the earlier work on all, and precedes their later work.

    If some are being captured, only those take part, since a graph cannot wait for work outside it.
    """
    streams = list(dict.fromkeys(streams))
    chosen, *others = [each for each in streams if each != DEFAULT_STREAM and is_capturing(each)] or streams
    for other in others:
        Event(other).hold_up(chosen)
    yield chosen
    for other in others:
        Event(chosen).hold_up(other)
