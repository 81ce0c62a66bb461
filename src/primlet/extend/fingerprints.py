"""What an outside formula computes, as part of its kernels' key in the disk cache.

The text of its own source would not do, since it may call helpers and read constants anywhere, or come from a notebook.
So it runs on symbols, once for each answer that an engine could give it, and the list of its operations is hashed.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError

_BINARY = "add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"
_OTHERS = "lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"


class Recorder:
    """A `Math` that only takes notes."""

    def __init__(self, real: DataType, has_fma: bool, has_exp2: bool) -> None:
        self.real, self.has_fma, self._has_exp2 = real, has_fma, has_exp2
        self.notes: list[str] = []

    def note(self, *parts: object) -> _Symbol:
        self.notes.append(repr(parts))
        return _Symbol(self, len(self.notes))

    def symbols(self, count: int) -> tuple[_Symbol, ...]:
        return tuple(self.note("given") for _ in range(count))

    def exp2_natively(self, value: object) -> _Symbol | None:
        return self.note("exp2", value) if self._has_exp2 else None

    def convert_natively(self, *arguments: object) -> None:
        return None

    def __getattr__(self, name: str) -> Callable[..., _Symbol]:
        return lambda *arguments, **keywords: self.note(name, arguments, keywords)


class _Symbol:
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to this class

    def __init__(self, recorder: Recorder, number: int) -> None:
        self._recorder, self._number = recorder, number

    def __repr__(self) -> str:
        return f"%{self._number}"

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError("a formula cannot branch on a value, since it runs on vectors; use math.where")

    def _apply(self, name: str, *others: object) -> _Symbol:
        return self._recorder.note(name, self, *others)


for _name in (*_BINARY, *(f"r{each}" for each in _BINARY[:4]), *_OTHERS):  # those that every engine has
    setattr(_Symbol, f"__{_name}__", functools.partialmethod(_Symbol._apply, _name))


def fingerprint(run: Callable[[Any], object]) -> str:
    """`run(math)` calls each part of the formula, and returns all that they gave."""
    digest = hashlib.sha256()
    for engine in itertools.product((DataType.F32, DataType.F64), (False, True), (False, True)):
        results = run(recorder := Recorder(*engine))
        digest.update(repr((results, recorder.notes)).encode())
    return digest.hexdigest()
