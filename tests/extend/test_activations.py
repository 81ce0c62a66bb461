"""Activations from outside."""

import numpy as np
import pytest

import primlet as pl
from primlet import extend

X = np.linspace(-3, 3, 77, dtype=np.float32)


def softsign(math, s, alpha):
    return s / (alpha + math.abs(s))


def softsign_backward(math, g, s, alpha):
    return g * alpha / ((alpha + math.abs(s)) * (alpha + math.abs(s)))


@pytest.mark.parametrize("impl", [None, "ref"])
def test_it_is_a_function_a_gradient_and_a_post_op(engine, impl):
    extend.add_activation("softsign", softsign, softsign_backward)
    x, where = X.astype(np.float64), {"engine": engine, "impl": impl}
    np.testing.assert_allclose(pl.eltwise(X, "softsign", alpha=2, **where), x / (2 + abs(x)), rtol=1e-6)
    np.testing.assert_allclose(pl.eltwise_backward(X, X, "softsign", alpha=2, **where), 2 * x / (2 + abs(x)) ** 2, 1e-6)
    y = pl.softmax(X, post_ops=[pl.EltwiseOp("softsign", alpha=1)], **where)
    np.testing.assert_allclose(y, np.exp(x) / (np.exp(x).sum() + np.exp(x)), rtol=1e-5)


def test_adding_it_again_replaces_it_in_every_cache(engine):
    for level in (2.0, 3.0):
        extend.add_activation("level", lambda math, s: level)  # noqa: B023
        assert pl.eltwise(X, "level", engine=engine).tolist() == [level] * len(X)


@pytest.mark.parametrize("impl", [None, "ref"])
def test_functions_take_constants_and_one_beyond_f32_is_infinite(engine, impl):
    def scaled(math, s):
        factor = math.sqrt(2.0) * math.abs(-3) * math.rint(1.7) * math.maximum(1.0, 2.0)
        factor = factor * extend.exp(math, 1) * extend.log(math, 2.0) * extend.tanh(math, 0.5)
        return math.where(s < 1e300, s * factor, 0.0)

    extend.add_activation("scaled", scaled)
    expected = X * np.sqrt(2) * 12 * np.e * np.log(2) * np.tanh(0.5)
    np.testing.assert_allclose(pl.eltwise(X, "scaled", engine=engine, impl=impl), expected, rtol=1e-6)


def test_without_a_derivative_it_has_no_gradient():
    extend.add_activation("softsign", softsign)
    with pytest.raises(pl.InvalidArgumentError, match="softsign has no gradient"):
        pl.eltwise_backward(X, X, "softsign", alpha=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("relu", softsign), "is taken"),
        (("a,b", softsign), "must match"),
        (("mine_use_dst_for_bwd", softsign), "must match"),
        (("mine", lambda math, s, gamma: s), "alpha or beta"),
        (("mine", lambda math, s, alpha=1.0: s), "without defaults"),
        (("mine", softsign, lambda math, g, s: g), "the parameters of forward"),
        (("mine", lambda math, s: max(s, 0.0)), "cannot branch"),
        (("mine", lambda math, s: None), "returns None"),
        (("mine", lambda math, s: (s, s)), "its result is a tuple"),
        (("mine", lambda math, s: math.exp(s)), "there is no math.exp; .* extend.exp"),
        (("mine", lambda math, s: np.exp(s)), "NumPy's functions .* extend.exp"),
        (("mine", lambda math, s: s**2), "do not take values"),
        (("mine", lambda math, s: abs(s)), "math.abs"),
        (("mine", lambda math, s: s > 0), "its result is a condition"),
        (("mine", lambda math, s: s * (s > 0)), "is a condition"),
        (("mine", lambda math, s: math.sqrt(s > 0)), "is a condition"),
        (("mine", lambda math, s: s % 2.0), "floats have no"),
        (("mine", lambda math, s: s * X), "must be one value"),
        (("mine", lambda math, s: math.where(s, s, 1.0)), "takes a comparison"),
    ],
)
def test_a_bad_definition_is_refused_and_not_added(arguments, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        extend.add_activation(*arguments)
    with pytest.raises(pl.InvalidArgumentError, match="bad algorithm"):
        pl.eltwise(X, "mine")
