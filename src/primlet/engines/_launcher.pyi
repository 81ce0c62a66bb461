"""The C launcher, built from native/. It trusts its caller to have checked that the operands fit the kernel."""

from collections.abc import Callable, Hashable, Sequence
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

def cached_function(
    form: tuple[Any, ...], entries: dict[Hashable, Any], is_bypassed: Callable[[], bool], miss: Callable[..., Any], /
) -> Callable[..., Any]:
    """It runs the entry for its arguments, or passes them to `miss`. primitives/call_cache.py has the records."""

def key_of(form: tuple[Any, ...], /, *arguments: Any) -> tuple[Any, ...] | None:
    """Such a function's key, and then the arrays and run-time numbers among the arguments. None if they have no key."""

def layout_of(source: Any, array: Any, /) -> bytes | None:
    """What a `SignatureReader`'s source tells of an array besides its address. None if it declines the array."""
