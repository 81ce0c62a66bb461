"""The gradient of softmax."""

from __future__ import annotations

from dataclasses import dataclass

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.steps import Element


def softmax_gradient(math: Math, y: Value, dy: Value, total: Value, *, is_log: bool) -> Value:
    """`total` is the row's sum of dy for a log-softmax, and else of y * dy."""
    # y is the caller's, so the cheap exp's range is not assured.
    # `-total` would be hoisted out of the loop, and Intel's CPU runtime 2026.2 then loses it at a barrier.
    return math.fma(-elementary.exp(math, y), total, dy) if is_log else y * (dy - total)


@dataclass(frozen=True)
class LogitGradient:
    is_log: bool

    def __call__(self, math: Math, at: Element, dy: Value) -> Value:
        return softmax_gradient(math, at.read("dst"), dy, at.read("total"), is_log=self.is_log)
