"""What a kernel computes, whatever the engine and the layouts: load, prologues, row formula, epilogue, store."""

from __future__ import annotations

from dataclasses import dataclass

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.pre_ops import Causal
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, concluded
from primlet.kernels.formulas.steps import Element, Steps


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
    """One for each input."""
    epilogue: Steps = ()
    """For the main output."""
    element_outputs: tuple[str, ...] = ()
    row_outputs: tuple[str, ...] = ()
    """Which of the formula's further outputs the call has."""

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
        return all(steps and steps[-1] == Causal(self.padding) for steps in self.prologues) and not self.needs_mask

    @property
    def needs_mask(self) -> bool:
        return self.formula.padding is None

    @property
    def padding(self) -> float:
        return self.formula.padding or 0.0

    def element_results(self, math: Math, row: Row, *inputs: Value) -> Numbers:
        """For the main output, and then for each of `element_outputs`."""
        further = self.formula.element_outputs(math, row, *inputs) if self.element_outputs else {}
        results = self.formula.result(math, row, *inputs), *(further[name] for name in self.element_outputs)
        return tuple(elementary.filled_like(math, inputs[0], result) for result in results)

    def row_result(self, math: Math, row: Row) -> Value:
        """For the main output of a formula that reduces."""
        return elementary.filled_like(math, row.factors[0], self.formula.result(math, row))

    def row_results(self, math: Math, row: Row) -> dict[str, Value]:
        """For each of `row_outputs`."""
        further = self.formula.row_outputs(math, row) if self.row_outputs else {}
        return {name: elementary.filled_like(math, row.factors[0], further[name]) for name in self.row_outputs}


Program = Map | RowProgram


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
        own = self.program.row_result(math, row) if formula.reduces else results.pop(self.output)
        for name, result in results.items():
            at.write(name, result)
        return own
