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

def run_job(job: tuple[Any, ...], stream: int | None, addresses: Sequence[int], scalars: Sequence[float], /) -> int:
    """Runs a cpu `Job`, which has no stream, or submits a `CudaJob`. Returns the first CUresult that is not 0."""

def cached_function(
    form: tuple[Any, ...], entries: dict[Hashable, Any], is_bypassed: Callable[[], bool], miss: Callable[..., Any], /
) -> Callable[..., Any]:
    """It runs the entry for its arguments, or passes them to `miss`. primitives/call_cache.py has the records."""

def key_of(form: tuple[Any, ...], /, *arguments: Any) -> tuple[Any, ...] | None:
    """Such a function's key, and then the arrays and run-time numbers among the arguments. None if they have no key."""

def layout_of(source: Any, array: Any, /) -> bytes | None:
    """What a `SignatureReader`'s source tells of an array besides its address. None if it declines the array."""
