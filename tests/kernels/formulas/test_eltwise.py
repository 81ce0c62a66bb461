"""The eltwise and binary formulas, over the whole range of f32 and f64, as each engine runs them."""

import functools
import itertools

import numpy as np
import pytest

import primlet as pl
from primlet.kernels.formulas import binary, eltwise
from tests.support.formulas import evaluate
from tests.support.functions import BINARY, ELTWISE
from tests.support.oracle import Interval, Oracle, assert_within

each_real = pytest.mark.parametrize("real", [np.float32, np.float64], ids=["f32", "f64"])

PARAMETERS = [
    *((name, function.parameters) for name, function in ELTWISE.items() if name != "pow"),
    *(("relu", (alpha,)) for alpha in (0.0, -2.0)),
    ("elu", (-1.0,)),
    *(("soft_relu", (alpha,)) for alpha in (1.0, -1.0, 100.0)),
    *(("swish", (alpha,)) for alpha in (1.0, -0.5)),
    ("clip", (0.0, np.inf)),
    *(("pow", (1.0, beta)) for beta in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1 / 3, 1.5, 2.7, -7.3)),
    *(("pow", parameters) for parameters in ((-2.0, 2.0), (1.0, 3e38), (1.0, -3e38))),
]


def landmarks(real):
    info = np.finfo(real)
    magnitudes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 1.5, 2.5, info.max, np.inf, np.nan]
    return np.array([sign * each for each in magnitudes for sign in (1, -1)], real)


@functools.cache
def samples(real):
    """Landmarks, every binade, the ranges where functions bend, and the edges of exp's range."""
    random, info = np.random.default_rng(0), np.finfo(real)
    binades = np.ldexp(random.uniform(1, 1.999, 8000), random.integers(info.minexp - info.nmant, info.maxexp, 8000))
    edges = [np.log(float(each)) + np.linspace(-1, 1, 400) for each in (info.max, info.tiny, info.smallest_subnormal)]
    bends = [random.uniform(0, limit, 4000) for limit in (1, 4, 20, 110, 760)]
    near_one = 1 + np.arange(-50, 50) * info.eps
    magnitudes = np.concatenate([binades, *edges, *bends, near_one]).astype(real)
    return np.concatenate([landmarks(real), magnitudes, -magnitudes])


def without_denormals(engine, x):
    """A GPU may flush them."""
    return x[~((x != 0) & (abs(x) < np.finfo(x.dtype).tiny))] if engine.device.kind == "gpu" else x


def after(op, x):
    oracle = Oracle(x.dtype)
    with np.errstate(all="ignore"):
        exact = x.astype(oracle.wide)
        return oracle.epilogue(Interval(exact, exact, np.isnan(x)), post_ops=[op])


def test_the_oracle_knows_every_formula():
    assert {name.removesuffix("_use_dst_for_bwd") for name in eltwise.ELTWISE} == {
        *ELTWISE,
        "threshold",
        "threshold_strict",
        "powi",
    }
    assert set(binary.BINARY) == {*BINARY, "select"}


@each_real
@pytest.mark.parametrize(("name", "parameters"), PARAMETERS, ids=str)
def test_an_eltwise_function_is_within_the_bound_for_post_ops(engine, name, parameters, real):
    x = without_denormals(engine, samples(real))
    assert_within(evaluate(engine, name, x, *parameters), after(pl.EltwiseOp(name, *parameters), x), name)


@each_real
@pytest.mark.parametrize("name", ["soft_relu", "swish", "mish", "gelu_erf", "gelu_tanh"])
def test_a_gated_function_keeps_its_relative_accuracy_in_the_tail(engine, name, real):
    """The result is about e^-t, and the rounding of t alone costs t units."""
    x, oracle = np.linspace(-9, 9, 20000).astype(real), Oracle(real)
    exact = ELTWISE[name].value(x.astype(oracle.wide), 1, 0)
    error = (8 + 2 * abs(np.log(abs(exact / x)))) * oracle.u * abs(exact)
    assert_within(evaluate(engine, name, x, 1), Interval(exact - error, exact + error, np.isnan(x)), name)


@each_real
@pytest.mark.parametrize("beta", [20.5, 100.0, -1000.25])
def test_the_error_of_a_high_power_stays_below_that_from_rounding_its_base(engine, beta, real):
    x, oracle = np.exp(np.linspace(-80, 80, 20000) / beta).astype(real), Oracle(real)
    exact = x.astype(oracle.wide) ** beta
    error = (4 + abs(beta) / 2) * oracle.u * exact
    assert_within(evaluate(engine, "pow", x, 1, beta), Interval(exact - error, exact + error, np.isnan(x)))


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
    ends = evaluate(engine, "exp_below_one", np.array([0, -87.01, -1e30, -np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(ends, [1, 0, 0, 0, np.nan])
