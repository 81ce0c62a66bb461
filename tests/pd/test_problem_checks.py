"""The checks that run once, before any implementation is tried, and the layouts chosen for `any`."""

import re

import numpy as np
import pytest

import primlet as pl
from primlet import InvalidArgumentError, MemoryDesc, UnimplementedError

PLAIN, ANY = MemoryDesc((2, 3), "f32"), MemoryDesc((2, 3), "f32", "any")
NULL = "one of the mandatory arguments is nullptr"
ALPHA_BETA = "alpha and beta parameters are not properly set"


def forward(**changes):
    return pl.SoftmaxForward.pd("cpu", **{"src": PLAIN, "dst": ANY} | changes)


def backward(**changes):
    return pl.SoftmaxBackward.pd("cpu", **{"diff_src": ANY, "diff_dst": ANY, "dst": PLAIN} | changes)


def chain(*post_ops):
    return {"attr": pl.Attr(post_ops=post_ops)}


def add(dims, tag=None):
    return pl.BinaryOp("add", MemoryDesc(dims, "f32", tag))


def refused(reason, error=InvalidArgumentError):
    return pytest.raises(error, match=f"^{re.escape(reason)}: .")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"prop_kind": "backward_data"}, "bad propagation kind"),
        ({"prop_kind": np.ones(2)}, "bad propagation kind"),
        ({"src": None}, NULL),
        ({"src": np.ones((2, 3))}, NULL),
        ({"dst": MemoryDesc((), "f32")}, NULL),
        ({"src": ANY}, "unsupported format tag for src"),
        ({"dst": MemoryDesc((2, 4), "f32")}, "dimension src:1 is inconsistent with dst:1"),
        ({"src": MemoryDesc((1, 3), "f32")}, "dimension src:0 is inconsistent with dst:0"),
        ({"dst": MemoryDesc((6,), "f32")}, "tensors src and dst have inconsistent number of dimensions (2) and (1)"),
        ({"dst": MemoryDesc((2, 3), "f32", strides=(0, 1))}, "unsupported dst tensor layout"),
        ({"dst": MemoryDesc((2, 3), "f32", strides=(2, 1))}, "unsupported dst tensor layout"),
    ],
)
def test_forward_checks(changes, reason):
    with refused(reason):
        forward(**changes)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        *(({name: None}, NULL) for name in ("dst", "diff_dst", "diff_src")),
        ({"dst": ANY}, "unsupported format tag for dst"),
        ({"diff_dst": MemoryDesc((2, 4), "f32")}, "dimension dst:1 is inconsistent with diff_dst:1"),
        ({"diff_src": MemoryDesc((3, 3), "f32")}, "dimension dst:0 is inconsistent with diff_src:0"),
        ({"diff_src": MemoryDesc((2, 3), "f32", strides=(0, 1))}, "unsupported diff_src tensor layout"),
    ],
)
def test_backward_checks(changes, reason):
    with refused(reason):
        backward(**changes)


@pytest.mark.parametrize("create", [forward, backward])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        *(({"alg": alg}, "bad algorithm") for alg in ("eltwise_relu", None, np.ones(2))),
        *(({"axis": axis}, "bad axis") for axis in (2, -3, 1.0, None, "1", [0], (0, 2), (1, -1), ((0,),))),
        ({"attr": {"scales": "src"}}, NULL),
        (chain(add((3,))), "tensors dst and bin_po src1 have inconsistent number of dimensions (2) and (1)"),
        (chain(add((1, 2))), "dimension dst:1 is inconsistent with bin_po src1:1"),
        (chain(add(())), NULL),
        (chain(pl.PreluOp(MemoryDesc((4, 1), "f32"))), "dimension dst:0 is inconsistent with bin_po src1:0"),
        (
            chain(pl.BinaryOp("select", PLAIN, condition=MemoryDesc((2, 2), "s8"))),
            "dimension dst:1 is inconsistent with bin_po src1:1",
        ),
        (chain(pl.BinaryOp("xor", PLAIN)), "bad algorithm"),
        (chain(pl.EltwiseOp("sine")), "bad algorithm"),
        (chain(pl.EltwiseOp("swish")), ALPHA_BETA),
        (chain(pl.EltwiseOp("linear", alpha=1)), ALPHA_BETA),
        (chain(pl.EltwiseOp("linear", np.nan, 0)), ALPHA_BETA),
        (chain(pl.EltwiseOp("clip", 2, 1)), ALPHA_BETA),
        (chain(pl.EltwiseOp("clip_v2", 2, 1)), ALPHA_BETA),
        (chain(pl.EltwiseOp("relu_use_dst_for_bwd", -1)), ALPHA_BETA),
        (chain(pl.EltwiseOp("elu_use_dst_for_bwd", -1)), ALPHA_BETA),
    ],
)
def test_checks_of_both_directions(create, changes, reason):
    with refused(reason):
        create(**changes)


@pytest.mark.parametrize("create", [forward, backward])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"attr": pl.Attr(scales=("src", "weights"))}, "unsupported scales configuration"),
        (chain(pl.SumOp(dtype="f16")), "unsupported post-ops"),
        (chain(pl.SumOp(zero_point=3)), "unsupported post-ops"),
    ],
)
def test_sound_attributes_that_nothing_implements(create, changes, reason):
    with refused(reason, UnimplementedError):
        create(**changes)


def test_the_first_fault_in_onednns_order_is_the_one_reported():
    wrong_rank = [add((3,))]
    faults = [
        ("bad propagation kind", {"prop_kind": "backward_data"}),
        (NULL, {"dst": None}),
        ("bad algorithm", {"alg": "softmin"}),
        ("bad axis", {"axis": 2}),
        ("unsupported format tag for src", {"src": MemoryDesc((2, 4), "f32", "any")}),
        ("dimension src:1 is inconsistent with dst:1", {"src": MemoryDesc((2, 4), "f32")}),
        ("unsupported scales configuration", {"attr": pl.Attr(scales="weights", post_ops=wrong_rank)}),
        ("tensors dst and bin_po src1 have inconsistent number of dimensions (2) and (1)", chain(*wrong_rank)),
    ]
    changes = {}
    for reason, fault in reversed(faults):
        changes |= fault
        with refused(reason, pl.Error):
            forward(**changes)


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"axis": -2}, "axis:0"),
        ({"axis": np.int64(1)}, "axis:1"),
        ({"axis": (-1, 0)}, "axes:0+1"),
        ({"alg": "softmax_accurate_inf_as_zero"}, "alg:softmax_accurate_inf_as_zero"),
        ({"prop_kind": "forward_inference"}, "forward_inference"),
        ({"src": MemoryDesc((2, 3), "f32", strides=(-1, 1))}, ":-1x1:"),
        ({"attr": pl.Attr(scales=("src", "dst"), accumulation_mode="relaxed")}, "attr-acc-mode:relaxed attr-scales"),
        (chain(pl.EltwiseOp("relu"), pl.SumOp(), pl.PreluOp(PLAIN)), "eltwise_relu+sum+prelu:3"),
        ({"dst": MemoryDesc((2, 3), "u8"), **chain(pl.SumOp(2, 3, "s8"))}, "sum:2:3:s8"),
    ],
)
def test_sound_problems_pass(changes, shown):
    assert shown in repr(forward(**changes))


def test_a_forward_hint_is_optional_and_changes_nothing():
    assert repr(backward(hint_fwd_pd=forward())) == repr(backward())


@pytest.mark.parametrize(
    ("src", "tag"),
    [
        (MemoryDesc((2, 3), "f32", strides=(8, 1), offset0=4), "ab"),
        (MemoryDesc((2, 3), "f32", strides=(2, -16)), "ba"),
        (MemoryDesc((2, 3), "f32", strides=(0, 1)), "ab"),
        (MemoryDesc((2, 19, 4, 3), "f32", "nhwc"), "acdb"),
        (MemoryDesc((2, 19, 4, 3), "f32", "nChw16c"), "aBcd16b"),
    ],
)
def test_a_forward_any_is_the_source_densely_repacked(src, tag):
    pd = forward(src=src, dst=MemoryDesc(src.dims, "u8", "any"))
    assert (pd.src, pd.dst) == (src, MemoryDesc(src.dims, "u8", tag))


def test_a_backward_any_copies_strides_and_keeps_its_type():
    gapped = MemoryDesc((2, 3), "f32", strides=(8, 1))
    pd = backward(dst=gapped, diff_src=MemoryDesc((2, 3), "bf16", "any"))
    assert (pd.diff_dst, pd.diff_src) == (gapped, MemoryDesc((2, 3), "bf16", strides=(8, 1)))


@pytest.mark.parametrize(("strides", "expected"), [((1, 2), (1, 2)), ((0, 1), (3, 1))])
def test_diff_src_follows_diff_dst_but_never_overlaps_itself(strides, expected):
    assert backward(diff_dst=MemoryDesc((2, 3), "f32", strides=strides)).diff_src.strides == expected


@pytest.mark.parametrize(("dims", "tag"), [((1, 3, 1, 1), "abcd"), ((2, 3, 1, 5), "cdba"), ((2, 3, 4, 5), "cdba")])
def test_an_any_operand_is_row_major_if_it_is_a_vector_and_else_follows_dst(dims, tag):
    src = MemoryDesc((2, 3, 4, 5), "f32", "cdba")
    (op,) = forward(src=src, dst=src, **chain(add(dims, "any"))).attr.post_ops
    assert op.operand == MemoryDesc(dims, "f32", tag)


@pytest.mark.parametrize("tag", ["a", "ab", "acb", "acdb", "acdeb"])
def test_any_slopes_are_channels_last(tag):
    src = MemoryDesc((2, 3, 4, 5, 6)[: len(tag)], "f32")
    (op,) = forward(src=src, dst=src, **chain(pl.PreluOp(MemoryDesc(src.dims, "f32", "any")))).attr.post_ops
    assert op.slopes.tag == tag
