"""Keeps the SIGSEGV handler of Intel's GPU driver in place.

While shared USM is on the GPU, its pages on the host are protected, and the driver brings them back when an access
faults. `faulthandler.enable()` replaces the driver's handler with one that ends the process, and `disable()` may put
back the default. Any other library's handler is left alone, since that library may need it.
"""

from __future__ import annotations

import ctypes
import os
import signal
from ctypes import byref, c_char_p, c_void_p

_DRIVERS = b"libze_intel_gpu", b"libigdrcl"
_libc = ctypes.PyDLL(None)


class _Action(ctypes.Structure):
    """`struct sigaction` on x86-64 Linux."""

    _fields_ = (("handler", c_void_p), ("mask_flags_and_restorer", ctypes.c_byte * 144))


class _Origin(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("path", c_char_p), ("base", c_void_p), ("symbol", c_char_p), ("symbol_address", c_void_p))


_drivers_action: _Action | None = None


def note_drivers_handler() -> None:
    """Call this once the drivers are loaded."""
    global _drivers_action
    action = _current_action()
    if os.path.basename(_origin(action.handler).path or b"").startswith(_DRIVERS):
        _drivers_action = action


def restore_drivers_handler() -> None:
    if _drivers_action is None or (handler := _current_action().handler) == _drivers_action.handler:
        return
    if handler is None or _origin(handler).base == _origin(ctypes.pythonapi.Py_Initialize).base:
        _libc.sigaction(signal.SIGSEGV, byref(_drivers_action), None)


def _current_action() -> _Action:
    _libc.sigaction(signal.SIGSEGV, None, byref(action := _Action()))
    return action


def _origin(function: object) -> _Origin:
    _libc.dladdr(ctypes.cast(function, c_void_p), byref(origin := _Origin()))  # type: ignore[arg-type]
    return origin
