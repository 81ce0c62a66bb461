"""The eltwise and binary formulas, over the whole range of f32 and f64, as each engine runs them."""

import itertools

import numpy as np
import pytest

import primlet as pl
from primlet.cli.checking.activations import SLOPES_FROM_RESULT
from primlet.kernels.formulas import binary, eltwise
from tests.support.arguments import PARAMETERS, as_given, landmarks, samples, without_denormals
from tests.support.formulas import FIXED, evaluate, evaluate_eltwise
from tests.support.functions import (
    BINARY,
    EVERY_ELTWISE,
    WELL_CONDITIONED,
    square_and_multiply,
    ulp_errors,
)
from tests.support.oracle import Interval, Oracle, assert_within

GATED = ("soft_relu", "swish", "mish", "gelu_erf", "gelu_tanh")
each_real = pytest.mark.parametrize("real", [np.float32, np.float64], ids=["f32", "f64"])


def after(op, x):
    oracle = Oracle(x.dtype)
    with np.errstate(all="ignore"):
        exact = x.astype(oracle.wide)
        return oracle.epilogue(Interval(exact, exact, np.isnan(x)), post_ops=[op])


def test_the_oracle_knows_every_formula():
    assert set(eltwise.ELTWISE) == {*EVERY_ELTWISE, *(f"{name}_use_dst_for_bwd" for name in SLOPES_FROM_RESULT)}
    assert set(binary.BINARY) == {*BINARY, "select"}


@each_real
@pytest.mark.parametrize(("name", "parameters"), PARAMETERS, ids=str)
@pytest.mark.full_on_gpus
def test_an_eltwise_function_is_within_the_bound_for_post_ops(engine, name, parameters, real):
    x = without_denormals(engine, samples(real))
    assert_within(evaluate_eltwise(engine, name, x, *parameters), after(pl.EltwiseOp(name, *parameters), x), name)


@each_real
@pytest.mark.parametrize(("name", "parameters"), [each for each in PARAMETERS if each[0] in GATED], ids=str)
def test_a_gated_function_keeps_its_relative_accuracy_in_the_tail(engine, name, parameters, real):
    """In f64, gelu_tanh magnifies the rounding of its constants, and SciPy's erfcx is itself 6 ulp off."""
    x, oracle, function = without_denormals(engine, samples(real)), Oracle(real), EVERY_ELTWISE[name]
    with np.errstate(all="ignore"):
        arguments = x.astype(oracle.wide), *as_given(real, parameters)
        exact, condition = function.value(*arguments), function.condition(*arguments)
        errors = ulp_errors(evaluate_eltwise(engine, name, x, *parameters), exact)
    extra = {"gelu_tanh": 2 * np.minimum(condition, 1e4), "gelu_erf": 8}.get(name, 0)
    bound = WELL_CONDITIONED + extra * (real is np.float64)
    assert (errors <= bound)[~(abs(exact) < oracle.floor * np.maximum(1, abs(x) / 64))].all()


@each_real
@pytest.mark.parametrize("beta", [20.5, 100.0, -1000.25])
def test_the_error_of_a_high_power_stays_below_that_from_rounding_its_base(engine, beta, real):
    x, oracle = np.exp(np.linspace(-80, 80, 20000) / beta).astype(real), Oracle(real)
    exact = x.astype(oracle.wide) ** beta
    error = (4 + abs(beta) / 2) * oracle.u * exact
    assert_within(evaluate(engine, "pow", x, 1, beta), Interval(exact - error, exact + error, np.isnan(x)))


@each_real
@pytest.mark.parametrize("n", [int(n) for n, _ in FIXED["powi"]])
def test_powi_is_square_and_multiply_to_the_bit(engine, n, real):
    x = without_denormals(engine, samples(real))
    g = np.random.default_rng(0).permutation(x)
    with np.errstate(all="ignore"):
        gradient = {0: np.zeros_like(g), 1: g}.get(n, real(n) * square_and_multiply(x, n - 1) * g)
        directions = [(None, square_and_multiply(x, n)), (g, gradient)]
    for incoming, expected in directions:
        actual, numbers = evaluate_eltwise(engine, "powi", x, n, gradient=incoming), ~np.isnan(expected)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("n", [2.5, -0.5, 2.0**31, -(2.0**31) - 1, np.inf, np.nan])
def test_powi_refuses_an_exponent_that_is_no_i32(n):
    with pytest.raises(pl.Error, match="powi needs an integer exponent that fits in 32 bits"):
        pl.softmax(np.zeros(3, np.float32), post_ops=[pl.EltwiseOp("powi", n)])


@pytest.mark.parametrize(("name", "at_nan", "slope_at_nan"), [("threshold", np.nan, 5), ("threshold_strict", 9, 0)])
def test_the_thresholds_differ_only_at_nan(engine, name, at_nan, slope_at_nan):
    x, g = np.float32([np.nan, -np.inf, 0, 1]), np.float32([5, np.nan, np.inf, 7])
    np.testing.assert_array_equal(evaluate_eltwise(engine, name, x, 0, 9), [at_nan, 9, 9, 1])
    np.testing.assert_array_equal(evaluate_eltwise(engine, name, x, 0, 9, gradient=g), [slope_at_nan, 0, 0, 7])


@each_real
@pytest.mark.parametrize(("name", "parameters"), [("tanh", ()), ("pow", (1, 3)), ("pow", (1, 5)), ("pow", (1, 0.5))])
def test_the_sign_of_zero(engine, name, parameters, real):
    x = np.array([0.0, -0.0], real)
    expected = EVERY_ELTWISE[name].value(x, *as_given(real, parameters))
    assert np.signbit(evaluate_eltwise(engine, name, x, *parameters)).tolist() == np.signbit(expected).tolist()


@each_real
@pytest.mark.parametrize("name", [*BINARY, "select", "prelu"])
def test_a_binary_algorithm_on_every_pair_of_landmarks(engine, name, real):
    values = without_denormals(engine, landmarks(real))
    x, operand, condition = np.array(list(itertools.product(values, values, [0, -2])), real).T
    selects = {"condition": condition} if name == "select" else {}
    op = pl.PreluOp(operand) if name == "prelu" else pl.BinaryOp(name, operand, **selects)
    assert_within(evaluate(engine, name, x, operand, condition), after(op, x), name)


def test_the_cheap_exponential(engine):
    x = np.linspace(-87, 1, 200001).astype(np.float32)
    exact = np.exp(x.astype(np.float64))
    error = (2 + abs(x) / 8) * 2.0**-23 * exact
    assert_within(evaluate(engine, "exp_below_one", x), Interval(exact - error, exact + error, np.isnan(x)))
    ends = evaluate(engine, "exp_below_one", np.array([0, -88, -1e30, -np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(ends, [1, 0, 0, 0, np.nan])
