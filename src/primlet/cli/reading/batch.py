"""benchdnn's batch files, expanded into one stream of words."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.grammar.fields import quoted
from primlet.cli.reading.files import located, numbered_lines, require_text
from primlet.core.errors import InvalidArgumentError

MAX_DEPTH = 32
MAX_INCLUDES = 10_000
"""Files that each include the next one twice would otherwise never end."""


class Word(NamedTuple):
    text: str
    place: str | None = None


def words_of(path: str) -> list[Word]:
    """A file's words, without its comments, and with continued ones joined."""
    words: list[Word] = []
    open_end = None
    for place, line in numbered_lines(path):
        with located(place):
            require_text(line)
        for token in itertools.takewhile(lambda token: not token.startswith("#"), line.split()):
            text = token.removesuffix("\\")
            if words and (open_end or not text):
                words[-1] = words[-1]._replace(text=words[-1].text + text)
            else:
                words.append(Word(text, place))
            open_end = place if text != token else None
    if open_end:
        with located(open_end):
            raise InvalidArgumentError("the file ends after a '\\', which needs a word to follow; is it cut off?")
    return words


class BatchExpander:
    """Replaces each `--batch=FILE` by the words of that file."""

    def __init__(self) -> None:
        self._driver = ""
        self._folders: list[str] = []
        self._include_count = 0

    def expanded(self, words: Iterable[Word], open_files: tuple[str, ...] = ()) -> Iterator[Word]:
        for word in words:
            if word.text.startswith("--batch="):
                with located(word.place):
                    path = self._find(word.text.removeprefix("--batch="), open_files)
                    self._admit(path, open_files)
                yield from self.expanded(words_of(path), (*open_files, path))
            else:
                if word.text.removeprefix("--") in DRIVERS:
                    self._driver = word.text.removeprefix("--")
                yield word

    def _find(self, name: str, open_files: tuple[str, ...]) -> str:
        # The nearest folder first: oneDNN's lists for two drivers each have a `shapes_ci` of their own.
        earlier = [*map(os.path.dirname, open_files[::-1]), *self._folders[::-1]]
        folders = dict.fromkeys(folder or "." for folder in (".", *earlier, os.path.join("inputs", self._driver)))
        for folder in folders:
            path = name if folder == "." else os.path.join(folder, name)
            if os.path.exists(path) and not os.path.isdir(path):
                return path
        raise InvalidArgumentError(f"there is no batch file {quoted(name)}; it was looked for in {', '.join(folders)}")

    def _admit(self, path: str, open_files: tuple[str, ...]) -> None:
        if any(os.path.samefile(path, each) for each in open_files):
            raise InvalidArgumentError(f"the batch files include each other: {' > '.join((*open_files, path))}")
        if len(open_files) == MAX_DEPTH:
            raise InvalidArgumentError(f"batch files nest at most {MAX_DEPTH} deep, and {path} would be deeper")
        self._include_count += 1
        if self._include_count > MAX_INCLUDES:
            raise InvalidArgumentError(f"one run includes at most {MAX_INCLUDES} batch files; split the list")
        self._folders = [*(each for each in self._folders if each != os.path.dirname(path)), os.path.dirname(path)]
