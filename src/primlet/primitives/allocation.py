"""New arrays of a caller's own kind, for results and workspaces."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from primlet.core.arrays.kind import HOST, ArrayKind
from primlet.core.arrays.registry import kind_of
from primlet.core.errors import EngineError
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.memory import Memory


class Allocation(NamedTuple):
    """native/launch.c reads the first three fields. If it cannot use an array, `new_array` says why."""

    allocate: Callable[[], Any]
    array_type: type | None
    source: Any
    """A `SignatureReader`'s."""
    kind: ArrayKind
    size: int

    def new_array(self) -> Any:
        try:
            array = self.allocate()
        except self.kind.out_of_memory as error:
            raise EngineError(
                f"there is no memory for the result's {self.size} bytes; free some, or pass out="
            ) from error
        self.kind.check_new(array)
        return array


def allocated(like: Any, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> tuple[Any, Allocation]:
    """An array, and how to make more. Only a `Memory` holds a blocked layout, or serves kinds that cannot make any."""
    kind = kind_of(like)
    place = kind.describe(like).place
    if desc.blocks or not kind.can_allocate:
        allocate: Callable[[], Any] = partial(Memory, desc, like.engine if isinstance(like, Memory) else place)
        array = allocate()
    else:
        allocate = kind.allocator(like, shape, desc, stream if place != HOST else None)
        array = Allocation(allocate, None, None, kind, desc.size).new_array()
    kind = kind_of(array)
    return array, Allocation(allocate, type(array), kind.signature_reader(array).source, kind, desc.size)
