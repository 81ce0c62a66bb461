"""The arithmetic of softmax on vectors, which both schedules run.

Each element gives a *term*, and a row's terms add up to its *total*, from which comes the *norm* that finishes each
result. Forward, a term is exp(x - peak). Backward there is no peak, and the total is the sum in the gradient's formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Layout
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.logsumexp import distance
from primlet.kernels.formulas.softmax import softmax_gradient
from primlet.kernels.program import Program


@dataclass(frozen=True)
class Softmax:
    program: Program
    layout: Layout

    @property
    def is_forward(self) -> bool:
        return self.program.exponentiates

    @property
    def is_log(self) -> bool:
        return self.program.alg is SoftmaxAlg.LOG

    @property
    def scales_terms(self) -> bool:
        """Whether a result is its term times the norm."""
        return self.is_forward and not self.is_log

    def term(self, ops: VectorOps, peak: Value, *inputs: Value) -> Value:
        if self.is_forward:
            return weight(ops, self.program, inputs[0], peak)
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
        return math.where(total == 0.0, 0.0, 1.0 / total) if self.program.alg is SoftmaxAlg.INF_AS_ZERO else 1.0 / total

    def result(self, math: Math, peak: Value, norm: Value, *kept: Value) -> Value:
        if self.is_forward:
            # The peak goes first: added to a large peak, the logarithm would be rounded away.
            return (kept[0] - peak) - norm if self.is_log else kept[0] * norm
        y, gradient = kept
        return softmax_gradient(math, y, gradient, norm, is_log=self.is_log)


def lowest_peak(math: Math) -> float:
    """Peaks stop here and not at -inf, so that a fully masked stretch totals 0 and not NaN."""
    return -float_format(math.real).largest


def weight(ops: VectorOps, program: Program, z: Value, peak: Value) -> Value:
    """exp(z - peak). Its error may grow with the distance, as the accuracy bound does."""
    x = distance(ops, z, peak) if program.keeps_infinity else z - peak
    if ops.real is DataType.F64 or program.alg is SoftmaxAlg.FAST:
        return elementary.exp(ops, x)
    if not ops.has_scaling:
        return elementary.exp_below_one(ops, x)
    exponent = x * elementary.LOG2_E  # this way takes 9 instructions and not 12
    return ops.scaled(elementary.polynomial(ops, ops.fraction(exponent), elementary.EXP2_FIT_FROM_FLOOR), exponent)
