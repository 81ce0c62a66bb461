"""The events that primlet reports, each as one of oneDNN's verbose lines."""

import os
import sys
from types import FrameType

from primlet.core.errors import Rejection
from primlet.verbose.formats import Info
from primlet.verbose.reasons import Reason
from primlet.verbose.settings import Flag
from primlet.verbose.sinks import emit

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def source_of(frame: FrameType) -> tuple[str, int]:
    """A frame's file, within the package if it is ours, and its line."""
    path = frame.f_code.co_filename
    start = os.path.dirname(_PACKAGE if path.startswith(_PACKAGE + os.sep) else path)
    return os.path.relpath(path, start or None), frame.f_lineno


def executed(info: Info, milliseconds: float, started: float) -> None:
    _profile(Flag.PROFILE_EXEC, "exec", info, milliseconds, started)


def created(info: Info, milliseconds: float, started: float, *, cache_hit: bool) -> None:
    _profile(Flag.PROFILE_CREATE, "create:cache_hit" if cache_hit else "create:cache_miss", info, milliseconds, started)


def rejected(info: Info, rejection: Rejection) -> None:
    why = _one_line(f"{rejection.reason}: {rejection.detail.replace(',', '')}")  # a comma would start a field
    text = f"primitive,create:dispatch,{info.primitive},{info},{why},{rejection.file}:{rejection.line}"
    fields = {"event": "create:dispatch", **info._asdict(), "reason": rejection.reason, "detail": rejection.detail}
    emit(Flag.DISPATCH, info.primitive, text, dict(fields))


def creation_refused(kind: str, reason: str, source: tuple[str, int]) -> None:
    _message(Flag.CHECK, "primitive", "create:check", kind, reason, source)


def execution_check_failed(reason: str, source: tuple[str, int]) -> None:
    _message(Flag.CHECK, "primitive", "exec:check", "primitive", reason, source)


def unused_argument(name: str) -> None:
    execution_check_failed(Reason.UNUSED_ARGUMENT.format(name), source_of(sys._getframe(1)))


def error(component: str, message: str) -> None:
    _message(Flag.ERROR, "primitive", "error", component, message, source_of(sys._getframe(1)))


def warning(component: str, message: str) -> None:
    _message(Flag.WARN, "primitive", "warning", component, message, source_of(sys._getframe(1)))


def descriptor_refused(reason: str) -> None:
    _message(Flag.CHECK, "common", "create:check", "memory", reason, source_of(sys._getframe(2)))


def _profile(flag: Flag, event: str, info: Info, milliseconds: float, started: float) -> None:
    fields = {"event": event, **info._asdict(), "milliseconds": milliseconds}
    emit(flag, info.primitive, f"primitive,{event},{info},{milliseconds:g}", fields, started)


def _one_line(text: str) -> str:
    return text.encode("unicode_escape").decode()  # a driver's text or a path may hold line breaks


def _message(flag: Flag, api: str, event: str, component: str, message: str, source: tuple[str, int]) -> None:
    shown = "lnorm" if (event, component) == ("create:check", "layer_normalization") else component  # as in oneDNN
    text = f"{api},{event},{shown},{_one_line(message)},{source[0]}:{source[1]}"
    emit(flag, component, text, {"event": event, "primitive": component, "reason": message})
