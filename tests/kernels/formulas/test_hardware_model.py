"""The GPU kernels' formulas, on a model of the worst hardware that they allow for."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from primlet.core.data_types import DataType
from primlet.engines.cpu.numpy_math import NumpyMath
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.kernels.formulas.rows import Row
from tests.support.arguments import PARAMETERS, as_given, samples
from tests.support.devices import ARC_B, described
from tests.support.functions import EVERY_ELTWISE, WELL_CONDITIONED, ulp_errors
from tests.support.oracle import assert_softmax
from tests.support.runner import plan_of
from tests.support.samples import FORWARD
from tests.support.schedules import dense_descriptor


def degraded(exact, ulps):
    """So many units in the last place off, with denormals flushed."""
    result = exact.astype(np.float32)
    result = result + np.float32(ulps) * np.spacing(result)
    return np.where(result < np.finfo(np.float32).tiny, np.float32(0), result)


@dataclass(frozen=True)
class SloppyMath(NumpyMath):
    ulps: int

    def exp2(self, value):
        assert value.dtype == np.float32
        return degraded(np.exp2(value.astype(np.float64)), self.ulps)


@pytest.mark.parametrize("ulps", [-3, -2, 2, 3])
@pytest.mark.parametrize("peak", [0.0, 0.3, 37.7, -1000.1])
def test_the_bounds_hold_when_every_error_points_the_same_way(ulps, peak):
    softmax = plan_of(dense_descriptor(described(ARC_B), ":rows", (4, 64), FORWARD)).launches[0].kernel.constants
    assert softmax.hardware_exp
    x = (peak + np.stack([np.zeros(200001), np.linspace(-110, 0, 200001)], axis=1)).astype(np.float32)
    peaks = x.max(axis=1, keepdims=True)
    sloppy, sloppier = SloppyMath(DataType.F32, ulps), SloppyMath(DataType.F32, -ulps)
    row, statistic = Row({}, softmax.quick_exp, (peaks,)), softmax.formula.statistic
    total = statistic.terms(sloppier, row, x)[0].sum(axis=1, keepdims=True)
    result = statistic.terms(sloppy, row, x)[0] * degraded(1 / total.astype(np.float64), ulps)
    assert_softmax(degraded(result, 0), x)


def skewed(exact, ulps):
    """As far off as an instruction may be that is good to `ulps`, and exact at 0."""
    unit = np.spacing(exact.astype(np.float32)) * (exact != 0)
    return (exact + (ulps - np.copysign(0.5, ulps)) * unit).astype(np.float32)


@dataclass(frozen=True)
class NvidiaMath(NumpyMath):
    exp2_ulps: int
    reciprocal_ulps: int

    def exp2_natively(self, value):
        return skewed(np.exp2(value.astype(np.float64)), self.exp2_ulps)

    def quotient(self, dividend, divisor):
        return dividend * skewed(1 / divisor.astype(np.float64), self.reciprocal_ulps)


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS, ids=str)
def test_eltwise_functions_hold_their_bound_with_approximate_instructions(name, parameters):
    x, function = samples(np.float32), EVERY_ELTWISE[name]
    given = [parameters[0]] if name == "powi" else [np.float32(each) for each in parameters]
    with np.errstate(all="ignore"):
        arguments = x.astype(np.float64), *as_given(np.float32, parameters)
        exact, condition = function.value(*arguments), function.condition(*arguments)
        counts = (condition <= WELL_CONDITIONED) & ~(abs(exact) < 2.0**-120)
        for ulps in itertools.product((-2, 2), (-1, 1)):
            actual = ELTWISE[name].forward(NvidiaMath(DataType.F32, *ulps), x, *given)
            assert ulp_errors(actual, exact)[counts].max() <= WELL_CONDITIONED
