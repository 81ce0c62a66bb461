"""The rules for the names that another package brings."""

import keyword
import re
from collections.abc import Container

from primlet.core.errors import InvalidArgumentError, shown


def check_name(what: str, name: object, taken: Container[str], pattern: str = r"[a-z][a-z0-9_]*") -> None:
    """A name goes into verbose lines, whose fields it must not break, and some become a function's parameters."""
    if not isinstance(name, str) or not re.fullmatch(pattern, name) or keyword.iskeyword(name):
        raise InvalidArgumentError(f"{what} is named {shown(name)}, but a name must match {pattern}")
    if name in taken:
        raise InvalidArgumentError(f"{what} is named {name!r}, which is taken; choose another name")
