"""What every engine implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from primlet.core.arrays.host import HostArray
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.device_info import DeviceInfo
from primlet.core.plan import Plan
from primlet.verbose.sinks import printer

MOST_KERNELS = 1024
"""How many loaded kernels an engine keeps, besides those that a primitive holds."""

Launcher: TypeAlias = Callable[[Sequence[Any], Sequence[int], Sequence[float]], float | None]
"""Takes the arrays, their addresses and the scalars, each in the plan's order. Arrays beyond the plan's operands take
part only in the ordering of work."""


class StreamLauncher(NamedTuple):
    """A `Launcher` that only submits to the current stream. native/launch.c reads its fields, and skips its call."""

    current_stream: Callable[[], int]
    submit: Callable[[int, Sequence[int], Sequence[float]], None]
    """C runs a `CudaJob` itself."""

    def __call__(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> None:
        self.submit(self.current_stream(), addresses, scalars)


class Executable(Protocol):
    """A compiled plan. It is immutable."""

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        """A launcher for arrays like these. If `timed`, it waits and returns the device's milliseconds."""


class Runtime(ABC):
    """One device, as one engine family drives it."""

    def __init__(self, name: str, device: DeviceInfo, *, place: Hashable, runtime_name: str) -> None:
        self.name, self.device, self.place = name, device, place
        printer.announce(device.kind, runtime_name, f"name:{name},compiler:{device.compiler},device:{device.name}")

    def reaches(self, place: Any) -> bool:
        """Whether kernels can use arrays that lie at `place`."""
        return bool(place == self.place)

    @abstractmethod
    def native_stream(self, stream: Any) -> Any:
        """A caller's `stream=` in the form that `bind` takes. Raises unless work can be queued on it."""

    @abstractmethod
    def compile(self, plan: Plan) -> Executable: ...

    @abstractmethod
    def allocate(self, byte_count: int) -> Any:
        """An uninitialised array of bytes, aligned for any access."""

    @abstractmethod
    def mapped(self, address: int, byte_count: int, *, read: bool, write: bool) -> AbstractContextManager[HostArray]:
        """Bytes of an array at `place` on the host, after all work on it. Changes last only if `write` is set."""

    @abstractmethod
    def wait(self) -> None: ...
