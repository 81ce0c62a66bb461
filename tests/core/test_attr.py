"""Attributes, their mask, and post-op chains."""

import ml_dtypes
import numpy as np
import pytest

import primlet as pl
from primlet import AttrMask

DESC = pl.MemoryDesc((1, 3), "f32")
RELU = pl.EltwiseOp("relu")


@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({}, AttrMask.NONE),
        ({"scales": (), "post_ops": [], "accumulation_mode": "strict"}, AttrMask.NONE),
        ({"scales": "dst"}, AttrMask.SCALES),
        ({"post_ops": [RELU]}, AttrMask.POST_OPS),
        ({"scales": ["src"], "post_ops": [RELU]}, AttrMask.SCALES | AttrMask.POST_OPS),
        *(({"accumulation_mode": mode}, AttrMask.LOOSE_ACCUMULATION) for mode in ("relaxed", "any")),
        *(({"accumulation_mode": mode}, AttrMask.ACCUMULATOR_TYPE) for mode in ("f32", "s32", "f16")),
    ],
)
def test_the_mask_holds_what_is_not_default(options, mask):
    attr = pl.Attr(**options)
    assert attr.mask == mask
    assert attr.only(mask)
    assert [attr.only(~bit) for bit in AttrMask] == [bit not in mask for bit in AttrMask]


def test_equal_attributes_are_one_key_however_they_are_spelled():
    first = pl.Attr(scales=("dst", "src", "dst"), post_ops=[pl.EltwiseOp("eltwise_elu", 1), pl.BinaryOp("add", DESC)])
    second = pl.Attr(scales=["src", "dst"], post_ops=iter([pl.EltwiseOp("elu", 1.0), pl.BinaryOp("binary_add", DESC)]))
    assert len({first, second}) == 1
    assert first.scales == ("src", "dst")
    assert first != pl.Attr(scales=first.scales, post_ops=reversed(first.post_ops))


def test_attributes_do_not_follow_the_list_that_they_were_made_from():
    chain = [RELU]
    attr = pl.Attr(post_ops=chain)
    chain.append(RELU)
    assert attr.post_ops == (RELU,)
    with pytest.raises(AttributeError):
        attr.post_ops = ()


def test_a_chain_holds_32_post_ops():
    assert len(pl.Attr(post_ops=[RELU] * 32).post_ops) == 32
    with pytest.raises(pl.InvalidArgumentError, match="has 33 post-ops but holds at most 32"):
        pl.Attr(post_ops=[RELU] * 33)


@pytest.mark.parametrize("number", [2, 2.0, np.float32(2), np.int8(2), ml_dtypes.bfloat16(2)])
def test_any_real_number_is_a_parameter(number):
    op = pl.EltwiseOp("linear", number, number)
    assert [(type(each), each) for each in (op.alpha, op.beta, pl.SumOp(number).scale)] == [(float, 2.0)] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": 0.5}, "must name arguments"),
        ({"scales": [0.5]}, "must name arguments"),
        ({"scales": {"src": 0.5}}, "the values come at execution"),
        ({"scales": np.array(0.5)}, "must name arguments"),
        ({"post_ops": RELU}, "must be a list of post-ops"),
        ({"post_ops": "relu"}, "must be a list of post-ops"),
        ({"post_ops": None}, "must be a list of post-ops"),
        ({"post_ops": [RELU, "relu"]}, "post-op 1 is 'relu' but must be an EltwiseOp"),
        ({"post_ops": [pl.BinaryOp("add", np.ones(3))]}, r"post_ops\[0\].operand is a ndarray.*MemoryDesc.of"),
        ({"post_ops": [pl.BinaryOp("select", DESC, condition=True)]}, r"post_ops\[0\].condition is a bool"),
        ({"post_ops": [RELU, pl.PreluOp(0.1)]}, r"post_ops\[1\].slopes is a float"),
        ({"accumulation_mode": "fast"}, "accumulation_mode is 'fast' but must be one of"),
        ({"accumulation_mode": np.ones(2)}, "accumulation_mode is array"),
    ],
)
def test_malformed_attributes_are_refused(options, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pl.Attr(**options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.EltwiseOp(np.tanh), "bad algorithm"),
        (lambda: pl.EltwiseOp("elu", "1"), "alpha is '1' but must be a real number"),
        (lambda: pl.EltwiseOp("linear", 1, 1j), "beta is 1j but must be a real number"),
        (lambda: pl.EltwiseOp("elu", 10**400), "alpha is too large"),
        (lambda: pl.BinaryOp(DESC, "add"), "bad algorithm"),
        (lambda: pl.BinaryOp("select", DESC), "'select' needs condition="),
        (lambda: pl.BinaryOp("add", DESC, condition=DESC), "no other takes it"),
        (lambda: pl.SumOp(None), "scale is None but must be a real number"),
        (lambda: pl.SumOp(zero_point=0.5), "zero_point is 0.5 but must be an integer"),
        (lambda: pl.SumOp(zero_point=2**31), "fits in s32"),
        (lambda: pl.SumOp(dtype="byte"), "unsupported datatype"),
    ],
)
def test_malformed_post_ops_are_refused(make, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        make()
