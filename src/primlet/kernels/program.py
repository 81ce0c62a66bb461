"""What a kernel computes, whatever the engine and the layouts: load, prologues, row formula, epilogue, store."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.pre_ops import Causal
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, concluded
from primlet.kernels.formulas.steps import Element, Steps

_Input = TypeVar("_Input")


@dataclass(frozen=True)
class Map:
    """The epilogue starts from the first input's value, or from 0 without inputs."""

    epilogue: Steps = ()
    is_copy: bool = False
    """Then there are no steps, and the bits pass unchanged."""
    reduces = False

    @property
    def steps(self) -> Steps:
        return self.epilogue


@dataclass(frozen=True)
class RowProgram:
    formula: RowFormula
    prologues: tuple[Steps, ...]
    """One for each of the formula's inputs. Each starts from the pass's input in its place, or from the last."""
    epilogue: Steps
    output: str
    """The main one, whose values go through the epilogue."""
    element_outputs: tuple[str, ...]
    row_outputs: tuple[str, ...]
    """The call's outputs with a value for each element, and for each row. One of them is the main one."""

    @property
    def reduces(self) -> bool:
        return self.formula.reduces

    @property
    def steps(self) -> Steps:
        """The most that one value goes through."""
        return max(self.prologues, key=len) + self.epilogue

    @property
    def is_causal(self) -> bool:
        """Whether what lies beyond the diagonal ends up as the padding, so that it need not be read."""
        padding = self.formula.padding
        return padding is not None and all(steps[-1:] == (Causal(padding),) for steps in self.prologues)

    @property
    def padding(self) -> float:
        return self.formula.padding or 0.0

    def starts(self, inputs: Sequence[_Input]) -> Iterator[tuple[Steps, _Input]]:
        """Each prologue, with the one of the pass's `inputs` that it starts from."""
        return zip(self.prologues, itertools.chain(inputs, itertools.repeat(inputs[-1])))

    def element_results(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        """For each of `element_outputs`."""
        found = {
            **self.formula.element_outputs(math, row, *inputs),
            self.output: self.formula.result(math, row, *inputs),
        }
        return tuple(elementary.filled_like(math, inputs[0], found[name]) for name in self.element_outputs)

    def row_results(self, math: Math, row: Row) -> dict[str, Value]:
        """For each of `row_outputs`."""
        found = {**self.formula.row_outputs(math, row), self.output: self.reduces and self.formula.result(math, row)}
        return {name: elementary.filled_like(math, row.factors[0], found[name]) for name in self.row_outputs}


@dataclass(frozen=True)
class Sampler:
    """It filters each row of logits, and then draws a token or writes the probabilities."""

    steps: Steps
    """From the input to the logits."""
    options: tuple[str, ...]
    """The names of those that the call has, each a number or an operand with one entry for each row."""
    reduces: bool
    """Whether it draws."""
    epilogue = ()


Program = Map | RowProgram | Sampler


@dataclass(frozen=True)
class OfEmptyRow:
    """A map's step, for the outputs that rows have even without elements. It returns the value for `output`."""

    program: RowProgram
    output: str

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        formula = self.program.formula
        pivot, totals = (
            tuple(elementary.filled_like(math, value, number) for number in each.empty(math))
            for each in (formula.pivot, formula.statistic)
        )
        row = concluded(math, formula, Row(at.call, elementary.exp, pivot), totals)
        results = self.program.row_results(math, row)
        for name in results:
            if name != self.output:
                at.write(name, results[name])
        return results[self.output]
