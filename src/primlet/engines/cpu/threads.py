"""How many threads the `cpu` engine uses."""

from __future__ import annotations

from primlet.core.errors import InvalidArgumentError
from primlet.engines import _launcher

_MOST_THREADS = 1024
"""OpenMP ends the process if it cannot start a thread."""


def get_num_threads() -> int:
    """The most threads that a call from this thread would use now. It is 1 in a build without OpenMP."""
    return _launcher.thread_limit()


def set_num_threads(count: int | None) -> None:
    """Use up to `count` threads for each call, from any thread, in place of `OMP_NUM_THREADS` and the CPU affinity.

    None goes back to those. A lower limit from threadpoolctl still holds, and other libraries are not affected.
    """
    if count is not None and not (isinstance(count, int) and 1 <= count <= _MOST_THREADS):
        raise InvalidArgumentError(f"the count is {count!r} but must be an integer from 1 to {_MOST_THREADS}, or None")
    _launcher.choose_threads(count or 0)
