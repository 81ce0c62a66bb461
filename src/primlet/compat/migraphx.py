"""MIGraphX's device softmax."""

import numbers
from typing import Any

from primlet.core.errors import InvalidArgumentError, shown
from primlet.primitives.functions import softmax as functions

__all__ = ["MigraphxError", "softmax"]


class MigraphxError(InvalidArgumentError, RuntimeError):
    """A failed check. As in MIGraphX, it is a `RuntimeError`."""


def softmax(result: Any, arg: Any, axis: int = 1, *, engine: Any = None, stream: Any = None) -> Any:
    """Write the softmax of `arg` along `axis` to `result`, and return that. Each is addressed by its own strides.

    If `result` is None, it is a new dense array in the dimension order of `arg`, so a packed layout is kept.
    """
    if type(axis) is not int and not isinstance(axis, numbers.Integral):  # the second test alone is slow
        raise MigraphxError(f"axis is {shown(axis)} but must be one integer")
    if arg is None:
        raise MigraphxError("arg is None but must be an array or a Memory; only result may be None")
    try:
        return functions.softmax(arg, axis, out=result, engine=engine, stream=stream)
    except InvalidArgumentError as error:
        raise MigraphxError(str(error)) from None
