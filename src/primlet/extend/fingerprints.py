"""What an outside formula computes, as part of its kernels' key in the disk cache.

The text of its own source would not do, since it may call helpers and read constants anywhere, or come from a notebook.
So it runs on symbols, once for each answer that an engine could give it, and the list of its operations is hashed.
The symbols also refuse what only some engines could run, such as NumPy's product of a number and a condition.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
import numbers
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.ops import Math

Kind: TypeAlias = Literal["float", "integer", "condition"]

_ARITHMETIC = "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "neg"
_COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"
_NOT_FOR_FLOATS = "floordiv", "mod", "and", "or", "xor", "lshift", "rshift", "invert"
_ADVICE = "a formula has math.abs, math.sqrt, extend.exp, extend.log and the rest of help(extend.Math)"


def require(holds: object, rule: str) -> None:
    if not holds:
        raise InvalidArgumentError(f"bad formula: {rule}")


def require_value(what: str, value: object) -> None:
    require(isinstance(value, _Symbol | numbers.Real), f"{what} is {a_type(value)} but must be one value")


def require_number(what: str, value: object) -> None:
    require_value(what, value)
    require(not _is_condition(value), f"{what} is a condition; make it a number with math.where(condition, 1.0, 0.0)")


class Recorder:
    """A `Math` that only takes notes."""

    def __init__(self, real: DataType, has_fma: bool, has_exp2: bool) -> None:
        self.real, self.has_fma, self._has_exp2 = real, has_fma, has_exp2
        self.notes: list[str] = []

    def note(self, *parts: object, kind: Kind = "float") -> _Symbol:
        self.notes.append(repr(parts))
        return _Symbol(self, len(self.notes), kind)

    def symbols(self, count: int) -> tuple[_Symbol, ...]:
        return tuple(self.note("given") for _ in range(count))

    def where(self, condition: object, if_true: object, if_false: object) -> _Symbol:
        require(_is_condition(condition), "math.where takes a comparison of values first; for constants, use `if`")
        for choice in (if_true, if_false):
            require_value("a choice of math.where", choice)
        return self.note("where", condition, if_true, if_false, kind=_kind_of(if_true, if_false))

    def convert(self, value: object, dtype: DataType) -> _Symbol:
        return self.note("convert", value, dtype, kind="float" if dtype.is_float else "integer")

    def bitcast(self, value: object, dtype: DataType) -> _Symbol:
        return self.note("bitcast", value, dtype, kind="float" if dtype.is_float else "integer")

    def exp2_natively(self, value: object) -> _Symbol | None:
        return self.note("exp2", value) if self._has_exp2 else None

    def convert_natively(self, *arguments: object) -> None:
        return None

    def __getattr__(self, name: str) -> Callable[..., _Symbol]:
        if name.startswith("_"):
            raise AttributeError(name)
        require(hasattr(Math, name), f"there is no math.{name}; {_ADVICE}")

        def function(*arguments: object, **keywords: object) -> _Symbol:
            _, *values = inspect.signature(getattr(Math, name)).bind(self, *arguments, **keywords).args
            for value in values:
                require_number(f"an argument of math.{name}", value)
            return self.note(name, *values, kind=_kind_of(*values))

        return function


class _Symbol:
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to this class

    def __init__(self, recorder: Recorder, number: int, kind: Kind) -> None:
        self._recorder, self._number, self.kind = recorder, number, kind

    def __repr__(self) -> str:
        return f"%{self._number}"

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError("a formula cannot branch on a value, since it runs on vectors; use math.where")

    def _refuse(self, *others: object) -> NoReturn:
        raise InvalidArgumentError(f"bad formula: `**`, `abs` and Python's math module do not take values; {_ADVICE}")

    __pow__ = __rpow__ = __abs__ = __float__ = _refuse

    def _apply(self, name: str, *others: object) -> _Symbol:
        for operand in (self, *others):
            (require_number if name in _ARITHMETIC else require_value)("an operand of an operator", operand)
        kind = _kind_of(self, *others)
        require(kind != "float" or name not in _NOT_FOR_FLOATS, "floats have no `//`, `%`, shifts or bit operators")
        return self._recorder.note(name, self, *others, kind="condition" if name in _COMPARISONS else kind)


for _name in (*_ARITHMETIC, *_COMPARISONS, *_NOT_FOR_FLOATS):  # those that every engine has
    setattr(_Symbol, f"__{_name}__", functools.partialmethod(_Symbol._apply, _name))


def _is_condition(value: object) -> bool:
    return isinstance(value, _Symbol) and value.kind == "condition"


def _kind_of(*values: object) -> Kind:
    """A Python number takes that of the symbol beside it."""
    return next((value.kind for value in values if isinstance(value, _Symbol)), "float")


def fingerprint(run: Callable[[Any], object]) -> str:
    """`run(math)` calls each part of the formula, and returns all that they gave."""
    digest = hashlib.sha256()
    for engine in itertools.product((DataType.F32, DataType.F64), (False, True), (False, True)):
        try:
            results = run(recorder := Recorder(*engine))
        except TypeError as error:
            require("ufunc" not in str(error), f"NumPy's functions do not take values; {_ADVICE}")
            raise
        digest.update(repr((results, recorder.notes)).encode())
    return digest.hexdigest()
