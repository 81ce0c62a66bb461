"""The C launcher, built from native/. It trusts its caller to have checked that the operands fit the kernel."""

from collections.abc import Callable, Sequence
from typing import Any

HAS_OPENMP: bool

def cpu_features() -> list[str]: ...
def cache_bytes() -> int:
    """The size of the second cache, or 0 if the system does not say."""

def thread_limit() -> int: ...
def choose_threads(count: int, /) -> None:
    """0 leaves the count to OpenMP and the CPU affinity."""

class Job:
    """A kernel with its fixed arguments, of 8 bytes each. Calling it is a `primlet.engines.runtime.Launcher`."""

    def __init__(
        self,
        code_owner: object,
        address: int,
        fixed_arguments: bytes,
        operand_count: int,
        scalar_count: int,
        units: int,
        most_threads: int,
        most_members: int,
        scratch_bytes: int,
        flushes_denormals: bool,
        /,
    ) -> None: ...
    def __call__(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float], /) -> None: ...

class CudaJob:
    """Kernels that share their parameters, each of which has a slot of 8 bytes. Threads may share it.

    `driver` has the addresses of cuCtxGetCurrent, cuCtxPushCurrent, cuCtxPopCurrent and cuLaunchKernelEx. A launch is
    those of a CUlaunchConfig, whose attributes `owner` keeps alive, and of a CUfunction. Each argument that comes with
    a call has a uint16 in `given_places`, and the `struct` module's letter in `given_types`.
    """

    def __init__(
        self,
        owner: object,
        driver: Sequence[int],
        context: int,
        has_green_context_current: Callable[[], bool],
        launches: tuple[tuple[int, int], ...],
        slots: bytes,
        given_places: bytes,
        given_types: bytes,
        /,
    ) -> None: ...
    def submit(self, stream: int, addresses: Sequence[int], scalars: Sequence[float], /) -> int:
        """The CUresult of the first step that fails, or 0."""

class Repeat:
    """A launcher for arrays like the `examples`. It raises BufferError if it cannot read their layouts.

    Each operand's description is a `SignatureReader`'s two fields; its alignment; the distances from the output's
    address between which their spans meet; and whether it may be the output itself.
    """

    def __init__(
        self,
        launcher: Callable[..., Any],
        descriptions: tuple[tuple[Any, ...], ...],
        examples: tuple[Any, ...],
        allocate: Callable[[], Any] | None,
        note_write: Callable[[Any], None] | None,
        is_watched: Callable[[], bool] | None,
        /,
    ) -> None: ...
    @staticmethod
    def layout_of(source: Any, array: Any, /) -> bytes | None:
        """What a `SignatureReader`'s source tells of an array but its address, as a key. None if it declines."""

    def run(self, scalars: Sequence[float], /, *arrays: Any) -> Any:
        """The output, or None if an array differs, is misaligned or may overlap it, or if `is_watched`."""
