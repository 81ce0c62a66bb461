"""Reading a number, a list or a name from whatever a caller passed."""

import numbers
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, shown

_FLOAT_NAMES = tuple(dtype.numpy_name for dtype in DataType if dtype.is_float)  # bf16 and f8 are not `Real`


class _LongInteger(float):
    """An integer that a float rounds. `int` gives it back whole, for the kernels that compute with integers."""

    def __init__(self, whole: int) -> None:
        self._whole = whole

    def __int__(self) -> int:
        return self._whole

    def __repr__(self) -> str:
        return repr(self._whole)

    def __eq__(self, other: object) -> bool:
        return self._whole == (other._whole if isinstance(other, _LongInteger) else other)

    def __hash__(self) -> int:
        return hash(self._whole)


def real_number(name: str, value: Any) -> float:
    """`value` as a float, if it is a Python or NumPy number."""
    if type(value) is float or (type(value) is int and abs(value) < 2**53):  # the checks below are slow
        return float(value)
    if not isinstance(value, numbers.Real) and type(value).__name__ not in _FLOAT_NAMES:
        raise InvalidArgumentError(f"{name} is {shown(value)} but must be a real number")
    try:
        is_rounded = isinstance(value, numbers.Integral | _LongInteger) and float(value) != int(value)
        return _LongInteger(int(value)) if is_rounded else float(value)
    except OverflowError:
        raise InvalidArgumentError(f"{name} is too large for a float; pass a number below 1e308") from None


def listed(values: Any) -> tuple[Any, ...] | None:
    """The entries of a list or any other iterable, or None for text, a mapping or a single value."""
    try:
        entries = iter(values)
    except TypeError:
        return None
    return None if isinstance(values, str | Mapping) else tuple(entries)


def is_one_of(value: object, names: Iterable[str]) -> bool:
    """`value in names` for whatever a caller passed. An array would answer `==` with another array."""
    return isinstance(value, str) and value in names


def checked_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InvalidArgumentError(f"{name} is {shown(value)} but must be True or False")
    return bool(value)


def size_from_environment(variable: str, default: int) -> int:
    """In bytes, from a variable that counts megabytes."""
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        warnings.warn(f"{variable}: ignoring {text!r}, which is not a whole number", stacklevel=1)
    return int(text) << 20 if text.isdecimal() else default
