"""Layer norm, RMS norm and their gradients. They differ only in their `Moments`."""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.moments import AboutMean, Given, Moments, Standard
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, Statistic
from primlet.kernels.formulas.steps import Element


@dataclass(frozen=True)
class Norm(RowFormula):
    """The result is n. The weight and the bias come in the epilogue, and any residual in the prologue."""

    moments: Moments

    @property
    def padding(self) -> float | None:  # type: ignore[override]
        return None if isinstance(self.moments, AboutMean) else 0.0

    @property
    def pivot(self) -> Statistic:
        return self.moments.pivot

    @property
    def statistic(self) -> Statistic:
        return self.moments

    def factors(self, math: Math, row: Row, totals: Numbers) -> Numbers:
        return self.moments.standard(math, row, totals)

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return self.moments.normalised(math, Standard(*row.factors), inputs[0])

    def element_outputs(self, math: Math, row: Row, *inputs: Value) -> Mapping[str, Value]:
        return {"residual_out": inputs[0]}

    def row_outputs(self, math: Math, row: Row) -> Mapping[str, Value]:
        return Standard(*row.factors)._asdict()


class NormFactors(Norm):
    """Only what a later pass needs to normalise each row."""

    reduces = True

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return Standard(*row.factors).inverse


@dataclass(frozen=True)
class NormGradient(Norm):
    """dx = gain * (h - mean(h) - n * mean(h * n)). RMS norm has no mean(h), since it subtracts no mean."""

    adds_last_input: bool = False
    """Whether that is a gradient which reaches x by another way."""

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        standard, moments, h = Standard(*row.factors), self.moments, self.moments.h(inputs)
        if isinstance(moments, Given) and moments.are_constant:  # not even an infinite x may show
            return h
        h = h - standard.mean_h if moments.subtracts_mean else h
        slope = math.fma(super().result(math, row, *inputs), -standard.mean_hn, h)
        return math.fma(slope, standard.gain, inputs[-1]) if self.adds_last_input else slope * standard.gain

    def element_outputs(self, math: Math, row: Row, *inputs: Value) -> Mapping[str, Value]:
        """One row's part of each. The pass sums them."""
        return {"diff_weight": inputs[1] * super().result(math, row, *inputs), "diff_bias": inputs[1]}


@dataclass(frozen=True)
class AddResidual:
    """The sum is rounded as if it had been stored."""

    dtype: DataType

    def __call__(self, math: Math, at: Element, x: Value) -> Value:
        return widen(math, narrow(math, [x + at.read("residual")], self.dtype), self.dtype)[0]


@dataclass(frozen=True)
class Weight:
    """Goes on with the weight, plus any offset."""

    has_offset: bool

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return at.read("weight") + at.call["weight_offset"] if self.has_offset else at.read("weight")


@dataclass(frozen=True)
class Affine:
    weight: Weight
    has_bias: bool

    def __call__(self, math: Math, at: Element, n: Value) -> Value:
        weight = self.weight(math, at, n)
        return math.fma(n, weight, at.read("bias")) if self.has_bias else n * weight


@dataclass(frozen=True)
class InverseDeviation:
    """From a given variance."""

    def __call__(self, math: Math, at: Element, variance: Value) -> Value:
        return 1.0 / math.sqrt(variance + at.call["eps"])
