"""Cross-entropy, from the peak and the logarithm that logsumexp leaves for each row.

With s_j = logsumexp(z) - z_j, class weights w, label y and C classes, a row's loss is
(1 - smoothing) * w_y * s_y + smoothing / C * sum(w_j * s_j) + z_loss * logsumexp(z)^2.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import nan
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.rows import Row, Sum, TwoSums
from primlet.kernels.formulas.steps import Element, Steps

ROW_START, CLASS = "#row-start", "#class"


class Terms(NamedTuple):
    """Which parts of the loss there are."""

    is_weighted: bool
    is_smoothed: bool
    has_z_loss: bool


class _Label(NamedTuple):
    number: Value
    """Of a class that exists, whatever the label says."""
    weight: Value
    is_in_range: Value
    is_ignored: Value

    @staticmethod
    def read(math: Math, at: Element, terms: Terms) -> _Label:
        label = at.integer("labels")
        is_in_range = (label >= 0) & (label < at.call["classes"])
        index = math.where(is_in_range, label, 0)
        weight = at.site.gather("all weights", index * at.call["weight stride"]) if terms.is_weighted else 1.0
        return _Label(index, weight, is_in_range, label == at.call["ignore_index"])

    def guarded(self, math: Math, value: Value) -> Value:
        return math.where(self.is_ignored, 0.0, math.where(self.is_in_range, value, nan))


class WeightedMean(Sum):
    """Its inputs are the weighted values and the weights."""

    statistic = TwoSums()

    def result(self, math: Math, row: Row, *inputs: Value) -> Value:
        return row.factors[0] / row.factors[1]


@dataclass(frozen=True)
class LabelWeight:
    """What a row adds to the divisor of the mean."""

    terms: Terms

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        label = _Label.read(math, at, self.terms)
        return math.where(label.is_ignored, 0.0, label.weight)


@dataclass(frozen=True)
class Surprise:
    """From z_j to s_j."""

    def __call__(self, math: Math, at: Element, z: Value) -> Value:
        return (at.read("row peak") - z) + at.read("log total")


@dataclass(frozen=True)
class RowLoss:
    terms: Terms
    pre_ops: Steps

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        label = _Label.read(math, at, self.terms)
        logit = at.site.gather("all logits", at.integer(ROW_START) + label.number * at.call["class stride"])
        for step in self.pre_ops:
            logit = step(math, at, logit)
        loss = Surprise()(math, at, logit) * (at.call["label share"] * label.weight)
        if self.terms.is_smoothed:
            loss = math.fma(at.read("total surprise"), at.call["class share"], loss)
        if self.terms.has_z_loss:
            logsumexp = at.read("row peak") + at.read("log total")
            loss = math.fma(logsumexp * at.call["z_loss"], logsumexp, loss)
        return label.guarded(math, loss)


@dataclass(frozen=True)
class RowFactors:
    """From the gradient of a row's loss to the three numbers that `LogitGradient` needs. It returns the first."""

    terms: Terms

    def __call__(self, math: Math, at: Element, d_loss: Value) -> Value:
        label = _Label.read(math, at, self.terms)
        slope = label_part = at.call["label share"] * label.weight
        at.write("label pull", label.guarded(math, d_loss * label_part))
        if self.terms.is_smoothed:
            at.write("class pull", label.guarded(math, d_loss * at.call["class share"]))
            classes = at.read("weight sum") if self.terms.is_weighted else math.convert(at.call["classes"], math.real)
            slope = math.fma(classes, at.call["class share"], slope)
        if self.terms.has_z_loss:
            slope = math.fma(at.read("row peak") + at.read("log total"), 2.0 * at.call["z_loss"], slope)
        return label.guarded(math, d_loss * slope)


@dataclass(frozen=True)
class LogitGradient:
    terms: Terms

    def __call__(self, math: Math, at: Element, probability: Value) -> Value:
        is_label = at.integer(CLASS, DataType.S32) == at.integer("labels", DataType.S32)
        pull, slope = math.where(is_label, at.read("label pull"), 0.0), at.read("slope")
        if self.terms.is_smoothed:
            pull = math.fma(at.read("class pull"), at.read("weight") if self.terms.is_weighted else 1.0, pull)
        return math.where(slope == 0.0, 0.0, probability * slope) - pull  # an ignored row may hold anything


@dataclass(frozen=True)
class ZeroIgnored:
    """For after the pre-ops whose slope comes from the row itself, and so may be NaN."""

    def __call__(self, math: Math, at: Element, gradient: Value) -> Value:
        return math.where(at.integer("labels") == at.call["ignore_index"], 0.0, gradient)
