"""Integers stay exact, saturate at their ends, and divide as in NumPy."""

import numpy as np
import pytest

import primlet as pl
from tests.support.devices import ARC_A, configured_as, described
from tests.support.results import array, assert_same, on, result_of

ODD, LONG = 20000001, 2**60 + 1
"""f32 rounds the first, and f64 the second."""


@pytest.mark.parametrize(
    ("a", "b", "alg", "expected"),
    [
        (array("i4", ODD, 2**31 - 1), array("i4", 0, 1), "add", array("i4", ODD, 2**31 - 1)),
        (array("i4", 4097, -(2**16)), array("i4", 4097, 2**16), "mul", array("i4", 16785409, -(2**31))),
        (array("i8", LONG, -(2**63)), array("i8", 2**60, 1), "sub", array("i8", 1, -(2**63))),
        (array("i8", LONG), 2**60, "sub", array("i8", 1)),
        (2**60, array("i8", LONG), "sub", array("i8", -1)),
        (array("u8", 2**64 - 1, 0), 2**64 - 2, "sub", array("u8", 1, 0)),
        (array("u8", LONG, 0), -1, "add", array("u8", LONG - 1, 0)),
        (array("i8", -LONG), 2**63, "add", array("i8", 2**63 - LONG)),
        (array("u1", 255), 300, "add", array("i8", 555)),
        (array("i8", LONG, -1), array("u8", 2**60, 0), "gt", array("f8", 1, 0)),
        (array("i4", 7, 5, 2, 1, 0), array("i4", 2, 2, 3, 0, 0), "div", array("f8", 3.5, 2.5, 2 / 3, np.inf, np.nan)),
        (array("i1", 1, 3), 0.5, "mul", array("f8", 0.5, 1.5)),
    ],
)
def test_a_binary_function(engine, a, b, alg, expected):
    assert_same(result_of(engine, pl.binary, a, b, alg), expected)


@pytest.mark.parametrize(
    ("x", "alg", "options", "expected"),
    [
        (array("i4", 1, 3), "linear", {"alpha": 0.5, "beta": 0}, array("f8", 0.5, 1.5)),
        (array("i1", -1, 3), "relu", {"alpha": 0.25}, array("f4", -0.25, 3)),
        (array("u1", 1, 5), "clip", {"alpha": 1.5, "beta": np.inf}, array("f4", 1.5, 5)),
        (array("u1", 1, 5), "clip", {"alpha": 2.0, "beta": np.inf}, array("u1", 2, 5)),
        (array("i1", 1, 3), "linear", {"alpha": 0.5, "beta": 0, "dtype": "s8"}, array("i1", 0, 2)),
        (array("i1", 0, 4), "relu", {"post_ops": [pl.EltwiseOp("sqrt")]}, array("f4", 0, 2)),
        (array("i1", 1, 3), "relu", {"post_ops": [pl.BinaryOp("mul", 0.25)]}, array("f4", 0.25, 0.75)),
        (array("i1", 1, 3), "relu", {"post_ops": [pl.BinaryOp("add", array("f4", 0.5))]}, array("f4", 1.5, 3.5)),
        (array("i1", 1, 3), "relu", {"post_ops": [pl.BinaryOp("mul", 2)]}, array("i1", 2, 6)),
        (array("i1", 1, 3), "relu", {"post_ops": [pl.BinaryOp("gt", 1.5)]}, array("i1", 0, 1)),
    ],
)
def test_a_step_that_can_make_a_fraction_gives_a_float(engine, x, alg, options, expected):
    assert_same(result_of(engine, pl.eltwise, x, alg, **options), expected)


def test_lists_of_integers_divide_to_floats():
    assert pl.binary([7, 5, 2], [2, 2, 3], "div").tolist() == [3.5, 2.5, 2 / 3]


def test_a_quotient_that_is_asked_for_as_an_integer_is_the_nearest(engine):
    a, b = array("i8", 7, 5, -5, 2, 3 * LONG, 1, -1, 0), array("i8", 2, 2, 2, 3, 3, 0, 0, 0)
    expected = array("i8", 4, 2, -2, 1, LONG, 2**63 - 1, -(2**63), 0)
    assert_same(result_of(engine, pl.binary, a, b, "div", dtype="s64"), expected)


@pytest.mark.parametrize(("dtype", "expected"), [(None, array("f8", 3.5, 2.5)), ("s32", array("i4", 4, 2))])
def test_a_division_in_a_chain_gives_floats_too(engine, dtype, expected):
    chain = [pl.BinaryOp("div", 2)]
    assert_same(result_of(engine, pl.eltwise, array("i4", 7, 5), "relu", post_ops=chain, dtype=dtype), expected)


@pytest.mark.parametrize(
    ("alg", "options", "expected"),
    [
        ("relu", {}, [LONG + 2, 0]),
        ("linear", {"alpha": -3, "beta": LONG}, [-2 * LONG - 6, 4 * LONG]),
        ("clip", {"alpha": -np.inf, "beta": LONG}, [LONG, -LONG]),
        ("clip", {"alpha": -np.inf, "beta": LONG - 1}, [LONG - 1, -LONG]),  # as a float, this beta equals the last
    ],
)
def test_an_eltwise_function(engine, alg, options, expected):
    assert_same(result_of(engine, pl.eltwise, array("i8", LONG + 2, -LONG), alg, **options), array("i8", *expected))


def test_a_reorder_to_another_integer_type(engine):
    assert_same(result_of(engine, pl.reorder, array("i8", LONG, -1), dtype="u64"), array("u8", LONG, 0))


def test_a_chain(engine):
    chain = [
        pl.BinaryOp("sub", array("i8", LONG, 0)),
        pl.EltwiseOp("abs"),
        pl.BinaryOp("add", LONG),
        pl.BinaryOp("max", np.int8(3)),
    ]
    actual = result_of(engine, pl.binary, array("i8", 2**60, -7), 0, "add", post_ops=chain)
    assert_same(actual, array("i8", LONG + 1, LONG + 7))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_condition_of_floats_does_not_round_what_it_selects(engine, dtype):
    condition = array(dtype, 1, 0, -0.0, 0.25, np.nan, -np.finfo(dtype).tiny)
    a, expected = np.full(6, LONG), array("i8", LONG, 5, 5, LONG, LONG, LONG)
    assert_same(result_of(engine, pl.binary, a, 5, "select", condition=condition), expected)


@pytest.mark.parametrize(("condition", "expected"), [(0.5, LONG), (1e-300, LONG), (-0.0, 5), ([0.5], LONG)])
def test_nor_does_one_that_is_a_number_or_a_list(engine, condition, expected):
    chain = [pl.BinaryOp("select", 5, condition=condition)]
    assert_same(result_of(engine, pl.eltwise, array("i8", LONG), "relu", post_ops=chain), array("i8", expected))


def test_a_primitive(engine):
    a, b, old = on(engine, [array("i4", ODD, 4097), array("i4", 1, 4097), array("i4", 2, -2)])
    desc = pl.MemoryDesc.of(a)
    product = pl.Binary(pl.Binary.pd(engine, desc, desc, desc, "mul", attr=pl.Attr(post_ops=[pl.SumOp()])))
    for calls in 1, 2, 3:
        product(a, b, old)
        assert np.asarray(old).tolist() == [calls * ODD + 2, calls * 16785409 - 2]


@pytest.mark.parametrize(
    ("function", "arguments", "options", "expected"),
    [
        (pl.binary, (array("i4", ODD - 1), "sub"), {"dtype": "f32"}, array("f4", 1)),
        (pl.binary, (array("f4", ODD - 1), "gt"), {"dtype": "boolean"}, array("?", True)),
        (pl.eltwise, ("relu",), {"alpha": 0.5, "dtype": "s32"}, array("i4", ODD)),
    ],
)
def test_s32_keeps_its_digits_beside_a_float(engine, function, arguments, options, expected):
    if not engine.device.has_f64:
        pytest.skip("such a device computes these in f32")
    assert_same(result_of(engine, function, array("i4", ODD), *arguments, **options), expected)


@pytest.mark.engines("sycl")
def test_a_device_without_f64_keeps_integers_exact_and_takes_s32_with_floats(engine):
    arc = configured_as(engine, ARC_A)
    assert pl.binary(array("i8", LONG), 2**60, "sub", engine=arc).tolist() == [1]
    assert pl.binary(array("i4", 7), array("i4", 2), "div", dtype="f32", engine=arc).tolist() == [3.5]
    assert pl.eltwise(array("i4", -6), "relu", alpha=0.5, dtype="s32", engine=arc).tolist() == [-3]


def test_such_a_device_declines_a_quotient_in_f64():
    report = pl.explain(pl.binary, array("i4", 7), 2, "div", engine=described(ARC_A))
    assert report.impl_name is None
    assert "f64" in report.rejections[0].detail
