"""Reorder between types and between blocked layouts, and the other maps on such layouts."""

import numpy as np
import pytest

import primlet as pl
from tests.support import onednn
from tests.support.chains import operand
from tests.support.guarded import Tagged
from tests.support.maps import COMPUTED_IN_F64, Binary, Eltwise, Reorder, check_copy, check_map
from tests.support.number_types import TYPES, exactly, is_integer, rounded
from tests.support.runner import require_types
from tests.support.samples import noise
from tests.support.views import random_tag

EVERY_TYPE = [*TYPES.values(), *map(np.dtype, ("i2", "u2", "i4", "u4", "i8", "u8", "?"))]
SHAPE = (3, 19, 5, 2)


def random_bits(shape, dtype):
    """Among them are NaNs with payloads, signalling ones, and denormals."""
    size = int(np.prod(shape)) * dtype.itemsize
    return np.random.default_rng(0).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def hard_values(dtype):
    """Ties, the ends of each type's range, and what is no number, as far as `dtype` holds them."""
    ends = [2.0**bits + step for bits in (7, 8, 15, 16, 24, 31, 32, 63, 64) for step in (-1, -0.5, 0)]
    magnitudes = np.array([0, 0.3, 0.5, 1, 1.5, 2.5, 3, 17, 19, 448, 464, 480, 61440, 65520, 1e-6, 1e30, np.inf, *ends])
    values = np.r_[np.nan, magnitudes, -magnitudes]
    if dtype.kind in "iu":
        values = values[(np.iinfo(dtype).min <= values) & (values < np.iinfo(dtype).max + 1)]
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def converted(x, dtype):
    """As Python's numbers, so that 64-bit integers stay exact."""
    if dtype == np.bool_:
        return (exactly(x) != 0).tolist()
    if is_integer(dtype):
        values, limits = x.tolist() if is_integer(x.dtype) else np.nan_to_num(exactly(x)).tolist(), np.iinfo(dtype)
        return [min(max(round(each), limits.min), limits.max) for each in values]
    real = np.float64 if x.dtype in COMPUTED_IN_F64 or dtype in COMPUTED_IN_F64 else np.float32
    return rounded(exactly(exactly(x).astype(real)), dtype).tolist()


def assert_converts(engine, impl, source, result):
    x = hard_values(source)
    actual = pl.reorder(x, out=np.full(x.shape, 77).astype(result), engine=engine, impl=impl)
    values = (actual if is_integer(result) else exactly(actual)).tolist()
    np.testing.assert_equal(values, converted(x, result), f"{source} to {result}")


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("impl", ["ref", pytest.param("elementwise", marks=pytest.mark.full)])
@pytest.mark.parametrize("source", EVERY_TYPE, ids=str)
def test_every_pair_of_types_rounds_once_and_saturates(engine, impl, source):
    for result in EVERY_TYPE:
        if result != source:
            assert_converts(engine, impl, source, result)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("place", range(len(EVERY_TYPE)), ids=map(str, EVERY_TYPE))
def test_each_type_as_a_source_and_as_a_result(engine, place):
    types = EVERY_TYPE[place], EVERY_TYPE[place - 4]
    require_types(engine, *("f64" for each in types if each in COMPUTED_IN_F64))
    assert_converts(engine, "elementwise", *types)


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(each, marks=() if each == np.float32 else pytest.mark.full_on_gpus) for each in EVERY_TYPE],
    ids=str,
)
def test_a_copy_keeps_every_bit(engine, dtype):
    require_types(engine, dtype)
    x = random_bits(4001, dtype)
    check_copy(engine, x, x)


@pytest.mark.parametrize("tag", ["aBcd16b", "ABcd16a16b", "ABcd4b16a4b", "acdb", "Acdb8a"])
def test_these_tests_lay_out_blocks_as_onednn_does(tag):
    x = noise(SHAPE)
    (offsets, length), buffer = Tagged(x, tag).offsets(), onednn.reordered(x, tag)
    assert length == len(buffer)
    np.testing.assert_array_equal(buffer[offsets], x)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("abcd", "aBcd16b"),
        *(
            pytest.param(*tags, marks=pytest.mark.full_on_gpus)
            for tags in (("aBcd8b", "acdb"), ("ABcd4b8a2b", "aBCd4c4b"), ("aBcd3b", "aBcd4b"))
        ),
    ],
)
def test_blocked_layouts_get_their_elements_and_zeros_for_padding(engine, source, result):
    x = random_bits(SHAPE, TYPES["f32"])
    check_copy(engine, Tagged(x, source), Tagged(x, result))


@pytest.mark.full_on_gpus
def test_padding_stays_zero_where_the_function_of_zero_is_not(engine):
    x, exp = Tagged(noise(SHAPE), "aBcd16b"), Eltwise(pl.EltwiseOp("exp"))
    check_map(engine, exp, x, in_place=0)
    check_map(engine, Binary("eq"), x, Tagged(operand(SHAPE, [2], seed=1), "aBcd8b"), out=x)


@pytest.mark.full_on_gpus
def test_quantising_into_blocks(engine):
    out = Tagged(noise(SHAPE, "s8"), "acdB4b")
    check_map(engine, Reorder(), noise(SHAPE), out=out, src_scale=3.0, dst_scale=0.11)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("count", [12, pytest.param(150, marks=pytest.mark.full)], ids=["few", "many"])
def test_any_layout_to_any_other(engine, count):
    for random in map(np.random.default_rng, range(count)):
        x = random_bits(random.integers(1, 30, random.integers(1, 4)), TYPES["f32"])
        check_copy(engine, Tagged(x, random_tag(random, x.ndim)), Tagged(x, random_tag(random, x.ndim)))
