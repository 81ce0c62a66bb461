"""Text files as people save them, and errors that say where."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from primlet.core.errors import InvalidArgumentError

STANDARD_INPUT = "-"
_BYTE_ORDER_MARK = "\ufeff"


@contextmanager
def located(place: str | None) -> Iterator[None]:
    """Errors inside the block begin with `place`. None stands for the command line."""
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{place}: {error}" if place else str(error)) from None


@contextmanager
def file_errors(action: str, path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"cannot {action} {path}: {error.strerror}") from None


def require_text(line: str) -> None:
    if "\0" in line:
        raise InvalidArgumentError(
            "the line holds a NUL, so it is not text; unpack the file if it is compressed, or save all of it as UTF-8"
        )


def numbered_lines(path: str) -> Iterator[tuple[str, str]]:
    """FILE:NUMBER and each line, with any ending as "\\n". UTF-16 is what Windows PowerShell's `>` writes."""
    with (
        file_errors("read", path),
        nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as source,
    ):
        buffered = io.BufferedReader(source)  # type: ignore[type-var]
        is_utf16 = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(buffered, "utf-16" if is_utf16 else "utf-8", errors="replace") as text:
            for number, line in enumerate(text, start=1):
                yield f"{path}:{number}", line.replace(_BYTE_ORDER_MARK, "")  # joined files have several
