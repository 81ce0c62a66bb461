"""The exceptions, and the record of an implementation's refusal."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module

_LONGEST_SHOWN = 120


class Error(Exception):
    """The base of every exception that primlet raises."""


class InvalidArgumentError(Error, ValueError):
    """The request is wrong. Nothing was written."""


class EngineError(Error, RuntimeError):
    """The device is absent, or it failed."""


@dataclass(frozen=True)
class Rejection:
    """Why one implementation declined: oneDNN's text as `reason`, and the offending values as `detail`."""

    impl_name: str
    reason: str
    detail: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.impl_name}: {self.reason} ({self.detail})"


class UnimplementedError(Error, NotImplementedError):
    """The request is sound, but nothing implements it. `rejections` holds each implementation's reason."""

    def __init__(self, message: str, rejections: Iterable[Rejection] = ()) -> None:
        super().__init__(message)
        self.rejections = tuple(rejections)


def a_type(value: object) -> str:
    """For a message, such as "a list" or "an int"."""
    name = type(value).__name__
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"


def shown(value: object) -> str:
    """A caller's value for a message. An array's elements would bury the rest of it, and so would a long list's."""
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        return f"an array of shape {tuple(shape)}"
    text = repr(value)
    return text if isinstance(value, str) or (len(text) <= _LONGEST_SHOWN and "\n" not in text) else a_type(value)


def bad_descriptor(reason: str, detail: str) -> InvalidArgumentError:
    import_module("primlet.verbose.events").descriptor_refused(reason)  # by name, since that is a layer above
    return InvalidArgumentError(f"{reason}: {detail}")
