"""What primlet needs from a family of arrays."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc

HOST = "cpu"
CUDA_DEFAULT_STREAMS = range(3)
"""The null stream, the legacy one and the calling thread's. What they name depends on the current context."""


class ArrayInfo(NamedTuple):
    """What is fixed for all arrays with one signature."""

    kind: ArrayKind
    desc: MemoryDesc
    place: Hashable
    """What `Engine` takes to reach the data: `HOST`, a name such as "cuda:0", or the array's own SYCL queue."""
    writable: bool = True
    addressable: bool = True
    """False if `desc` describes a copy, because the array's strides or byte order are beyond a descriptor."""


class SignatureReader(NamedTuple):
    """How C code tells that two arrays of one type have one signature."""

    source: Any
    """What gives the address and the layout: None for the buffer protocol, or a `TorchSource`. A function gives the
    address alone."""
    summarise: Callable[[Any], Any] | None
    """Gives the rest of the signature, if there is any."""
    is_watched: Callable[[], bool] | None = None
    """Tells when the framework is in a state, such as tracing, that only `ArrayKind.signature` can judge."""
    fallback: SignatureReader | None = None
    """It reads an array then, and any that `source` declines."""


class ArrayKind(ABC):
    """One family of arrays. `signature` and `address` run on every call, and the rest once for each signature."""

    out_of_memory: tuple[type[Exception], ...] = (MemoryError,)
    """What its allocator raises then."""
    can_allocate = True
    """If not, results come as `Memory`."""
    follows_graphs = False
    """Whether its framework keeps the memory that a recorded graph uses."""
    can_move = False
    """Whether an array's memory can be freed or replaced while the array lives. `describe` then checks it."""

    def __init__(self, example: Any = None) -> None:  # noqa: B027
        """A kind serves one array type, and may learn what it needs from the first such array."""

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """A cheap key that determines `describe(array)` and `allocator(array, ...)`."""

    @abstractmethod
    def address(self, array: Any) -> int:
        """Where the element with all indices 0 lies."""

    @abstractmethod
    def describe(self, array: Any) -> ArrayInfo: ...

    @abstractmethod
    def allocator(self, like: Any, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
        """Makes uninitialised arrays of this kind, where `like` is. `desc` is dense, and has the `shape`, or (1,).

        `stream` is where they are first written, in the engine's own form, or None for the current one.
        """

    def check_new(self, array: Any) -> None:
        """Raises if the framework's allocator gave only a placeholder."""
        return None

    def signature_reader(self, array: Any) -> SignatureReader:
        return SignatureReader(self.address, self.signature)

    def allocation(self, array: Any) -> Any:
        """The object that owns the array's memory. On a SYCL device it is a dpctl USM memory object."""
        return array

    def pin(self, array: Any) -> Any:
        """What keeps the array's present memory in place, for a view of it that leaves primlet."""
        return array

    def current_stream(self, array: Any) -> Callable[[], int] | None:
        """For an array on an NVIDIA GPU, what tells its framework's current stream: one object for each GPU."""
        return None

    def writer(self, array: Any) -> Callable[[Any], None] | None:
        """What to call on an array that a caller passed as an output, if its framework tracks writes."""
        return None


def tracing_error() -> InvalidArgumentError:
    return InvalidArgumentError(
        "torch is tracing this call, and would record the result's allocation but not the kernel; use primlet.torch, "
        "or wrap the call with torch.library.custom_op"
    )


def strided_desc(shape: Iterable[int], strides: Iterable[int], dtype: Any) -> MemoryDesc:
    return _strided_desc(tuple(shape) or (1,), tuple(strides) or (1,), dtype)


@functools.lru_cache(64)  # a first call describes each array several times, and its result is often like them
def _strided_desc(dims: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> MemoryDesc:
    return MemoryDesc(dims, dtype, strides=strides)
