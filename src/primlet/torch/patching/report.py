"""What `patch` did."""

import re
from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class PatchEntry:
    """One piece of a model: its path, its class, and what it became or why it was left."""

    name: str
    type_name: str
    detail: str


@dataclass(frozen=True, repr=False)
class PatchReport:
    """The pieces that `patch` replaced, and the candidates that it left. Print it to read it."""

    replaced: tuple[PatchEntry, ...]
    left: tuple[PatchEntry, ...]

    def __repr__(self) -> str:
        if not (self.replaced or self.left):
            return "nothing to replace: the model has no norm, gated block, cross-entropy or generate method"
        sections = {"replaced": _rows(self.replaced), "left": _rows(self.left)}
        every = [row for rows in sections.values() for row in rows]
        name_width, type_width = (max((len(row[column]) for row in every), default=0) for column in (0, 1))
        lines = []
        for (title, rows), entries in zip(sections.items(), (self.replaced, self.left)):
            lines.append(f"{title}: {len(entries)}")
            lines += [f"  {name:{name_width}}  {kind:{type_width}}  {detail}" for name, kind, detail in rows]
        return "\n".join(lines)


def _rows(entries: tuple[PatchEntry, ...]) -> list[tuple[str, str, str]]:
    """The layers of a stack share one row where they fared alike."""
    groups = defaultdict(list)
    for entry in entries:
        groups[re.sub(r"(?<![^.])\d+(?![^.])", "*", entry.name), entry.type_name, entry.detail].append(entry.name)
    return [
        (f"{pattern} ({len(names)})" if len(names) > 1 else names[0] or "(the model)", type_name, detail)
        for (pattern, type_name, detail), names in groups.items()
    ]
