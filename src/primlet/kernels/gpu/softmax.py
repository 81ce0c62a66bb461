"""The arithmetic of softmax on a tile, in the three steps that every schedule runs.

Each row boils down to a *peak* and a *total*. Forward these are its maximum and the sum of exp(x - peak).
Backward there is no peak, and the total is the sum in the gradient's formula. The reductions stop at the total.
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
from primlet.kernels.formulas.logsumexp import distance
from primlet.kernels.formulas.softmax import softmax_gradient
from primlet.kernels.gpu.walk import Walk
from primlet.kernels.program import Action, Program


@dataclass(frozen=True)
class Softmax:
    """The constants of a softmax kernel."""

    real: DataType
    walk: Walk
    hardware_exp: bool

    @property
    def program(self) -> Program:
        return self.walk.program

    def number(self, value: float) -> Value:
        """numba would make a Python float an f64, which some GPUs refuse to build."""
        return self.real.numpy.type(value)

    def where(self, ops: GpuOps) -> Callable[[Value, Value, Value], Value]:
        """`math.where` for a kernel, whose own `if` tests only constants."""
        return ops.traced(lambda math, condition, chosen, other: math.where(condition, chosen, other), self.real)

    @property
    def lowest(self) -> Value:
        """Peaks start here and not at -inf, so that a fully masked stretch totals 0 and not NaN."""
        return self.number(-float_format(self.real).largest)

    def weight(self, math: DeviceMath, z: Value, peak: Value) -> Value:
        """exp(z - peak). Its error may grow with the distance, as the accuracy bound does."""
        x = distance(math, z, peak) if self.program.keeps_infinity else z - peak
        if self.real is DataType.F64 or self.program.alg is SoftmaxAlg.FAST:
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
    return _forward(ops, softmax) if softmax.program.exponentiates else _backward(ops, softmax)


def _forward(ops: GpuOps, softmax: Softmax) -> Steps:
    slots, zero, lowest = softmax.walk.tiling.slots, softmax.number(0), softmax.lowest
    alg, where = softmax.program.alg, softmax.where(ops)
    is_log, inf_as_zero = alg is SoftmaxAlg.LOG, alg is SoftmaxAlg.INF_AS_ZERO
    weight_of, log = ops.traced(softmax.weight, softmax.real), ops.traced(elementary.log, softmax.real)
    maximum = ops.traced(lambda math, value, limit: math.maximum(value, limit), softmax.real)
    is_fast = alg is SoftmaxAlg.FAST  # its totals can be so large that the quick reciprocal would flush
    reciprocal = ops.traced(lambda math, value: 1.0 / value if is_fast else math.reciprocal(value), softmax.real)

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
            weight = weight_of(tile[row * slots + slot], peak)
            total += weight
            if not is_log:
                tile[row * slots + slot] = weight
        return total

    def normalise(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        scale = factor * reciprocal(total)
        if inf_as_zero:
            scale = where(total == zero, zero, scale)
        for slot in range(ops.unrolled(slots)):
            tile[row * slots + slot] *= scale

    def subtract_log(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        log_total = log(total)
        for slot in range(ops.unrolled(slots)):
            # The peak goes first: added to a large peak, the logarithm would be rounded away.
            tile[row * slots + slot] = (tile[row * slots + slot] - peak) - log_total

    return Steps(
        peak_of if softmax.program.has_peak else _no_peak(ops, softmax),
        total_of,
        ops.function(subtract_log if is_log else normalise),
    )


def _backward(ops: GpuOps, softmax: Softmax) -> Steps:
    walk, zero, is_log = softmax.walk, softmax.number(0), softmax.program.alg is SoftmaxAlg.LOG
    slots, gradients = walk.tiling.slots, walk.tile_size - walk.input_size  # the last input
    is_plain_sum = is_log or softmax.program.action is Action.SUM
    fma = ops.traced(lambda math, left, right, addend: math.fma(left, right, addend), softmax.real)
    result = ops.traced(lambda math, y, dy, total: softmax_gradient(math, y, dy, total, is_log=is_log), softmax.real)

    @ops.function
    def total_of(tile: Slots, row: int, peak: Value) -> Value:
        total = zero
        for slot in range(ops.unrolled(slots)):
            y, gradient = tile[row * slots + slot], tile[gradients + row * slots + slot]
            total = total + gradient if is_plain_sum else fma(y, gradient, total)
        return total

    @ops.function
    def finish(tile: Slots, row: int, peak: Value, total: Value, factor: Value) -> None:
        for slot in range(ops.unrolled(slots)):
            tile[row * slots + slot] = result(tile[row * slots + slot], tile[gradients + row * slots + slot], total)

    return Steps(_no_peak(ops, softmax), total_of, finish)


def _no_peak(ops: GpuOps, softmax: Softmax) -> Callable[[Slots, int], Value]:
    return ops.traced(lambda math, tile, row: 0.0, softmax.real)
