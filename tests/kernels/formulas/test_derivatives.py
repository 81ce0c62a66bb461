"""The backward formulas, over the whole range of f32 and f64, as each engine runs them."""

import numpy as np
import pytest

from primlet.cli.checking.activations import SLOPES_FROM_RESULT
from tests.support.arguments import PARAMETERS, as_given, samples, without_denormals
from tests.support.formulas import evaluate_eltwise
from tests.support.functions import EVERY_ELTWISE
from tests.support.oracle import Oracle, assert_within

each_real = pytest.mark.parametrize("real", [np.float32, np.float64], ids=["f32", "f64"])
DIFFERENTIABLE = [(name, parameters) for name, parameters in PARAMETERS if name != "round"]


def with_kinks(engine, real, parameters):
    return without_denormals(engine, np.concatenate([samples(real), np.array([*parameters, 2, -2], real)]))


def assert_gradient(engine, name, slope, x, parameters, ulps=8):
    real, random = x.dtype.type, np.random.default_rng(0)
    g = (random.uniform(0.5, 1, x.size) * random.choice([-1, 1], x.size)).astype(real)
    oracle = Oracle(real)
    with np.errstate(all="ignore"):
        terms = slope(x.astype(oracle.wide), *as_given(real, parameters))
        interval = oracle.eltwise_gradient(terms, g, ulps)
    assert_within(evaluate_eltwise(engine, name, x, *parameters, gradient=g), interval, name)


@pytest.mark.parametrize("name", [name for name, function in EVERY_ELTWISE.items() if function.slope])
def test_the_textbook_slope_is_the_limit_of_differences(name):
    function, s, step = EVERY_ELTWISE[name], np.arange(-4.013, 4, 0.1), 1e-6
    parameters = as_given(np.float64, function.parameters)
    with np.errstate(all="ignore"):
        difference = (function.value(s + step, *parameters) - function.value(s - step, *parameters)) / (2 * step)
        slope, exists = sum(function.slope(s, *parameters)), ~np.isnan(difference)
    assert exists.sum() >= 40
    np.testing.assert_allclose(slope[exists].astype(float), difference[exists].astype(float), rtol=1e-6, atol=1e-8)


@each_real
@pytest.mark.parametrize(("name", "parameters"), DIFFERENTIABLE, ids=str)
def test_a_gradient_from_the_source(engine, name, parameters, real):
    x, ulps = with_kinks(engine, real, parameters), 8
    if name == "gelu_tanh" and real is np.float64:  # its constants are rounded, which the tail magnifies
        ulps += np.minimum(abs(x), 30) ** 3 / 8
    if name == "pow" and parameters[1] == -0.5:  # the power overflows before it is halved
        x = x[~(abs(x) < np.finfo(real).max ** (-2 / 3) * 1.001) | (x == 0)]
    assert_gradient(engine, name, EVERY_ELTWISE[name].slope, x, parameters, ulps)


@each_real
@pytest.mark.parametrize("name", SLOPES_FROM_RESULT)
def test_a_gradient_from_the_result(engine, name, real):
    parameters, variant = EVERY_ELTWISE[name].parameters, f"{name}_use_dst_for_bwd"
    x = with_kinks(engine, real, parameters)
    result = evaluate_eltwise(engine, variant, x, *parameters)
    np.testing.assert_array_equal(result, evaluate_eltwise(engine, name, x, *parameters))
    assert_gradient(engine, variant, SLOPES_FROM_RESULT[name], without_denormals(engine, result), parameters)


@pytest.mark.parametrize(
    ("name", "parameters", "x"),
    [
        ("abs", (), 0),
        ("clip", (0, 1), 0),
        ("clip_v2", (0, 1), 1),
        ("hardsigmoid", (0.25, 0.5), 2),
        ("hardswish", (0.25, 0.5), -2),
        ("pow", (3, 0), np.nan),
    ],
    ids=str,
)
def test_a_flat_stretch_stops_even_a_gradient_that_is_not_finite(engine, name, parameters, x):
    g = np.float32([np.inf, -np.inf, np.nan])
    assert evaluate_eltwise(engine, name, np.full_like(g, x), *parameters, gradient=g).tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", [name for name, function in EVERY_ELTWISE.items() if function.slope])
def test_a_slope_passes_on_a_gradient_that_is_not_finite(engine, name):
    g = np.float32([np.inf, -np.inf, np.nan])
    actual = evaluate_eltwise(engine, name, np.full_like(g, 0.75), *EVERY_ELTWISE[name].parameters, gradient=g)
    np.testing.assert_array_equal(actual, g)
