"""What a kernel computes, whatever the engine and the layouts: load, prologue, action, epilogue, store."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from math import inf

from primlet.core.algorithms import SoftmaxAlg
from primlet.kernels.formulas.pre_ops import Causal
from primlet.kernels.formulas.steps import Steps


class Action(StrEnum):
    COPY = "copy"  # bit for bit
    MAP = "map"  # the first input's value, or 0 without inputs
    SUM = "sum"  # one result for each row
    LOGSUMEXP = "logsumexp"  # likewise: the row's total, with its peak
    SOFTMAX = "softmax"
    SOFTMAX_BACKWARD = "softmax backward"


@dataclass(frozen=True)
class Program:
    action: Action
    prologue: Steps = ()
    """For each input. A map has only an epilogue."""
    epilogue: Steps = ()
    alg: SoftmaxAlg = SoftmaxAlg.ACCURATE
    keeps_infinity: bool = False
    """Whether the logsumexp of a row with +inf is +inf and not NaN, which costs two instructions an element."""

    @property
    def is_elementwise(self) -> bool:
        return self.action in (Action.COPY, Action.MAP)

    @property
    def reduces(self) -> bool:
        return self.action in (Action.SUM, Action.LOGSUMEXP)

    @property
    def exponentiates(self) -> bool:
        """Whether a row's terms are exp(z - peak). Otherwise there is no peak."""
        return self.action in (Action.SOFTMAX, Action.LOGSUMEXP)

    @property
    def has_peak(self) -> bool:
        """Whether a row is searched for its peak. If not, 0 stands for it."""
        return self.exponentiates and self.alg is not SoftmaxAlg.FAST

    @property
    def is_causal(self) -> bool:
        """Whether the prologue replaces what lies beyond the diagonal with the padding, so that it need not be read."""
        return any(isinstance(step, Causal) for step in self.prologue)

    @property
    def padding(self) -> float:
        """An input whose term is 0."""
        return -inf if self.exponentiates else 0.0
