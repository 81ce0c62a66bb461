"""What the functions add to eltwise, binary and reorder: shapes, types, layouts, other engines and errors."""

import ml_dtypes
import numpy as np
import pytest

import primlet as pl
from tests.support.guarded import Tagged
from tests.support.philox import keep_mask
from tests.support.samples import noise

X, DY = noise((4, 19)), noise((4, 19), seed=1)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_threshold_replaces_what_is_not_above_and_passes_nan():
    x, dy = np.float32([-1, 0.5, 0.75, np.nan]), np.float32([np.inf, 2, 3, 4])
    assert_same(pl.threshold(x, 0.5, -7), np.float32([-7, -7, 0.75, np.nan]))
    assert_same(pl.threshold_backward(x, dy, 0.5), np.float32([0, 0, 3, 4]))


def test_powi_squares_and_multiplies():
    assert_same(pl.powi(X, 5), X * np.square(X * X))
    assert_same(pl.powi(X, -2), np.square(1 / X))
    assert_same(pl.powi_backward(X, DY, 3), 3 * (X * X) * DY)
    assert_same(pl.powi_backward(X * np.nan, DY, 0), np.zeros_like(X))


@pytest.mark.parametrize(("n", "expected"), [(2**31 - 1, [-1, 0, np.inf]), (-(2**31), [1, np.inf, 0])])
def test_powi_takes_the_ends_of_i32(n, expected):
    assert_same(pl.powi(np.float32([-1, 0.5, 2]), n), np.float32(expected))


def test_threshold_and_powi_are_post_ops():
    chain = [pl.EltwiseOp("threshold", 0.5, -3), pl.EltwiseOp("powi", 2)]
    assert_same(pl.binary(X, DY, "add", post_ops=chain), np.square(np.where(X + DY > 0.5, X + DY, -3)))


def test_calls_that_differ_only_in_a_parameter_do_not_share_it():
    for v in (1.0, 2.0, 0.0, -0.0):
        assert pl.threshold(X, np.inf, v).tobytes() == np.full_like(X, v).tobytes()


def test_the_incoming_gradient_broadcasts():
    assert_same(pl.eltwise_backward(X, DY[0], "square"), 2 * X * DY[0])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (X[:, :1], DY[0]),
        (X, 2),
        (2.5, X),
        (X.astype(np.float16), DY.astype(np.float64)),
        (np.int8([1, 2]), np.uint8([200, 3])),
        (np.int8([1, 2]), 3),
        (np.int8([1, 2]), 0.5),
        (np.int64([2**40 + 1]), np.int32([3])),
        (X[:0], DY[0]),
        (np.float32(3), np.float32(2)),
    ],
)
def test_binary_combines_shapes_and_types_as_numpy_does(a, b):
    assert_same(pl.binary(a, b, "sub", impl="ref"), a - b)


def test_two_floats_that_numpy_does_not_relate_give_f32():
    a, b = X.astype(ml_dtypes.bfloat16), DY.astype(np.float16)
    assert_same(pl.binary(a, b, "add"), a.astype(np.float32) + b)


def test_a_condition_may_be_larger_than_both_choices():
    assert_same(pl.binary(X[0], -1, "select", condition=DY > 0), np.where(DY > 0, X[0], -1))


@pytest.mark.parametrize(("tag", "strides"), [(None, (16, 4)), ("ba", (4, 76)), ("any", (4, 76))])
def test_a_plain_tag_gives_an_array_in_that_layout(tag, strides):
    result = pl.reorder(X.T, tag)
    assert_same(result, X.T)
    assert result.strides == strides
    assert not np.shares_memory(result, X)


def test_a_blocked_tag_gives_a_memory_which_the_functions_take():
    blocked = pl.reorder(X, "aB16b")
    assert isinstance(blocked, pl.Memory)
    assert blocked.desc == pl.MemoryDesc(X.shape, "f32", "aB16b")
    assert_same(blocked.numpy(), X)
    assert_same(pl.eltwise(blocked, "abs").numpy(), abs(X))
    assert_same(pl.reorder(blocked, out=np.empty_like(X)), X)


def test_reorder_multiplies_by_one_scale_and_divides_by_the_other():
    result = pl.reorder(np.float32([-100, 0.3, 1.25, 100]), dtype="s8", result_scale=0.5, dst_scale=0.25)
    assert_same(result, np.int8([-128, 1, 2, 127]))


@pytest.mark.engines("sycl", "cuda")
def test_reorder_crosses_engines_in_both_directions(engine):
    there = pl.Memory(pl.MemoryDesc(X.shape, "f32", "ba"), engine)
    assert pl.reorder(X, out=there) is there
    assert_same(there.numpy(), X)

    block = np.full((4, 21), np.nan, np.float32)
    pl.reorder(there, out=block[:, 1:-1])
    assert_same(block, np.pad(X, [(0, 0), (1, 1)], constant_values=np.nan))


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.full_on_gpus
def test_the_reorder_primitive_crosses_engines_with_blocks_and_scales(engine):
    plain, blocked = pl.MemoryDesc.of(X), pl.MemoryDesc(X.shape, "f32", "aB16b")
    there, (offsets, length) = pl.Memory(plain, engine), Tagged(X, "aB16b").offsets()
    pl.Reorder(pl.Reorder.pd("cpu", plain, plain, dst_engine=engine))(X, there)
    buffer, expected = np.full(length, np.nan, np.float32), np.zeros(length, np.float32)
    back = pl.Reorder(pl.Reorder.pd(engine, plain, blocked, dst_engine="cpu", attr=pl.Attr(scales=["src"])))
    back(there, pl.Memory(blocked, buffer=buffer), src_scale=2.0)
    expected[offsets] = 2 * X
    assert_same(buffer, expected)


@pytest.mark.parametrize("function", [pl.softmax, lambda x, **options: pl.eltwise(x, "exp", **options)])
def test_each_call_draws_by_its_own_dropout(function):
    for p, seed, offset in [(0.5, 7, 1), (0.5, 7, 2), (0.5, 8, 2), (0.75, 8, 2)]:
        dropout = pl.Dropout(p, seed, offset, np.zeros(X.shape, bool))
        result = function(X, dropout=dropout)
        np.testing.assert_array_equal(dropout.mask_out, keep_mask(X.shape, dropout))
        np.testing.assert_allclose(result, function(X) * dropout.mask_out / (1 - p), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: pl.eltwise(X, "swish", out=out), "pass alpha="),
        (lambda out: pl.eltwise(X, "elu", alpha="1", out=out), "alpha is '1'"),
        (lambda out: pl.eltwise(X, None, out=out), "None"),
        (lambda out: pl.eltwise(X[:2], "relu", out=out), "shape"),
        (lambda out: pl.eltwise_backward(X, DY[:2], "relu", out=out), "shape"),
        (lambda out: pl.threshold(X, None, 0, out=out), "^t is None"),
        (lambda out: pl.powi(X, 2.5, out=out), "powi needs"),
        (lambda out: pl.powi_backward(X, DY, 2**31, out=out), "powi needs"),
        (lambda out: pl.powi(X, 10**400, out=out), "^n is too large"),
        (lambda out: pl.binary(X, DY[:2], "add", out=out), r"\(4, 19\) and \(2, 19\) do not broadcast"),
        (lambda out: pl.binary(X, DY, "select", condition=DY[:2], out=out), "do not broadcast"),
        (lambda out: pl.binary(X, DY, "select", out=out), "needs a condition"),
        (lambda out: pl.binary(X, out[0], "add", out=out), "overlap"),
        (lambda out: pl.reorder(out[::-1], out=out), "overlap"),
        (lambda out: pl.reorder(X, "ba", out=out), "the tag is 'ba'"),
        (lambda out: pl.reorder(X, "nchw", out=out), "nchw"),
        (lambda out: pl.reorder(X, dst_scale=0, out=out), "dst_scale"),
        (lambda out: pl.eltwise(X, "relu", dropout=0.1, out=out), "must be a Dropout"),
        (lambda out: pl.eltwise(X, "relu", dropout=pl.Dropout(1.5, 7), out=out), "must be a probability"),
        (lambda out: pl.eltwise(X, "relu", dropout=pl.Dropout(0.5, 2**64), out=out), "seed .* 64 bits"),
        (lambda out: pl.eltwise(X, "relu", dropout=pl.Dropout(0.5, 7, 0.5), out=out), "offset .* 64 bits"),
        (lambda out: pl.eltwise(X, "relu", dropout=pl.Dropout(0.5, 7, 0, X[0] > 0), out=out), "mask_out"),
        (lambda out: pl.eltwise(X, "relu", dropout=pl.Dropout(0.5, 7, 0, out.view("u1")[:, ::4]), out=out), "overlap"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(call, message):
    out = DY.copy()
    with pytest.raises(pl.InvalidArgumentError, match=message):
        call(out)
    assert_same(out, DY)
