"""Keeps the SIGSEGV handler of Intel's GPU driver in place.

While shared USM is on the GPU, its pages on the host are protected, and the driver brings them back when an access
faults. `faulthandler.enable()` replaces the driver's handler with one that ends the process, and `disable()` may put
back the default. Any other library's handler is left alone, since that library may need it.
"""

import ctypes
import functools
import os
import signal
from ctypes import byref, c_char_p, c_void_p

_DRIVERS = b"libze_intel_gpu", b"libigdrcl"
_IN_PYTHON = ctypes.cast(ctypes.pythonapi.Py_Initialize, c_void_p).value
_libc = ctypes.PyDLL(None)


class _Action(ctypes.Structure):
    """`struct sigaction` on x86-64 Linux."""

    _fields_ = (("handler", c_void_p), ("mask_flags_and_restorer", ctypes.c_byte * 144))


class _Origin(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("path", c_char_p), ("base", c_void_p), ("symbol", c_char_p), ("symbol_address", c_void_p))


_drivers_action: _Action | None = None


def keep_drivers_handler() -> None:
    """Takes note of it while it is in place, which it first is once a GPU has a queue, and else puts it back."""
    global _drivers_action
    _libc.sigaction(signal.SIGSEGV, None, byref(action := _Action()))
    owner = _file_of(action.handler)
    if os.path.basename(owner).startswith(_DRIVERS):
        _drivers_action = action
    elif _drivers_action and (not action.handler or owner == _file_of(_IN_PYTHON)):
        _libc.sigaction(signal.SIGSEGV, byref(_drivers_action), None)


@functools.cache
def _file_of(address: int | None) -> bytes:
    _libc.dladdr(c_void_p(address), byref(origin := _Origin()))
    return origin.path or b""
