"""New arrays of a caller's own kind, for results and workspaces."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from primlet.core.arrays.kind import HOST
from primlet.core.arrays.registry import kind_of
from primlet.core.errors import EngineError
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.memory import Memory


def allocator(like: Any, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
    """Only a `Memory` can hold a blocked layout. It also serves for kinds that cannot make arrays."""
    kind = kind_of(like)
    place = kind.describe(like).place
    if desc.blocks or not kind.can_allocate:
        return partial(Memory, desc, like.engine if isinstance(like, Memory) else place)
    allocate_unchecked = kind.allocator(like, shape, desc, stream if place != HOST else None)
    if not kind.out_of_memory:
        return allocate_unchecked

    def allocate() -> Any:
        try:
            array = allocate_unchecked()
        except kind.out_of_memory as error:
            raise EngineError(
                f"there is no memory for the result's {desc.size} bytes; free some, or pass out="
            ) from error
        if kind.can_move:
            kind.check_new(array)
        return array

    allocate.__wrapped__ = allocate_unchecked  # type: ignore[attr-defined]
    return allocate
