"""The pre-ops as steps: from x to the logit z going forward, and from z's gradient to x's going backward."""

from dataclasses import dataclass
from math import inf, nan

from primlet.core.data_types import DataType
from primlet.core.fused_options import PreOps
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.steps import Element, Recipe, Scale, Steps, counter

PAST_DIAGONAL = "#past-diagonal"
"""How many keys an element lies beyond the causal diagonal. Kernels skip what has a positive count throughout."""


def logits(pre_ops: PreOps, dims: tuple[int, ...]) -> Recipe:
    recipe = _scaling(pre_ops) + Recipe((Cap(),) * pre_ops.softcap)
    if pre_ops.bias:
        recipe += Recipe((Combine("add", ("bias",)),), {"bias": pre_ops.bias})
    return recipe + hiding(pre_ops, dims, -inf)


def gradient(pre_ops: PreOps, dims: tuple[int, ...], source: str, source_desc: MemoryDesc | None) -> Recipe:
    """Only a cap reads x, the operand `source`. Hiding comes last, since x may hold anything there."""
    recipe = scaling = _scaling(pre_ops)
    if pre_ops.softcap and source_desc:
        recipe = Recipe((CapSlope(source, scaling.steps),), {source: source_desc}) + scaling
    return recipe + hiding(pre_ops, dims, 0.0)


def hiding(pre_ops: PreOps, dims: tuple[int, ...], fill: float) -> Recipe:
    recipe = Recipe((Mask(fill),), {"mask": pre_ops.mask}) if pre_ops.mask else Recipe()
    if pre_ops.causal:
        *batch, queries, keys = dims
        past_diagonal = counter((*(1 for _ in batch), queries, keys), (*(0 for _ in batch), -1, 1))
        recipe += Recipe((Causal(fill),), {PAST_DIAGONAL: past_diagonal}, {PAST_DIAGONAL: queries - keys})
    return recipe


def _scaling(pre_ops: PreOps) -> Recipe:
    recipe = Recipe((Scale("scale"),) * pre_ops.scale)
    if isinstance(pre_ops.temperature, MemoryDesc):
        return recipe + Recipe((RowTemperature(),), {"temperature": pre_ops.temperature})
    return recipe + Recipe((Scale("temperature", divides=True),) * pre_ops.temperature)


@dataclass(frozen=True)
class RowTemperature:
    """Divides by the row's own temperature."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        temperature = at.read("temperature")
        return value * math.where(temperature > 0.0, 1.0 / temperature, nan)


@dataclass(frozen=True)
class Cap:
    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return elementary.capped(math, value, at.call["softcap"])


@dataclass(frozen=True)
class CapSlope:
    source: str
    scaling: Steps

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        z = at.read(self.source)
        for step in self.scaling:
            z = step(math, at, z)
        small = elementary.exp(math, math.abs(z) * (-2.0 / at.call["softcap"]))  # 1 - tanh^2 would cancel
        return value * (4.0 * small / ((small + 1.0) * (small + 1.0)))


@dataclass(frozen=True)
class Mask:
    fill: float

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return math.where(at.read("mask") != 0.0, value, self.fill)


@dataclass(frozen=True)
class Causal:
    fill: float

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return math.where(at.integer(PAST_DIAGONAL, DataType.S32) > 0, self.fill, value)
