"""The CUDA driver, with its failures as `EngineError`."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from primlet.core.arrays.kind import CUDA_DEFAULT_STREAMS
from primlet.core.errors import EngineError

OLDEST_DRIVER = 12010
"""CUDA 12.1, which brought the PTX that we write. native/cuda_job.c declares its functions as that version has them."""

_LOG_BYTES = 1 << 14
_GREEN_CONTEXTS_FROM = 12040
_ELAPSED_TIME = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p, ctypes.c_void_p)

_ADVICE = {
    cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY: "; free some device memory, such as a framework's cache, and call again",
    cu.CUresult.CUDA_ERROR_NOT_INITIALIZED: "; CUDA does not survive a fork, so start workers with the 'spawn' method",
    cu.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION: "; install a driver for CUDA 12.1 or later",
    cu.CUresult.CUDA_ERROR_JIT_COMPILER_NOT_FOUND: "; the driver's libnvidia-ptxjitcompiler.so.1 must be installed too",
}


def failure(status: cu.CUresult) -> EngineError:
    return EngineError(f"the CUDA driver answered {status.name}{_ADVICE.get(status, '')}")


def checked(answer: tuple[Any, ...]) -> Any:
    """The value in a driver call's answer, if it has one."""
    if answer[0] is not cu.CUresult.CUDA_SUCCESS:
        raise failure(answer[0])
    return answer[1] if len(answer) > 1 else None


def initialise() -> int:
    """Returns the number of GPUs."""
    try:
        checked(cu.cuInit(0))
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise EngineError(f"the cuda engine found no NVIDIA GPU with a driver ({reason})") from error
    if (version := checked(cu.cuDriverGetVersion())) < OLDEST_DRIVER:
        raise EngineError(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and the cuda engine needs 12.1 "
            "or later; install driver 530 or a newer one"
        )
    return int(checked(cu.cuDeviceGetCount()))


def device_name(index: int) -> str:
    return str(checked(cu.cuDeviceGetName(256, index)).partition(b"\0")[0].decode())


def attribute(index: int, name: str) -> int:
    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), index)))


def capability(index: int) -> tuple[int, int]:
    return attribute(index, "COMPUTE_CAPABILITY_MAJOR"), attribute(index, "COMPUTE_CAPABILITY_MINOR")


def entry_point(name: str) -> int:
    """The address of a driver function, for C to call."""
    flags = cu.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    return int(checked(cu.cuGetProcAddress(name.encode(), OLDEST_DRIVER, flags.value)))


def load_ptx(ptx: bytes) -> cu.CUmodule:
    """The driver compiles it for the current context's GPU, and keeps the machine code in a disk cache of its own."""
    log = bytearray(_LOG_BYTES)
    options = [cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    status, module = cu.cuModuleLoadDataEx(ptx + b"\0", len(options), options, [log, len(log)])
    if status is not cu.CUresult.CUDA_SUCCESS:
        text = log.partition(b"\0")[0].decode(errors="replace").strip()
        raise EngineError(f"a kernel did not compile: {failure(status)}. Its log: {text or 'empty'}")
    return module


@contextmanager
def current(context: cu.CUcontext) -> Iterator[None]:
    """Work in `context`, and give the thread back its own, so that a framework's current device does not change."""
    checked(cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@contextmanager
def outside_capture() -> Iterator[None]:
    """Allow calls, such as loading a kernel, that would otherwise spoil a graph capture that is under way."""
    mode = checked(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(mode)


def is_capturing(stream: int) -> bool:
    return checked(cu.cuStreamIsCapturing(stream)) is not cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


def is_green(stream: int) -> bool:
    """Whether it belongs to a green context, which has part of a GPU. A default stream is the current context's."""
    if not _has_green_contexts() or (int(stream) in CUDA_DEFAULT_STREAMS and not int(checked(cu.cuCtxGetCurrent()))):
        return False
    return int(checked(cu.cuStreamGetGreenCtx(stream))) != 0


@functools.cache
def _has_green_contexts() -> bool:
    return bool(checked(cu.cuDriverGetVersion()) >= _GREEN_CONTEXTS_FROM)


class Event:
    """The point that a stream has been given work up to. Make it in that stream's context."""

    def __init__(self, stream: int, *, timed: bool = False) -> None:
        flags = cu.CUevent_flags.CU_EVENT_DEFAULT if timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = checked(cu.cuEventCreate(flags.value))
        weakref.finalize(self, cu.cuEventDestroy, self.handle).atexit = False
        checked(cu.cuEventRecord(self.handle, stream))

    def is_done(self) -> bool:
        with outside_capture():
            return cu.cuEventQuery(self.handle)[0] is not cu.CUresult.CUDA_ERROR_NOT_READY

    def hold_up(self, stream: int) -> None:
        """Make the later work on another stream wait for this point."""
        checked(cu.cuStreamWaitEvent(stream, self.handle, 0))

    def wait(self) -> None:
        checked(cu.cuEventSynchronize(self.handle))

    def milliseconds_since(self, earlier: Event) -> float:
        """Waits for this event. cuda-bindings' own function would need a driver for CUDA 12.8."""
        self.wait()
        elapsed_time = _ELAPSED_TIME(entry_point("cuEventElapsedTime"))
        milliseconds = ctypes.c_float()
        checked((cu.CUresult(elapsed_time(milliseconds, int(earlier.handle), int(self.handle))),))
        return milliseconds.value
