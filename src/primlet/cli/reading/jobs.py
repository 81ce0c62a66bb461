"""From benchdnn's words to the list of jobs that they ask for. Nothing runs until all of them are read."""

import difflib
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from primlet.cli.drivers.base import BenchdnnCase
from primlet.cli.drivers.common_options import Option
from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.grammar.fields import quoted
from primlet.cli.reading.batch import BatchExpander, Word
from primlet.cli.reading.files import located
from primlet.cli.reading.options import FILTERS, GLOBALS
from primlet.core.errors import InvalidArgumentError

MAX_CASES = 1_000_000
_ANY_DRIVER = " or ".join(f"--{name}" for name in DRIVERS)


@dataclass(frozen=True)
class Job:
    """A case, and how to run it."""

    index: int
    case: BenchdnnCase
    command: str
    """The words that ask for this case alone."""
    engine: str
    mode: str
    impl: tuple[str, ...]
    skip_impl: tuple[str, ...]
    timing_ms: int
    verbosity: int
    skip_reason: str | None

    def wants(self, name: str) -> bool:
        """Whether --impl and --skip-impl allow the implementation of that name."""
        return any(part in name for part in self.impl or [""]) and not any(part in name for part in self.skip_impl)


class JobList(NamedTuple):
    jobs: list[Job]
    process_count: int


class _Choice(NamedTuple):
    word: str
    """Empty for a default."""
    value: Any


def read_jobs(arguments: Iterable[str]) -> JobList:
    reader = _Reader()
    for word in BatchExpander().expanded(map(Word, arguments)):
        with located(word.place):
            reader.read(word.text)
    if not reader.has_problem:
        raise InvalidArgumentError("no problem is named; give a driver and a shape, as in: --softmax 96x1000")
    return JobList(reader.jobs, reader.globals["jobs"][0].value)


class _Reader:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.has_problem = False
        self.globals = _defaults(GLOBALS)
        self._driver = ""
        self._states = {driver: _defaults(DRIVERS[driver].options + FILTERS) for driver in DRIVERS}
        self._expanded_count = self._matched_count = 0

    @property
    def _lists(self) -> tuple[Option, ...]:
        return DRIVERS[self._driver].options

    def read(self, word: str) -> None:
        if re.fullmatch("-v[0-9]+", word):
            word = f"--verbose={word[2:]}"
        if not word.startswith("-"):
            self._add_problem(word)
        elif word[2:] in DRIVERS:
            self._driver = word[2:]
        elif word == "--reset":
            self._states |= {self._driver: _defaults(self._lists + FILTERS)} if self._driver else {}
        else:
            self._set(word)

    def _set(self, word: str) -> None:
        name, equals, text = word.partition("=")
        known = {f"--{each.name}": each for each in GLOBALS + (self._lists + FILTERS if self._driver else ())}
        if name not in known or not equals:
            raise InvalidArgumentError(self._why_unknown(name, known))
        option = known[name]
        is_list = option not in GLOBALS + FILTERS
        with located(name):
            choices = [_choice(option, item) for item in (text.split(",") if is_list and text else [text])]
            if len(choices) > 1 and "" in text.split(",") and option.default:
                raise InvalidArgumentError(f"{quoted(text)} has an empty item, which only attributes and flags may")
        (self.globals if option in GLOBALS else self._states[self._driver])[option.name] = choices

    def _why_unknown(self, name: str, known: Iterable[str]) -> str:
        if name in (*known, "--batch"):
            return f"{name} needs its value after '=', as in {name}=VALUE"
        if not self._driver:
            return f"{quoted(name)} is not a driver or a global option; begin with {_ANY_DRIVER}"
        closest = difflib.get_close_matches(name, [*known, "--batch", "--reset"], n=1)
        advice = f"did you mean {closest[0]}?" if closest else "see primlet benchdnn --help"
        return f"unknown option {quoted(name)} for --{self._driver}; {advice}"

    def _add_problem(self, word: str) -> None:
        if not self._driver:
            raise InvalidArgumentError(f"the problem {quoted(word)} needs {_ANY_DRIVER} before it")
        driver = DRIVERS[self._driver]
        shapes = driver.shapes_of(re.split("_?n", word, maxsplit=1)[0] if word[:1].isdigit() else word)
        self.has_problem = True
        state, names = self._states[self._driver], [option.name for option in self._lists]
        self._expanded_count += math.prod(len(state[name]) for name in names)
        if self._expanded_count > MAX_CASES:
            raise InvalidArgumentError(f"this makes {self._expanded_count} cases; one run holds at most {MAX_CASES}")
        settings = {name: choice.value for name, (choice, *_) in (self.globals | state).items()}
        leading = [f"--{self._driver}", *(self.globals[name][0].word for name in ("engine", "mode"))]
        trailing = [state["impl"][0].word, state["skip-impl"][0].word, word]
        for choices in itertools.product(*(state[name] for name in names)):
            case_words = [choice.word for choice in choices]
            command = " ".join(filter(None, leading + case_words + trailing))
            if settings["match"].search(command):
                if self._matched_count in settings["range"]:
                    values = settings | {name: choice.value for name, choice in zip(names, choices)}
                    self._add_job(
                        driver.from_options(values, *shapes), values, command, identity=f"{case_words} {word}"
                    )
                self._matched_count += 1

    def _add_job(self, case: BenchdnnCase, values: Mapping[str, Any], command: str, identity: str) -> None:
        job = Job(
            index=self._matched_count,
            case=case,
            command=command,
            engine=values["engine"].name,
            mode=values["mode"],
            impl=values["impl"],
            skip_impl=values["skip-impl"],
            timing_ms=values["max-ms-per-prb"],
            verbosity=values["verbose"],
            skip_reason=_left_out(case, values, identity) or case.skip_reason(values),
        )
        self.jobs.append(job)


def _defaults(options: Sequence[Option]) -> dict[str, list[_Choice]]:
    return {option.name: [_choice(option, "")] for option in options}


def _choice(option: Option, text: str) -> _Choice:
    word = "" if text in ("", option.default) else f"--{option.name}={text}"
    return _Choice(word, option.parse(text or option.default))


def _left_out(case: BenchdnnCase, values: Mapping[str, Any], identity: str) -> str | None:
    """The draw depends on the case and the seed alone, so every engine and every list samples alike."""
    digest = hashlib.blake2b(ascii((values["seed"], identity)).encode(), digest_size=4).digest()
    if int.from_bytes(digest) >= values["sample"] * 2**32:
        return "not in the sample"
    if values["max-elements"] is not None and case.element_count > values["max-elements"]:
        return "over --max-elements"
    return None
