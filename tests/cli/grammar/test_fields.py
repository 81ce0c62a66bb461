"""Tags, masks and attributes."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlet as pl
from primlet.cli.case import EVERY_DIM, Dropout, Scale, Step, Tensor, tag_at_rank
from primlet.cli.grammar import fields


@pytest.mark.parametrize(
    ("tag", "by_rank"),
    [
        ("abx", "a ab abc abcd abcde"),
        ("axb", "a ab acb acdb acdeb"),
        ("xba", "a ba cba cdba cdeba"),
        ("aBx16b", "a aB16b aBc16b aBcd16b aBcde16b"),
        ("ABx8b16a2b", "A16a AB8b16a2b ABc8b16a2b ABcd8b16a2b ABcde8b16a2b"),
        ("nhwc", "a ab acb acdb"),
        ("x", "a"),
        ("any", "any any"),
    ],
)
def test_a_tag_at_each_rank(tag, by_rank):
    assert [tag_at_rank(fields.tag(tag), rank + 1) for rank in range(len(by_rank.split()))] == by_rank.split()


@pytest.mark.parametrize("tag", ["", "aab", "ac", "aBx", "abx16b", "aBx0b", "axbx", "abz", "16b", "undef"])
def test_a_malformed_tag_is_refused(tag):
    with pytest.raises(pl.InvalidArgumentError, match="tag"):
        fields.tag(tag)


@given(
    st.text("abcdABCx0168", max_size=8) | st.from_regex(r"[aA](x[bB]|[bB]x)(8[ab]){0,2}", fullmatch=True) | st.text()
)
def test_any_text_is_a_tag_that_makes_a_descriptor_or_raises_our_error(text):
    try:
        tag = fields.tag(text)
    except pl.InvalidArgumentError:
        return
    assert pl.MemoryDesc((3,), "f32", tag_at_rank(tag, 1)).dims == (3,)
    with contextlib.suppress(pl.InvalidArgumentError):  # it may name too few dimensions
        pl.MemoryDesc((3, 4, 5, 6), "f32", tag_at_rank(tag, 4))


@pytest.mark.parametrize(
    ("mask", "dims"),
    [
        ("common", (1, 1, 1, 1)),
        ("per_dim_0", (2, 1, 1, 1)),
        ("per_oc", (1, 3, 1, 1)),
        ("per_dim_1", (1, 3, 1, 1)),
        ("per_dim_01", (2, 3, 1, 1)),
        ("per_dim_2", (1, 1, 4, 1)),
        ("per_dim_3", (1, 1, 1, 5)),
        ("per_tensor", (2, 3, 4, 5)),
        ("13", (2, 1, 4, 5)),
    ],
)
def test_a_mask_gives_an_operands_extents(mask, dims):
    assert fields.post_op(f"add:f32:{mask}").tensors[0].dims((2, 3, 4, 5)) == dims


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("relu", Step("relu", (0, 0))),
        ("eltwise_linear:0.5:2.0", Step("linear", (0.5, 2))),
        ("srelu:-1", Step("soft_relu", (-1, 0))),
        ("exp_dst", Step("exp_use_dst_for_bwd", (0, 0))),
        ("mul:s8", Step("mul", (), (Tensor("s8", "any", 0),))),
        ("binary_add:bf16:2:axb", Step("add", (), (Tensor("bf16", "axb", 2),))),
        ("select:f32", Step("select", (), (Tensor("f32", "any", 0), Tensor("s8", "any", EVERY_DIM)))),
        ("select:u8.per_oc.abx:3.axb", Step("select", (), (Tensor("u8", "abx", 2), Tensor("s8", "axb", 3)))),
        ("sum", Step("sum", (1, 0))),
        ("sum:0.5:-2:s8", Step("sum", (0.5, -2), (Tensor("s8"),))),
        ("prelu:per_oc", Step("prelu", (), (Tensor("f32", "any", 2),))),
    ],
)
def test_post_ops(text, step):
    assert fields.post_ops(text) == (step,)


def test_an_exponents_sign_does_not_split_a_chain():
    assert fields.post_ops("clip:0:1e+06+abs") == (Step("clip", (0, 1e6)), Step("abs", (0, 0)))


def test_scales_and_dropout():
    assert fields.scales("src0:0:0.5+dst:common:4") == (Scale("src", 0, 0.5), Scale("dst", 0, 4))
    assert fields.dropout("0.5") == Dropout(0.5, 0, "any", 0)
    assert fields.dropout("0.25:843921:undef:1238976:true") == Dropout(0.25, 843921, "undef", 1238976)
