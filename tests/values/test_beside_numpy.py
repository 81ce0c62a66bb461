"""The public functions beside NumPy and SciPy themselves, on every pair of hard values and on seeded random ones."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

import primlet as pl
from tests.support.devices import configured_as
from tests.support.functions import BINARY, COMPARISONS
from tests.support.optional import require_compiler
from tests.support.results import assert_same, result_of

INTEGERS, FLOATS = ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), ("f2", "f4", "f8")
TYPES = ("?", *INTEGERS, *FLOATS)
NUMBERS = (
    0,
    -0.0,
    1,
    -1,
    127,
    0.1,
    2.5,
    300,
    65536.0,
    2**31,
    2**60 + 1,
    np.inf,
    np.nan,
    True,
    np.int16(-3),
    np.float32(3),
)
EXACT = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": max, "min": min}
"""NumPy wraps where primlet saturates, so Python's integers judge these."""


def hard_values(dtype):
    """No denormal arises from two of them, as a GPU may flush those."""
    dtype, random = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        magnitudes = np.array([0, 1, 0.1, 2.5, 2049, 65504, 2**24, 2**63, np.inf, *random.uniform(0, 9, 3)])
        with np.errstate(over="ignore"):
            return np.r_[magnitudes, -magnitudes, np.nan].astype(dtype)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = [sign * (2**bits + step) for bits in (0, 12, 24, 32, 53) for step in (-1, 0, 1) for sign in (1, -1)]
    drawn = random.integers(lowest, highest, 5, dtype).tolist()
    values = {lowest, lowest + 1, highest - 1, highest, *near, *drawn}
    return np.array(sorted(each for each in values if lowest <= each <= highest), dtype)


def saturated(values, dtype):
    if dtype.kind == "b":
        return (values != 0).astype(dtype)
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def whole(values):
    return (np.asarray(values) + np.uint8(0)).astype(object)


def check_binary(engine, a, b, alg, dtype, **options):
    """`dtype` is that of the operands together."""
    actual = result_of(engine, pl.binary, a, b, alg, **options)
    with np.errstate(all="ignore"):
        if alg in COMPARISONS:
            expected = BINARY[alg](a, b).astype(dtype)
        elif dtype.kind != "f" and alg != "div":
            expected = saturated(np.frompyfunc(EXACT[alg], 2, 1)(whole(a), whole(b)), dtype)
        elif dtype == "f2":  # where NumPy would narrow a Python number
            expected = BINARY[alg](a, b, dtype="f4").astype(dtype)
        else:
            expected = BINARY[alg](a, b, dtype=dtype if dtype.kind == "f" else "f8")
    assert actual.dtype == expected.dtype, (a, b, alg)
    if alg in ("max", "min"):  # of two zeros, NumPy's choice depends on the processor
        np.testing.assert_array_equal(actual, expected)
    elif alg == "div" and engine.device.kind == "gpu" and engine.device.engine == "sycl":  # which may be 2.5 ulp off
        np.testing.assert_allclose(actual, expected, rtol=3 * np.finfo(expected.dtype).eps)
    else:
        assert_same(actual, expected)


def check_types(engine, first, second, alg, **options):
    a, b = (np.ravel(each) for each in np.meshgrid(hard_values(first), hard_values(second)))
    check_binary(engine, a, b, alg, np.result_type(a, b), **options)


def check_number(engine, dtype, number, alg, **options):
    x = hard_values(dtype)
    is_beyond = type(number) is int and x.dtype.kind in "iu" and number > np.iinfo(dtype).max
    is_below = type(number) is int and x.dtype.kind == "u" and number < 0
    is_refused_by_numpy = is_beyond or is_below
    together = np.dtype("u8" if dtype == "u8" else "i8") if is_refused_by_numpy else np.result_type(x, number)
    check_binary(engine, x, number, alg, together, **options)
    check_binary(engine, number, x, alg, together, **options)


def drawn(count, *choices):
    cases = list(itertools.product(*choices))
    return [cases[place] for place in np.random.default_rng(0).permutation(len(cases))[:count]]


def test_binary_types_in_the_reference():
    for case in drawn(400, TYPES, TYPES, BINARY):
        check_types(pl.Engine("cpu"), *case, impl="ref")


def test_numbers_in_the_reference():
    for case in drawn(300, TYPES, NUMBERS, BINARY):
        check_number(pl.Engine("cpu"), *case, impl="ref")


@pytest.mark.parametrize(("first", "second", "alg"), drawn(10, TYPES, TYPES, BINARY))
def test_binary_types(engine, first, second, alg):
    check_types(engine, first, second, alg, impl="elementwise")


@pytest.mark.parametrize(("dtype", "number", "alg"), drawn(4, TYPES, NUMBERS, BINARY))
def test_numbers(engine, dtype, number, alg):
    check_number(engine, dtype, number, alg, impl="elementwise")


@pytest.mark.engines("sycl")
@pytest.mark.parametrize(("dtype", "alg"), [("i8", "add"), ("i8", "mul"), ("u8", "sub")])
def test_64_bits_through_numba_dpex(engine, dtype, alg):
    """Its optimiser finds saturating instructions in the formulas, and its translator must get those right."""
    require_compiler("dpex")
    check_types(configured_as(engine, engine.device, "dpex"), dtype, dtype, alg, impl="dpex:elementwise")


@pytest.mark.full
@pytest.mark.parametrize("alg", BINARY)
@pytest.mark.parametrize("first", TYPES)
def test_every_type_and_number(engine, first, alg):
    for second in TYPES:
        check_types(engine, first, second, alg, impl="elementwise")
    for number in NUMBERS:
        check_number(engine, first, number, alg, impl="elementwise")


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u8"])
def test_an_integer_quotient_is_the_nearest(engine, dtype):
    a, b = (np.ravel(each) for each in np.meshgrid(*[hard_values(dtype)] * 2))
    nearest = [round(Fraction(top, low)) if low else top * 2**64 for top, low in zip(a.tolist(), b.tolist())]
    actual = result_of(engine, pl.binary, a, b, "div", dtype=a.dtype, impl="elementwise")
    assert_same(actual, saturated(np.array(nearest, object), np.dtype(dtype)))


def test_every_change_of_type_in_the_reference():
    for source, target in itertools.product(TYPES, repeat=2):
        x, target = hard_values(source), np.dtype(target)
        if target.kind in "iu":
            finite = np.nan_to_num(x.astype("f8"), posinf=2.0**70, neginf=-(2.0**70)) if source in FLOATS else x
            expected = saturated(np.array([round(each) for each in finite.tolist()], object), target)
        else:
            with np.errstate(over="ignore"):
                expected = x.astype(target)
        assert_same(pl.reorder(x, dtype=target, impl="ref"), expected)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_clip(engine, dtype):
    x = hard_values(dtype)
    for low, high in (0, 6), (-(2**60) - 1, 2**53 + 1), (5, 5):
        actual = result_of(engine, pl.eltwise, x, "clip", alpha=low, beta=high)
        np.testing.assert_array_equal(actual, np.clip(x, low, high), strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_rows_with_a_large_common_offset(engine, name, dtype):
    offsets = np.array([0, 1e3, -1e3, 3e7, -3e7, 2e9, -1e9])[:, None]
    x = (offsets + np.random.default_rng(0).normal(0, 4, (len(offsets), 37))).astype(dtype)
    expected = getattr(special, name)(x.astype("f8"), -1)
    actual = result_of(engine, getattr(pl, name), x)
    u = np.finfo(actual.dtype).eps
    assert actual.dtype == ("f4" if dtype == "f4" else "f8")
    assert (abs(actual - expected) <= (256 * u * expected if name == "softmax" else (64 + 2 * abs(expected)) * u)).all()
