"""The oracle and the guards fail what they should."""

import numpy as np
import pytest

import primlet as pl
from tests.support.guarded import Guarded
from tests.support.number_types import TYPES
from tests.support.oracle import assert_softmax

U = 2.0**-23
ZEROS = np.zeros((1, 4), np.float32)


@pytest.mark.parametrize(
    ("x", "options", "right", "wrong"),
    [
        (ZEROS, {}, np.float32(0.25 + 16 * U), np.float32(0.25 + 16.25 * U)),
        (ZEROS, {}, np.float32(0.25), np.float32(np.nan)),
        (ZEROS.astype(np.float64), {}, np.float64(0.25 + 2.0**-48), np.float64(0.25 + 2.0**-47)),
        (ZEROS - np.inf, {}, np.float32(np.nan), np.float32(0)),
        (ZEROS, {"src_scale": 4.01}, TYPES["bf16"].type(1), TYPES["bf16"].type(1 + 2.0**-7)),
        (ZEROS, {"dst_scale": 1 / 2048}, np.uint8(255), np.uint8(0)),
        (ZEROS, {"post_ops": [pl.EltwiseOp("linear", 4, 1)]}, np.float32(2 + 64 * U), np.float32(2 + 96 * U)),
    ],
)
def test_the_oracle_draws_the_line_at_the_bound(x, options, right, wrong):
    assert_softmax(np.full(x.shape, right), x, **options)
    with pytest.raises(AssertionError, match="out of bounds in 4 of 4"):
        assert_softmax(np.full(x.shape, wrong), x, **options)


@pytest.mark.parametrize("element", [-1, 1, 7], ids=["before", "in a gap", "after"])
def test_a_stray_write_is_noticed(element):
    guarded = Guarded(np.zeros(8, np.float32)[::2], "cpu")
    stray = pl.MemoryDesc((1,), "f32", offset0=guarded.desc.offset0 + element)
    pl.Memory(stray, buffer=guarded._bytes).copy_from([1])
    with pytest.raises(AssertionError, match="outside the output"):
        guarded.result()
    with pytest.raises(AssertionError, match="was written"):
        guarded.assert_unchanged()
