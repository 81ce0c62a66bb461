"""Which clock times an engine, and the memory that it takes."""

from collections.abc import Collection

import primlet as pl
from primlet.bench import cuda_clock, host_clock, sycl_clock
from primlet.bench.benchmark import Benchmark
from primlet.bench.host_memory import require_host_memory
from primlet.bench.timing import Timing

_HOST_BYTES_PER_ELEMENT = 64
"""On the host's clock each contender has an output, and some have temporaries."""


def measure(case: Benchmark, engine: pl.Engine, rounds: int, pace: float, without: Collection[str]) -> Timing:
    """`pace` shortens each turn by that factor. The peers `without` stay out."""
    if engine.device.engine == "cuda":
        return cuda_clock.measure(case, engine, rounds, pace, without)
    return (sycl_clock.measure if is_sycl_gpu(engine) else host_clock.measure)(case, engine, rounds, pace, without)


def require_room(case: Benchmark, engine: pl.Engine, without: Collection[str]) -> None:
    """Raises EngineError if the case does not fit. On `cuda`, torch's allocator says so as the case is measured."""
    if is_sycl_gpu(engine):
        sycl_clock.require_room(case, engine, without)
    elif engine.device.engine != "cuda":
        require_host_memory(_HOST_BYTES_PER_ELEMENT * case.tensors[0].element_count)


def is_sycl_gpu(engine: pl.Engine) -> bool:
    """SYCL's CPU device is on the host's clock: its events cannot time oneDNN and torch, which are its peers."""
    return (engine.device.engine, engine.device.kind) == ("sycl", "gpu")
