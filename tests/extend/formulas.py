"""Row formulas that use what the built-in ones do not, each beside its value in float64."""

from dataclasses import dataclass

import numpy as np

from primlet import extend
from primlet.extend import Extents, Operand


class CountAndSum(extend.Sums):
    size = 2

    def terms(self, math, row, x, *others):
        return 1.0, x


def mean_of(math, pivot):
    return math.where(pivot[0] == 0.0, 0.0, pivot[1] / pivot[0])


class Deviations(extend.Sums):
    """Their count, sum and sum of squares. Without `rebased`, a row is reduced twice."""

    size = 3

    def terms(self, math, row, x, *others):
        deviation = x - mean_of(math, row.pivot)
        return 1.0, deviation, deviation * deviation


class RebasedDeviations(Deviations):
    def rebased(self, math, row, totals, pivot):
        (count, linear, squares), shift = totals, mean_of(math, row.pivot) - mean_of(math, pivot)
        return count, linear + count * shift, squares + shift * (2.0 * linear + count * shift)


@dataclass(frozen=True)
class Standardise(extend.RowFormula):
    """weight * (x - mean) / deviation + shift"""

    is_rebased: bool
    pivot = CountAndSum()

    @property
    def statistic(self):
        return RebasedDeviations() if self.is_rebased else Deviations()

    def factors(self, math, row, totals):
        offset = totals[1] / row.call["count"]
        variance = totals[2] / row.call["count"] - offset * offset
        return mean_of(math, row.pivot), offset, 1.0 / math.sqrt(variance + row.call["eps"]), variance

    def result(self, math, row, x, weight, shift):
        mean, offset, scale, _ = row.factors
        return weight * ((x - mean) - offset) * scale + shift

    def element_outputs(self, math, row, x, weight, shift):
        return {"centred": (x - row.factors[0]) - row.factors[1]}

    def row_outputs(self, math, row):
        return {"variance": row.factors[3], "mean": row.factors[0] + row.factors[1]}


def add_standardise(is_rebased):
    operands = (
        Operand("src", may_be_output=True),
        Operand("weight", Extents.BROADCAST),
        Operand("shift", Extents.PER_ROW),
        Operand("centred", is_output=True, is_optional=True),
        Operand("mean", Extents.PER_ROW, is_output=True, is_optional=True),
        Operand("variance", Extents.PER_ROW, is_output=True, is_optional=True),
        Operand("dst", is_output=True),
    )
    return extend.add_row_primitive("standardise", Standardise(is_rebased), operands=operands, numbers={"eps": 1e-5})


def standardised(x, weight, shift, axis, eps):
    x = x.astype(np.float64)
    mean, variance = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
    out = weight * (x - mean) / np.sqrt(variance + eps) + shift
    return {"out": out, "centred": x - mean, "mean": mean, "variance": variance}


class Extremes(extend.Statistic):
    size = 2

    def empty(self, math):
        return np.inf, -np.inf

    def terms(self, math, row, x, y):
        return x - y, x - y

    def merged(self, math, left, right):
        return math.minimum(left[0], right[0]), math.maximum(left[1], right[1])


class Distances(extend.Sums):
    def terms(self, math, row, x, y):
        return (math.abs((x - y) - 0.5 * (row.pivot[0] + row.pivot[1])),)


class Spread(extend.RowFormula):
    """The mean distance of x - y from the middle of its range, which no rebasing could give."""

    reduces, pivot, statistic = True, Extremes(), Distances()

    def result(self, math, row):
        return row.factors[0] / row.call["count"]

    def row_outputs(self, math, row):
        return {"least": row.pivot[0]}


def add_spread():
    operands = (
        Operand("x"),
        Operand("y"),
        Operand("least", Extents.PER_ROW, is_output=True, is_optional=True),
        Operand("dst", Extents.PER_ROW, is_output=True),
    )
    return extend.add_row_primitive("spread", Spread(), operands=operands)


def spread(x, y, axis):
    gaps = x.astype(np.float64) - y
    least, most = gaps.min(axis, keepdims=True), gaps.max(axis, keepdims=True)
    return {"out": abs(gaps - (least + most) / 2).mean(axis, keepdims=True), "least": least}
