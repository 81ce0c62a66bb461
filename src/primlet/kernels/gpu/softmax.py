"""The arithmetic of softmax on a tile, in the three steps that every schedule runs.

Each row boils down to a *peak* and a *total*. Forward these are its maximum and the sum of exp(x - peak).
Backward there is no peak, and the total is the sum in the gradient's formula.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.data_types import DataType
from primlet.core.ops import DeviceMath, GpuOps, Slots, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.gpu.walk import Walk


@dataclass(frozen=True)
class Softmax:
    """The constants of a softmax kernel."""

    alg: SoftmaxAlg
    is_forward: bool
    real: DataType
    walk: Walk
    hardware_exp: bool

    def number(self, value: float) -> Value:
        """numba would make a Python float an f64, which some GPUs refuse to build."""
        return self.real.numpy.type(value)

    @property
    def lowest(self) -> Value:
        """Peaks start here and not at -inf, so that a fully masked stretch totals 0 and not NaN."""
        return self.number(-float_format(self.real).largest)

    def exp(self, math: DeviceMath, x: Value) -> Value:
        """e^x for x - peak. Its error may grow with |x|, as the accuracy bound does."""
        if self.real is DataType.F64:
            return elementary.exp(math, x)
        return math.exp2(x * elementary.LOG2_E) if self.hardware_exp else elementary.exp_below_one(math, x)


class Steps(NamedTuple):
    peak_of: Callable[[Slots, int], Value]
    """(tile, row): the item's own peak."""
    total_of: Callable[[Slots, int, Value], Value]
    """(tile, row, peak): the item's own total. It may leave its terms in the tile."""
    finish: Callable[[Slots, int, Value, Value, Value], None]
    """(tile, row, peak, total, factor): results into the tile. `factor` brings those terms to the row's peak."""


def steps_of(ops: GpuOps, softmax: Softmax) -> Steps:
    return _forward(ops, softmax) if softmax.is_forward else _backward(ops, softmax)


def _forward(ops: GpuOps, softmax: Softmax) -> Steps:
    slots, zero, lowest = softmax.walk.tiling.slots, softmax.number(0), softmax.lowest
    is_log, inf_as_zero = softmax.alg is SoftmaxAlg.LOG, softmax.alg is SoftmaxAlg.INF_AS_ZERO
    exp, log = ops.traced(softmax.exp, softmax.real), ops.traced(elementary.log, softmax.real)
    maximum = ops.traced(lambda math, value, limit: math.maximum(value, limit), softmax.real)
    reciprocal = ops.traced(lambda math, value: math.reciprocal(value), softmax.real)

    @ops.function
    def peak_of(tile: Slots, row: int) -> Value:
        peak = lowest
        for slot in range(ops.unrolled(slots)):
            peak = maximum(tile[row * slots + slot], peak)
        return peak

    @ops.function
    def total_of(tile: Slots, row: int, peak: Value) -> Value:
        total = zero
        for slot in range(ops.unrolled(slots)):
            weight = exp(tile[row * slots + slot] - peak)
            total += weight
            if not is_log:
                tile[row * slots + slot] = weight
        return total

    def normalise(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        scale = zero if inf_as_zero and total == zero else factor * reciprocal(total)
        for slot in range(ops.unrolled(slots)):
            tile[row * slots + slot] *= scale

    def subtract_log(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        log_total = log(total)
        for slot in range(ops.unrolled(slots)):
            # The peak goes first: added to a large peak, the logarithm would be rounded away.
            tile[row * slots + slot] = (tile[row * slots + slot] - peak) - log_total

    return Steps(peak_of, total_of, ops.function(subtract_log if is_log else normalise))


def _backward(ops: GpuOps, softmax: Softmax) -> Steps:
    slots, gradients, zero = softmax.walk.tiling.slots, softmax.walk.input_size, softmax.number(0)
    is_log = softmax.alg is SoftmaxAlg.LOG
    exp = ops.traced(elementary.exp, softmax.real)  # y is the caller's, so the cheap exp's range is not assured
    fma = ops.traced(lambda math, left, right, addend: math.fma(left, right, addend), softmax.real)

    @ops.function
    def total_of(tile: Slots, row: int, peak: Value) -> Value:
        total = zero
        for slot in range(ops.unrolled(slots)):
            y, gradient = tile[row * slots + slot], tile[gradients + row * slots + slot]
            total = total + gradient if is_log else fma(y, gradient, total)
        return total

    @ops.function
    def finish(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        for slot in range(ops.unrolled(slots)):
            y, gradient = tile[row * slots + slot], tile[gradients + row * slots + slot]
            tile[row * slots + slot] = fma(-exp(y), total, gradient) if is_log else y * (gradient - total)

    return Steps(ops.traced(lambda math, tile, row: 0.0, softmax.real), total_of, finish)
