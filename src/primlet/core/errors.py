"""The exceptions, and the record of an implementation's refusal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass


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


def is_one_of(value: object, names: Iterable[str]) -> bool:
    """`value in names` for whatever a caller passed. An array would answer `==` with another array."""
    return isinstance(value, str) and value in names


descriptor_observers: list[Callable[[str], None]] = []
"""Told the reason for each refused memory descriptor. This is how `verbose`, a layer above, logs them."""


def bad_descriptor(reason: str, detail: str) -> InvalidArgumentError:
    for observe in descriptor_observers:
        observe(reason)
    return InvalidArgumentError(f"{reason}: {detail}")
