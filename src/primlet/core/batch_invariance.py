"""The process-wide switch that gives every row primitive the attribute `batch_invariant`."""

import os
import warnings
from collections.abc import Callable

from primlet.core.arguments import checked_flag

on_change: list[Callable[[], None]] = []
"""For the caches of calls, whose keys do not hold the switch."""


def _from_environment() -> bool:
    text = os.environ.get("PRIMLET_BATCH_INVARIANT", "").strip()
    if text not in ("", "0", "1"):
        warnings.warn(f"PRIMLET_BATCH_INVARIANT is {text!r} but must be 0 or 1, so it counts as 1", stacklevel=2)
    return text not in ("", "0")


_is_on = _from_environment()


def get_batch_invariant() -> bool:
    """Whether every row's result has the same bits in any batch. `PRIMLET_BATCH_INVARIANT=1` starts it as True."""
    return _is_on


def set_batch_invariant(enabled: bool) -> None:
    """Give a row's result the same bits in any batch, in all later calls and descriptors, on every thread."""
    global _is_on
    if checked_flag("enabled", enabled) != _is_on:
        _is_on = bool(enabled)
        for forget in on_change:
            forget()
