"""Steps: what a kernel does to each value after it is loaded, or before it is stored.

A step is written for one value, and reads other operands at that value's place. It is a frozen dataclass that holds
names but no run-time numbers, since its `repr` is part of a kernel's key.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Call, Math, Value
from primlet.kernels.formulas.elementary import filled_like


def is_counter(name: str) -> bool:
    """A *counter* is an operand with strides but no memory. Its value is its offset, from a start that is an argument.

    This is how a step learns an element's index, however the kernel has merged and ordered the dimensions.
    """
    return name.startswith("#")


def number_name(operand: str) -> str:
    """The argument that holds an operand which was given as a number."""
    return f"{operand}="


def counter(dims: Sequence[int], strides: Sequence[int] | None = None) -> MemoryDesc:
    """Its elements take one byte, so that an offset is the same in elements and in bytes."""
    return MemoryDesc(dims, DataType.U8, strides=strides)


class Consecutive(NamedTuple):
    """How a counter runs over the elements in hand."""

    length: int
    """They come in runs of this many consecutive counts, a power of two."""
    is_aligned: bool = False
    """Whether each run is known to start at a multiple of that."""


class Site(Protocol):
    """The operands at the places of the values in hand. Each list has an entry for each of those values."""

    def read(self, name: str, dtype: DataType | None = None) -> Sequence[Value]:
        """Widened. `dtype` takes the bytes as another type."""

    def integers(self, name: str, dtype: DataType) -> Sequence[Value]:
        """An integer operand or a counter, cast to `dtype`."""

    def gather(self, name: str, offsets: Value) -> Value:
        """Widened elements from anywhere in an operand."""

    def scatter(self, name: str, offsets: Value, values: Value) -> None:
        """The opposite. Values that share an offset must be equal, since any of them may be the one that stays."""

    def write(self, name: str, values: Sequence[Value]) -> None: ...

    # With these, neighbouring elements can share work.

    def consecutive(self, counter: str) -> Consecutive: ...

    def thinned(self, values: Sequence[Value], step: int) -> Sequence[Value]:
        """Those of every `step`th element."""

    def interleaved(self, parts: Sequence[Sequence[Value]]) -> Sequence[Value]:
        """The opposite: one element from each part in turn."""


@dataclass
class Element:
    """A site as one value's steps see it. All values share each read, and the writes wait until all are known."""

    site: Site
    call: Call
    known: dict[Any, Sequence[Value]]
    written: dict[str, list[Value]] = field(default_factory=dict)
    index: int = 0

    def read(self, name: str, dtype: DataType | None = None) -> Value:
        return self.shared((name, dtype) if dtype else name, lambda: self.site.read(name, dtype))

    def integer(self, name: str, dtype: DataType = DataType.S64) -> Value:
        return self.shared((name, dtype, int), lambda: self.site.integers(name, dtype))

    def write(self, name: str, value: Value) -> None:
        self.written.setdefault(name, []).append(value)

    def leave(self, name: str, value: Value) -> None:
        """For the later steps, which read it as if it were an operand."""
        self.known[name] = [*self.known.get(name, ())[: self.index], value]

    def shared(self, key: object, fetch: Callable[[], Sequence[Value]]) -> Value:
        """This value's entry of a list that is fetched once."""
        if key not in self.known:
            self.known[key] = fetch()
        return self.known[key][self.index]


Step: TypeAlias = Callable[[Math, Element, Value], Value]
Steps: TypeAlias = tuple[Step, ...]


def apply_steps(
    math: Math,
    steps: Steps,
    values: Sequence[Value],
    call: Call,
    site: Site,
    known: Mapping[str, Sequence[Value]] | None = None,
) -> list[Value]:
    """`known` holds what the kernel has in registers already."""
    at, results = Element(site, call, dict(known or {})), list(values)
    for name in (name.removesuffix("=") for name in call if name.endswith("=")):
        at.known[name] = [filled_like(math, value, call[number_name(name)]) for value in values]
    for step in steps:
        for at.index, value in enumerate(results):
            results[at.index] = step(math, at, value)
    for name, written in at.written.items():
        site.write(name, written)
    return results


@dataclass(frozen=True)
class Recipe:
    """Steps, with the tensors that they use and the numbers that the problem fixes. An `int` stays an integer."""

    steps: Steps = ()
    tensors: Mapping[str, MemoryDesc] = field(default_factory=dict)
    numbers: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: Recipe) -> Recipe:
        if not (other.steps or other.tensors or other.numbers):
            return self
        return Recipe(self.steps + other.steps, {**self.tensors, **other.tensors}, {**self.numbers, **other.numbers})


@dataclass(frozen=True)
class Scale:
    """Multiplies or divides by a number that comes with the call."""

    name: str
    divides: bool = False

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return value * (1.0 / at.call[self.name] if self.divides else at.call[self.name])  # one division a kernel


@dataclass(frozen=True)
class Take:
    """Goes on with an operand's value."""

    name: str

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return at.read(self.name)


@dataclass(frozen=True)
class Save:
    """Writes the value to a second output, after steps that the value itself does not take."""

    name: str
    steps: Steps = ()

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        saved = value
        for step in self.steps:
            saved = step(math, at, saved)
        at.write(self.name, saved)
        return value
