"""The steps that work on labels: their log-probabilities, and their part of the gradient.

The gradient is dense but for a few classes in each row. Those are worked out apart, and stored last.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import nan

from primlet.core.ops import Math, Value
from primlet.kernels.formulas.entropy import log_probability
from primlet.kernels.formulas.steps import Element

IGNORED = -100


def whole(operand: str) -> str:
    """The name under which steps reach any of an operand's elements."""
    return f"all of {operand}"


def row_start(operand: str) -> str:
    return f"#{operand} row"


def class_stride(operand: str) -> str:
    return f"{operand} class stride"


def _is_class(at: Element, label: Value) -> Value:
    return (label >= 0) & (label < at.call["classes"])


def _class_of(math: Math, at: Element) -> Value:
    """One that exists, whatever the label says."""
    label = at.integer("own label")
    return math.where(_is_class(at, label), label, 0)


def _offset(math: Math, at: Element, operand: str) -> Value:
    return at.integer(row_start(operand)) + _class_of(math, at) * at.call[class_stride(operand)]


@dataclass(frozen=True)
class AtLabel:
    """Goes on with the label's x. Later steps see these operands at the label's class, and the old value as "pull"."""

    operands: tuple[str, ...]

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        at.leave("pull", value)
        for name in self.operands:
            at.leave(name, at.site.gather(whole(name), _offset(math, at, name)))
        return at.read("src")


@dataclass(frozen=True)
class LogProbability:
    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        label = at.integer("own label")
        return math.where(label == IGNORED, 0.0, math.where(_is_class(at, label), log_probability(math, at, z), nan))


@dataclass(frozen=True)
class Slope:
    """What one label adds to its row's slope."""

    is_shard: bool
    """Whether a label that is out of range is another rank's, and not an error."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        label, slope = at.integer("labels"), at.read("diff_dst")
        return math.where(
            label == IGNORED, 0.0, slope if self.is_shard else math.where(_is_class(at, label), slope, nan)
        )


@dataclass(frozen=True)
class Pull:
    """What one label adds at the class of another. Labels that repeat thus get the same sum."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return math.where(at.integer("labels") == _class_of(math, at), at.read("diff_dst"), 0.0)


@dataclass(frozen=True)
class ZeroIfAllZero:
    """A row that no gradient reaches, such as an ignored one, may hold anything."""

    operands: tuple[str, ...]

    def __call__(self, math: Math, at: Element, gradient: Value) -> Value:
        first, *others = (math.abs(at.read(name)) for name in self.operands)
        return math.where(sum(others, first) == 0.0, 0.0, gradient)


@dataclass(frozen=True)
class StoreAtLabel:
    def __call__(self, math: Math, at: Element, gradient: Value) -> Value:
        at.site.scatter(whole("diff_src"), _offset(math, at, "diff_src"), gradient)
        return gradient
