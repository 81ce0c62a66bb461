"""NaN shows, a shut gate stops an infinity, ties are ties, and a type without infinities saturates."""

import numpy as np
import pytest
from numpy import inf, nan

import primlet as pl
from tests.support.number_types import TYPES
from tests.support.results import array, assert_same, on, result_of

KEEPING_NAN = [
    pl.BinaryOp("max", 2.0),
    pl.BinaryOp("min", array("f4", 2)),
    pl.EltwiseOp("clip", 0, 6),
    pl.EltwiseOp("clip_v2", 0, 6),
    pl.EltwiseOp("relu"),
    pl.EltwiseOp("hardsigmoid", 0.25, 0.5),
    pl.PreluOp(0.0),
]


@pytest.mark.parametrize(("alg", "last"), [("max", 3), ("min", 2)])
def test_max_and_min_keep_nan_from_either_side(engine, alg, last):
    a, b = array("f4", nan, 2, nan, -inf, 2), array("f4", 2, nan, inf, nan, 3)
    assert_same(result_of(engine, pl.binary, a, b, alg), array("f4", nan, nan, nan, nan, last))
    assert np.isnan(result_of(engine, pl.binary, b, nan, alg)).all()


def test_clip_keeps_nan(engine):
    actual = result_of(engine, pl.eltwise, array("f2", nan, -inf, 3, inf), "clip", alpha=0, beta=6)
    assert_same(actual, array("f2", nan, 0, 3, 6))


def test_a_chain_keeps_the_nan_of_a_row(engine):
    actual = result_of(engine, pl.softmax, array("f4", [nan, 0], [0, 0]), post_ops=KEEPING_NAN)
    assert_same(actual, array("f4", [nan, nan], [1, 1]))


def test_a_primitive_keeps_nan(engine):
    x = on(engine, array("f4", nan, 7))
    desc = pl.MemoryDesc.of(x)
    clip = pl.EltwiseForward(pl.EltwiseForward.pd(engine, desc, desc, "clip", 0, 6))
    for _ in range(2):
        clip(x, y := on(engine, array("f4", 1, 1)))
        assert_same(np.asarray(y), array("f4", nan, 6))


@pytest.mark.parametrize(
    ("alg", "options"),
    [
        ("relu", {}),
        ("swish", {"alpha": 1}),
        ("mish", {}),
        ("gelu_erf", {}),
        ("gelu_tanh", {}),
        ("hardswish", {"alpha": 0.25, "beta": 0.5}),
    ],
)
def test_a_shut_gate_takes_an_infinity_to_zero(engine, alg, options):
    actual = result_of(engine, pl.eltwise, array("f4", -inf, inf, nan), alg, **options)
    np.testing.assert_array_equal(actual, [0, inf, nan])


def test_the_gradient_of_the_root_of_a_rectified_value_is_zero(engine):
    x = array("f4", -1, 4)
    by_rectified = result_of(engine, pl.eltwise_backward, result_of(engine, pl.eltwise, x, "relu"), 1.0, "sqrt")
    assert by_rectified.tolist() == [inf, 0.25]
    assert result_of(engine, pl.eltwise_backward, x, by_rectified, "relu").tolist() == [0, 0.25]


@pytest.mark.every_isa
@pytest.mark.parametrize("real", ["f4", "f8"])
def test_quantising_rounds_each_tie_to_even(engine, real):
    ties = np.arange(-128, 127) + 0.5
    for scale in 7, -7, 3, 49, 0.375, 1001 / 2**40, 65533:
        actual = result_of(engine, pl.reorder, (ties * scale).astype(real), dst_scale=scale, dtype="s8")
        assert_same(actual, np.rint(ties).astype("i1"))


def test_so_does_quantising_after_a_softmax(engine):
    chain = [pl.BinaryOp("mul", array("f4", 91, 175))]
    actual = result_of(engine, pl.softmax, array("f4", 0, 0), post_ops=chain, dst_scale=7, dtype="s8")
    assert actual.tolist() == [6, 12]


def test_quantising_keeps_infinities_nan_and_signed_zeros(engine):
    x = array("f4", inf, -inf, nan, 0.0, -0.0)
    assert_same(result_of(engine, pl.reorder, x, dst_scale=-7), -x)


@pytest.mark.parametrize("real", ["f4", "f8"])
def test_f8_e4m3_saturates(engine, real):
    actual = result_of(engine, pl.reorder, array(real, 500, -465, 1e30, inf, -inf, nan), dtype="f8_e4m3")
    assert_same(actual, array(TYPES["f8_e4m3"], 448, -448, 448, 448, -448, nan))


def test_so_does_a_softmax_to_it(engine):
    actual = result_of(engine, pl.log_softmax, array("f4", 0, -1000, -inf), dtype="f8_e4m3")
    assert actual.tolist() == [0, -448, -448]
