"""The arithmetic of softmax on vectors, which both schedules run.

Each element gives a *term*, and a row's terms add up to its *total*, from which comes the *norm* that finishes each
result. Forward, a term is exp(x - peak). Backward there is no peak, and the total is the sum in the gradient's formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.epilogue import Epilogue
from primlet.kernels.formulas.floats import float_format


@dataclass(frozen=True)
class Softmax:
    alg: SoftmaxAlg
    is_forward: bool
    layout: Layout
    epilogue: Epilogue

    @property
    def is_log(self) -> bool:
        return self.alg is SoftmaxAlg.LOG

    @property
    def scales_terms(self) -> bool:
        """Whether a result is its term times the norm."""
        return self.is_forward and not self.is_log

    @property
    def padding(self) -> float:
        """An input whose term is 0."""
        return -inf if self.is_forward else 0.0

    def term(self, ops: VectorOps, peak: Value, *inputs: Value) -> Value:
        if self.is_forward:
            return weight(ops, inputs[0], peak)
        y, gradient = inputs
        return gradient if self.is_log else y * gradient

    def kept(self, inputs: Sequence[Value], term: Value) -> Sequence[Value]:
        """What `result` needs of an element."""
        return [term] if self.scales_terms else inputs

    def norm(self, math: Math, total: Value) -> Value:
        if not self.is_forward:
            return total
        if self.is_log:
            return elementary.log(math, total)
        return math.where(total == 0.0, 0.0, 1.0 / total) if self.alg is SoftmaxAlg.INF_AS_ZERO else 1.0 / total

    def result(self, math: Math, peak: Value, norm: Value, *kept: Value) -> Value:
        if self.is_forward:
            # The peak goes first: added to a large peak, the logarithm would be rounded away.
            return (kept[0] - peak) - norm if self.is_log else kept[0] * norm
        y, gradient = kept
        # y is the caller's, so the cheap exp's range is not assured.
        return math.fma(elementary.exp(math, y), -norm, gradient) if self.is_log else y * (gradient - norm)


def lowest_peak(math: Math) -> float:
    """Peaks stop here and not at -inf, so that a fully masked stretch totals 0 and not NaN."""
    return -float_format(math.real).largest


def weight(ops: VectorOps, x: Value, peak: Value) -> Value:
    """exp(x - peak). Its error may grow with the distance, as the accuracy bound does."""
    if ops.real is DataType.F64:
        return elementary.exp(ops, x - peak)
    if not ops.has_scaling:
        return elementary.exp_below_one(ops, x - peak)
    exponent = (x - peak) * elementary.LOG2_E  # this way takes 9 instructions and not 12
    return ops.scaled(elementary.polynomial(ops, ops.fraction(exponent), elementary.EXP2_FIT_FROM_FLOOR), exponent)
