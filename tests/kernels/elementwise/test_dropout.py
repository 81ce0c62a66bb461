"""Dropout on eltwise and softmax. `check_map` holds each mask to one Philox, so all engines and layouts agree."""

import numpy as np
import pytest

import primlet as pl
from tests.support.chains import tensor_op
from tests.support.guarded import Tagged
from tests.support.maps import Eltwise, Softmax, check_map
from tests.support.oracle import LOG
from tests.support.philox import keep_mask
from tests.support.samples import FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of
from tests.support.views import VIEWS

LINEAR = Eltwise(pl.EltwiseOp("linear", 3, 1))
SHAPE = (6, 37)

# The masks of a 4x16 softmax in oneDNN 3.13.4 on x64, as bits. The version that the tests install has no dropout.
ONEDNN_MASKS = {
    "529e26800286d508": (0.5, 7, 1),
    "ce9cca9ae3b593d5": (0.3, 0x0123456789ABCDEF, 2**40 + 5),
    "8130658000242311": (0.8, -3, -2),
}


def with_mask(p=0.4, seed=7, offset=0, shape=SHAPE):
    return pl.Dropout(p, seed, offset, np.zeros(shape, np.uint8))


@pytest.mark.parametrize("bits", ONEDNN_MASKS)
def test_the_mask_is_onednns_at_an_offset_that_is_not_zero(engine, bits):
    dropout = with_mask(*ONEDNN_MASKS[bits], shape=(4, 16))
    assert np.packbits(keep_mask((4, 16), dropout)).tobytes().hex() == bits
    check_map(engine, LINEAR, noise((4, 16)), dropout=dropout)


@pytest.mark.every_isa
@pytest.mark.parametrize(("seed", "offset"), [(0, 0), (2**32, 1), (2**64 - 1, 2**63 + 1), (2**53 + 1, -(2**63))])
def test_all_64_bits_of_the_seed_and_the_offset_count(engine, seed, offset):
    check_map(engine, LINEAR, noise(SHAPE), dropout=with_mask(0.5, seed, offset))


def test_neighbours_draw_independently_at_offset_zero():
    kept = pl.eltwise(np.ones(1 << 16, np.float32), "relu", dropout=pl.Dropout(0.25, seed=1)) != 0
    patterns = np.bincount(kept.reshape(-1, 4) @ [1, 2, 4, 8]) / (len(kept) // 4)
    np.testing.assert_allclose(patterns, [3 ** each.bit_count() / 256 for each in range(16)], atol=0.01)


@pytest.mark.parametrize(("p", "expected"), [(0, 4), (1, 0)])
def test_p_of_0_keeps_everything_and_p_of_1_nothing_not_even_nan(engine, p, expected):
    x = np.full(SHAPE, np.nan if p else 1, np.float32)
    np.testing.assert_array_equal(check_map(engine, LINEAR, x, dropout=with_mask(p)), expected)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("view", ["every third element", "axis reversed", "transposed"])
def test_the_draw_follows_the_logical_index_whatever_the_layouts(engine, view):
    x, mask = VIEWS[view](noise(SHAPE)), VIEWS[view](np.zeros(SHAPE, np.bool_))
    check_map(engine, LINEAR, x, in_place=0, dropout=with_mask())
    check_map(engine, Softmax(), x, dropout=pl.Dropout(0.4, 7, 0, mask))


@pytest.mark.full_on_gpus
def test_blocked_results_and_masks_keep_their_padding_zero(engine):
    x, mask = Tagged(noise(SHAPE), "aB16b"), Tagged(np.zeros(SHAPE, np.uint8), "aB16b")
    check_map(engine, LINEAR, x, out=x, dropout=pl.Dropout(0.4, 7, 3, mask))


@pytest.mark.engines("cpu")
@pytest.mark.parametrize(("tag", "mask_tag"), [("aBc16b", "aBc16b"), ("abC8c", "abC8c"), ("aBc16b", "abc")])
def test_a_blocked_softmax(engine, tag, mask_tag):
    x, mask = Tagged(noise((3, 19, 5)), tag), Tagged(np.zeros((3, 19, 5), np.uint8), mask_tag)
    check_map(engine, Softmax(), x, out=x, dropout=pl.Dropout(0.4, 7, 3, mask))


@pytest.mark.parametrize(
    "schedule", [pytest.param(each, marks=() if each == "rows" else pytest.mark.full_on_gpus) for each in SCHEDULES]
)
def test_each_schedule_of_softmax(engine, schedule):
    engine, impl, shape = site_of(engine, schedule, FORWARD)
    check_map(engine, Softmax(), noise(shape), impl=impl, dropout=with_mask(offset=5, shape=shape))


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("length", [3, 21])
def test_it_comes_after_the_source_scale_and_before_the_post_ops(engine, length):
    shape = (70, length)
    attributes = {"src_scale": 3.0, "post_ops": [tensor_op("add", shape, [1])], "dst_scale": 0.25}
    impl = "" if engine.device.engine == "cpu" else ":rows"
    check_map(engine, Softmax(LOG), noise(shape), impl=impl, dtype="bf16", dropout=pl.Dropout(0.1, 9), **attributes)


@pytest.mark.parametrize("operation", [LINEAR, pytest.param(Softmax(), marks=pytest.mark.full)], ids=["map", "softmax"])
def test_wide_packs_and_their_ragged_ends(gpu, operation):
    impl, shape = ":elementwise" if operation is LINEAR else ":rows", (9, 1001)
    check_map(gpu, operation, noise(shape, "bf16"), impl=impl, dropout=with_mask(shape=shape))
