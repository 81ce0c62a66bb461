"""Small tables, for a terminal and for a notebook."""

from collections.abc import Sequence
from typing import NamedTuple

_LEFT = 'style="text-align: left"'  # notebooks align cells to the right


class Table(NamedTuple):
    """A heading over rows of a name and a text."""

    heading: str
    rows: Sequence[tuple[str, str]]

    def text(self) -> str:
        width = max(len(name) for name, _ in self.rows)
        return "\n".join([self.heading, *(f"  {name:{width}}  {text}" for name, text in self.rows)])

    def html(self) -> str:
        from html import escape  # its table of entities is slow to import

        rows = "".join(
            f"<tr><td {_LEFT}><code>{escape(name)}</code></td><td {_LEFT}>{escape(text)}</td></tr>"
            for name, text in self.rows
        )
        heading = f'<tr><th colspan="2" {_LEFT}>{escape(self.heading)}</th></tr>'
        return f"<table><thead>{heading}</thead><tbody>{rows}</tbody></table>"
