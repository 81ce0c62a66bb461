"""`Engine`, and how a name or a queue leads to a device."""

import contextlib
import re
import sys
from typing import Any, Self

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, InvalidArgumentError, shown
from primlet.core.once import once
from primlet.engines.cpu.isa import best_level
from primlet.engines.cpu.runtime import CpuRuntime, describe_cpu
from primlet.engines.cuda import devices as cuda_devices
from primlet.engines.runtime import Runtime
from primlet.engines.sycl import devices as sycl_devices
from primlet.verbose.sinks import printer

_CUDA_NAME = re.compile(r"cuda(?::([0-9]{1,9}))?")
_SYCL_NAME = re.compile(r"sycl(?::(gpu|cpu|opencl:gpu))?(?::([0-9]{1,9}))?")

sycl_devices.expose_cpu_device()
printer.describe_cpu = describe_cpu


class Engine:
    """A device to run on.

    `spec` is "cpu"; "sycl", for an Intel GPU if there is one and else Intel's OpenCL CPU device; "sycl:gpu",
    "sycl:cpu" or "sycl:gpu:1", for exactly that; "sycl:opencl:gpu", for an Intel GPU through OpenCL instead of Level
    Zero; a `dpctl.SyclQueue`; or "cuda" or "cuda:1", for an NVIDIA GPU. An absent device is an `EngineError`.
    """

    def __init__(self, spec: Any = "cpu") -> None:
        self._runtime = runtime_of(spec)

    @property
    def name(self) -> str:
        """The name that gives this very device, such as "sycl:cpu"."""
        return self._runtime.name

    @property
    def device(self) -> DeviceInfo:
        """The properties that implementations decide by."""
        return self._runtime.device

    def wait(self) -> None:
        """Return once all work that primlet has queued on this engine is done."""
        self._runtime.wait()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and other._runtime is self._runtime

    def __hash__(self) -> int:
        return hash(self._runtime)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """By name. A SYCL queue means nothing to another process, so there it is the device's default queue."""
        return Engine, (self.name,)

    def __repr__(self) -> str:
        return f"<Engine {self.name}: {self.device.name}>"


def list_engines() -> list[Engine]:
    """An engine for each device that works here. `Engine(name)` says why any other does not."""
    engines = [Engine("cpu")]
    with contextlib.suppress(EngineError):
        for device in sycl_devices.usable_devices():
            with contextlib.suppress(EngineError):
                engines.append(Engine(sycl_devices.default_queue(device)))
    with contextlib.suppress(EngineError):
        engines += [Engine(f"cuda:{index}") for index in range(cuda_devices.device_count())]
    return engines


def runtime_of(spec: Any) -> Runtime:
    if isinstance(spec, Engine):
        return spec._runtime
    if isinstance(spec, Runtime):
        return spec
    if isinstance(spec, str):
        return _named_runtime(spec)
    if "dpctl" in sys.modules and isinstance(spec, sys.modules["dpctl"].SyclQueue):
        return _sycl_runtime(spec)
    raise InvalidArgumentError(f"the engine is {shown(spec)} but must be an Engine, its name or a dpctl queue")


def sycl_queue(engine: Engine) -> Any:
    """The dpctl queue behind a `sycl` engine."""
    return engine._runtime.place


def import_cuda_array(exporter: Any) -> Any:
    """A DLPack exporter's array on an NVIDIA GPU, without a copy."""
    cuda_devices.device_count()  # which says what is missing, where the import would only fail
    from primlet.engines.cuda.arrays import CudaArray

    return CudaArray.imported(exporter)


@once()
def _named_runtime(name: str) -> Runtime:
    if name == "cpu":
        return CpuRuntime(best_level())
    if match := _SYCL_NAME.fullmatch(name):
        return _sycl_runtime(sycl_devices.default_queue(sycl_devices.named(match[1], int(match[2] or 0))))
    if match := _CUDA_NAME.fullmatch(name):
        return _cuda_runtime(int(match[1] or 0))
    raise InvalidArgumentError(f"there is no engine named {name!r}; use 'cpu', 'sycl', 'sycl:gpu', 'cuda' or 'cuda:1'")


@once()
def _cuda_runtime(index: int) -> Runtime:
    device = cuda_devices.describe(index)
    from primlet.engines.cuda.runtime import CudaRuntime

    return CudaRuntime(index, device)


@once()
def _sycl_runtime(queue: Any) -> Runtime:
    name, device = sycl_devices.identify(queue.sycl_device)
    from primlet.engines.sycl.runtime import SyclRuntime

    return SyclRuntime(name, queue, device)
