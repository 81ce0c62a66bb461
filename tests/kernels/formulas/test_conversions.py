"""Every code of the 8- and 16-bit types, and every tie between two of them, as each engine converts them."""

import numpy as np
import pytest

import primlet as pl
from tests.support.formulas import NARROW_TYPES, evaluate
from tests.support.number_types import TYPES, exactly, is_integer, rounded
from tests.support.runner import require_types

each_narrow_type = pytest.mark.parametrize("name", NARROW_TYPES)
each_real = pytest.mark.parametrize("real", [np.float32, np.float64], ids=["f32", "f64"])


def carrier(name):
    return TYPES[name] if is_integer(name) else np.dtype(f"u{TYPES[name].itemsize}")


def all_codes(name):
    return np.arange(256 ** TYPES[name].itemsize).astype(carrier(name))


def hard_values(name, real):
    """The type's own values, the ties between them and past the last, their neighbours, and the extremes."""
    values = exactly(all_codes(name).view(TYPES[name]))
    values = np.unique(values[np.isfinite(values)])
    values = np.r_[2 * values[0] - values[1], values, 2 * values[-1] - values[-2]]
    info = np.finfo(real)
    with np.errstate(over="ignore"):
        points = np.r_[values, (values[1:] + values[:-1]) / 2, 1e10, -1e10, info.max, -info.max].astype(real)
        neighbours = [np.nextafter(points, real(end)) for end in (-np.inf, np.inf)]
    all_ones = np.array([-1, 2 ** (info.bits - 1) - 1], f"i{info.bits // 8}").view(real)  # NaN that rounding carries
    return np.concatenate([points, *neighbours, np.array([-0.0, np.inf, -np.inf, np.nan], real), all_ones])


def assert_same(actual, expected):
    actual, expected = exactly(actual), exactly(expected)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def narrowed(engine, name, x):
    return evaluate(engine, f"to {name}", x).astype(carrier(name)).view(TYPES[name])


@each_real
@each_narrow_type
def test_every_code_widens_exactly(engine, name, real):
    codes = all_codes(name)
    assert_same(evaluate(engine, f"from {name}", codes.astype(real)), codes.view(TYPES[name]))


@each_real
@each_narrow_type
def test_narrowing_rounds_once_to_nearest_even(engine, name, real):
    x = hard_values(name, real)
    assert_same(narrowed(engine, name, x), rounded(exactly(x), name).astype(TYPES[name]))


@each_narrow_type
def test_narrowing_from_f32_agrees_with_ml_dtypes_and_numpy(engine, name):
    anything = np.random.default_rng(0).integers(0, 2**32, 100000, np.uint32).view(np.float32)
    x = np.concatenate([hard_values(name, np.float32), anything])
    with np.errstate(all="ignore"):
        if is_integer(name):
            limits = np.iinfo(TYPES[name])
            expected = np.nan_to_num(x).clip(limits.min, limits.max).round().astype(TYPES[name])
        else:
            expected = (x.clip(-448, 448) if name == "f8_e4m3" else x).astype(TYPES[name])  # as torch saturates it
    assert_same(narrowed(engine, name, x), expected)


@each_real
@pytest.mark.parametrize("name", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_a_wide_integer_saturates_at_its_own_ends(engine, name, real):
    limits = np.iinfo(name.replace("s", "int").replace("u", "uint"))
    points = np.add.outer(2.0 ** np.arange(67), [-1.5, -1, -0.5, 0, 0.5, 1, 1.5]).astype(real).ravel()
    x = np.concatenate([points, np.nextafter(points, real(0)), np.nextafter(points, real(np.inf))])
    x = np.concatenate([x, -x])
    expected = [min(max(round(float(each)), limits.min), limits.max) for each in x]
    require_types(engine, np.float64 if name in ("u32", "s64", "u64") else real)
    x = np.concatenate([x, np.array([np.nan, np.inf, -np.inf], real)])
    actual = pl.reorder(x, out=np.full(x.shape, 77, limits.dtype), engine=engine, impl="elementwise")
    assert actual.tolist() == [*expected, 0, limits.max, limits.min]


@each_real
def test_a_boolean_is_whether_the_value_is_not_zero(engine, real):
    x = np.array([0.0, -0.0, 0.25, -3, 256, np.inf, np.nan], real)
    assert evaluate(engine, "to boolean", x).tolist() == [0, 0, 1, 1, 1, 1, 1]


@pytest.mark.engines("cpu")
@pytest.mark.every_isa
@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_the_cpus_instructions_narrow_as_the_formula_does_denormals_too(engine, name):
    x = np.random.default_rng(0).permutation(hard_values(name, np.float32))
    actual = pl.reorder(x, out=np.full(x.shape, 77, TYPES[name]), engine=engine, impl="jit")
    assert_same(actual, narrowed(engine, name, x))
