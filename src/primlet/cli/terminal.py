"""Lines, tables and progress bars. Whatever they are given is shown as text, never as markup or control codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

_UNWRAPPED = 1 << 16
"""The width of a table that goes to a file or a pipe, where one row is best on one line."""


def printable(text: str) -> str:
    """`text` with each control character, line breaks too, spelled as its escape."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def complain(message: str) -> None:
    print(f"primlet: {printable(message)}", file=sys.stderr, flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: int = 0) -> None:
    """The first `numeric` columns are aligned to the right. Only the last is wrapped to fit a terminal."""
    columns = [
        Column(heading, justify="right" if place < numeric else "left", no_wrap=True, overflow="fold")
        for place, heading in enumerate(headings)
    ]
    columns[-1].no_wrap = False
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


@contextmanager
def progress(total: int, description: str) -> Iterator[Callable[[], None]]:
    """A bar on standard error, if that is a terminal, and the function that advances it by one."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task(description, total=total)
    with bar if sys.stderr.isatty() else nullcontext():
        yield lambda: bar.advance(task)
