"""What a softmax may give: the exact result in a wider type, widened by the accuracy bounds.

Results of f32 arithmetic are worked out in float64, and those of f64 in longdouble. u is the arithmetic's epsilon.
"""

from typing import NamedTuple

import numpy as np

import primlet as pl
from tests.support import functions
from tests.support.number_types import TYPES, exactly, is_integer, numpy_type, rounded

ACCURATE, LOG, INF_AS_ZERO = "softmax_accurate", "softmax_log", "softmax_accurate_inf_as_zero"


class Interval(NamedTuple):
    """For each element, the values that are allowed. Where the ends are NaN, only NaN is."""

    low: np.ndarray
    high: np.ndarray
    allows_nan: np.ndarray


class Oracle:
    def __init__(self, real):
        self.real = numpy_type(real)
        self.wide = np.longdouble if self.real == np.float64 else np.float64
        info = np.finfo(self.real)
        self.u, self.tiny, self.largest = (self.wide(each) for each in (info.eps, info.smallest_normal, info.max))
        self.floor = 64 * self.tiny  # 2^-120 in f32

    def forward(self, x, axis, alg, slack=0):
        """`slack` is what the pre-ops add inside the bracket."""
        x = exactly(x, self.wide)
        shifted = x - x.max(axis, keepdims=True)
        total = _sum(np.exp(shifted), axis)
        if alg == LOG:
            log_total, error = self.log_total(shifted, axis)
            result = shifted - log_total
            return self._around(result, error + (2 * abs(result) + slack) * self.u)
        result = np.exp(shifted) / total
        if alg == INF_AS_ZERO:
            result = np.where((x == -np.inf).all(axis, keepdims=True), 0, result)
        low, high, allows_nan = self._around(result, (64 + 2 * abs(shifted) + slack) * self.u * result)
        underflows = (result < self.floor) & (x > -np.inf)
        return Interval(
            np.where(underflows, 0, low), np.where(underflows, np.maximum(high, self.floor), high), allows_nan
        )

    def log_total(self, shifted, axis):
        """With all its digits near 0, and the error that it may bring into a result."""
        axes = np.atleast_1d(axis) % shifted.ndim
        terms, ties = np.where(shifted == 0, 0, np.exp(shifted)), (shifted == 0).sum(axis, keepdims=True)
        rest = _sum(terms, axis) + (ties - 1)
        spread = (rest + _sum(terms * np.nan_to_num(-shifted, posinf=0), axis) / 32) / (1 + rest)
        return np.log1p(rest), 64 * np.minimum(spread, 1) * self.u + self.floor * np.take(shifted.shape, axes).prod()

    def backward(self, y, dy, axis, alg):
        y, dy = np.broadcast_arrays(exactly(y, self.wide), exactly(dy, self.wide))
        if alg == LOG:
            result, terms = dy - np.exp(y) * _sum(dy, axis), abs(dy) + np.exp(y) * _sum(abs(dy), axis)
        else:
            result, terms = y * (dy - _sum(y * dy, axis)), abs(y) * (abs(dy) + _sum(abs(y * dy), axis))
        return self._around(result, 64 * self.u * terms + self.floor * np.maximum(1, _sum(abs(dy), axis)))

    def eltwise_gradient(self, terms, g, ulps=8):
        """`terms` add up to the derivative. Where that overflows, so may the gradient, even if `g` is small."""
        slope, g = sum(terms), exactly(g, self.wide)
        low, high, allows_nan = self._around(slope, ulps * self.u * sum(map(abs, terms)) + self.floor * (slope != 0))
        exact = self._around(slope * g, ulps * self.u * abs(slope * g))
        ends = (low * g, high * g, exact.low, exact.high)
        return Interval(np.minimum.reduce(ends), np.maximum.reduce(ends), allows_nan)

    def epilogue(self, interval, src_scale=None, post_ops=(), dst_scale=None, old=None):
        """Post-ops hold their NumPy arrays, and `old` is what the output held."""
        if src_scale is not None:
            interval = self._binary(interval, "mul", self._number(src_scale))
        for op in post_ops:
            interval = self._post_op(interval, op, old)
        return interval if dst_scale is None else self._binary(interval, "div", self._number(dst_scale))

    def stored(self, interval, dtype):
        """Rounding is monotonic, so the ends may be rounded in place of adding half a unit in the last place."""
        dtype, (low, high, allows_nan) = numpy_type(dtype), interval
        if dtype == self.real:
            return interval
        low, high = rounded(low, dtype), rounded(high, dtype)
        if is_integer(dtype):
            low, high = np.where(allows_nan, np.minimum(low, 0), low), np.where(allows_nan, np.maximum(high, 0), high)
            return Interval(low, high, np.zeros_like(allows_nan))
        return Interval(low, high, allows_nan)

    def _post_op(self, interval, op, old):
        match op:
            case pl.EltwiseOp(alg, alpha, beta):
                value, _, terms, _ = functions.EVERY_ELTWISE[alg.removesuffix("_use_dst_for_bwd")]
                alpha, beta = self._number(alpha or 0), self._number(beta or 0)
                return self._through(interval, lambda s: value(s, alpha, beta), lambda s, r: terms(s, alpha, beta, r))
            case pl.BinaryOp("select"):
                keeps, other = exactly(op.condition) != 0, self._operand(op.operand)
                parts = zip(interval, (other, other, np.isnan(other)))
                return Interval(*(np.where(keeps, own, replacement) for own, replacement in parts))
            case pl.BinaryOp():
                return self._binary(interval, op.alg, self._operand(op.operand))
            case pl.PreluOp():
                slopes = self._operand(op.slopes)
                return self._through(
                    interval, lambda v: np.where(v < 0, np.where(slopes == 0, 0, slopes * v), v), lambda v, r: abs(r)
                )
            case pl.SumOp(scale=0):
                return interval
            case pl.SumOp():
                held = self._operand(old.view(TYPES[op.dtype]) if op.dtype else old)
                addend = self._number(op.scale) * (held - op.zero_point)
                return self._binary(interval, "add", addend)

    def _binary(self, interval, alg, operand):
        def terms(v, result):
            return abs(v) + abs(operand) if alg in ("add", "sub") else abs(result) * (alg in functions.ARITHMETIC)

        return self._through(interval, lambda v: functions.BINARY[alg](v, operand).astype(self.wide), terms, operand)

    def _through(self, interval, function, terms, turning_point=0):
        """Intervals are narrow, so a function's extremes lie at their ends or at its kinks and poles."""
        low, high, allows_nan = interval
        inner = (np.fmin(np.fmax(point, low), high) for point in (0, turning_point))
        points = [low, high, *(np.where(np.isnan(low), low, each) for each in inner), np.where(allows_nan, np.nan, low)]
        images = []
        for point in points:
            result = function(point)
            size = terms(point, result)
            images.append(self._around(result, 8 * self.u * size + self.tiny * (size > 0)))
        lows, highs, nans = zip(*images)
        return Interval(np.fmin.reduce(lows), np.fmax.reduce(highs), np.any(nans, axis=0))

    def _around(self, result, error):
        error = np.where(np.isfinite(result) & ~np.isnan(error), error, 0)
        low, high = (
            np.where(abs(end) > self.largest, np.copysign(np.inf, end), end) for end in (result - error, result + error)
        )
        return Interval(low, high, np.isnan(result))

    def _number(self, value):
        return self.wide(self.real.type(value))

    def _operand(self, array):
        return exactly(exactly(array).astype(self.real), self.wide)


def _sum(terms, axis):
    return terms.sum(axis, keepdims=True, dtype=np.longdouble).astype(terms.dtype)


def expected(inputs, axis=-1, alg=ACCURATE, dtype=None, **epilogue):
    """The interval for (x,) or (y, dy). The other options are those of `Oracle.epilogue`."""
    dtype = numpy_type(inputs[0].dtype if dtype is None else dtype)
    oracle = Oracle("f64" if np.float64 in (dtype, inputs[0].dtype) else "f32")
    with np.errstate(all="ignore"):
        interval = (oracle.forward if len(inputs) == 1 else oracle.backward)(*inputs, axis, alg)
        return oracle.stored(oracle.epilogue(interval, **epilogue), dtype)


def assert_within(actual, interval, label="the result"):
    low, high, allows_nan = interval
    assert actual.shape == low.shape
    values = exactly(actual, low.dtype)
    wrong = ~np.where(np.isnan(values), allows_nan, (low <= values) & (values <= high))
    places = [tuple(map(int, place)) for place in np.argwhere(wrong)[:5]]
    lines = "".join(f"\n  at {place}: {values[place]} is not in [{low[place]}, {high[place]}]" for place in places)
    assert not places, f"{label} is out of bounds in {wrong.sum()} of {wrong.size} elements:{lines}"


def assert_softmax(actual, *inputs, **options):
    """`actual` is the softmax of x, or the gradient from y and dy. The options are those of `expected`."""
    assert_within(actual, expected(inputs, dtype=actual.dtype, **options))
