"""The checks of eltwise, binary and reorder, and the layouts that they choose for `any`."""

import re

import numpy as np
import pytest

import primlet as pl
from primlet import Attr, InvalidArgumentError, MemoryDesc, UnimplementedError

NULL = "one of the mandatory arguments is nullptr"
ALPHA_BETA = "alpha and beta parameters are not properly set"


def desc(dims=(2, 3), dtype="f32", tag=None, **options):
    return MemoryDesc(dims, dtype, tag, **options)


PLAIN, ANY, REPEATING, WIDER, FLAT = desc(), desc(tag="any"), desc(strides=(0, 1)), desc((2, 4)), desc((6,))


def forward(**changes):
    return pl.EltwiseForward.pd("cpu", **{"src": PLAIN, "dst": ANY, "alg": "relu"} | changes)


def backward(**changes):
    return pl.EltwiseBackward.pd("cpu", **{"diff_src": ANY, "diff_dst": ANY, "data": PLAIN, "alg": "relu"} | changes)


def binary(**changes):
    return pl.Binary.pd("cpu", **{"src0": PLAIN, "src1": PLAIN, "dst": ANY, "alg": "add"} | changes)


def reorder(**changes):
    return pl.Reorder.pd("cpu", **{"src": PLAIN, "dst": PLAIN} | changes)


def refused(reason, detail="", error=InvalidArgumentError):
    return pytest.raises(error, match=f"^{re.escape(reason)}: .*{re.escape(detail)}")


@pytest.mark.parametrize(
    ("create", "changes", "reason"),
    [
        (forward, {"prop_kind": "backward_data"}, "bad propagation kind"),
        (forward, {"src": None}, NULL),
        (forward, {"dst": np.ones((2, 3))}, NULL),
        (forward, {"src": ANY}, "unsupported format tag for src"),
        (forward, {"dst": WIDER}, "dimension src:1 is inconsistent with dst:1"),
        (forward, {"dst": FLAT}, "tensors src and dst have inconsistent number of dimensions (2) and (1)"),
        (forward, {"dst": REPEATING}, "unsupported dst tensor layout"),
        (forward, {"attr": Attr(dropout=desc((1, 3), "u8"))}, "dimension dst:0 is inconsistent with mask_out:0"),
        (forward, {"attr": Attr(dropout=desc(dtype="u8", strides=(0, 1)))}, "unsupported mask_out tensor layout"),
        (backward, {"alg": "round"}, "bad propagation kind"),
        *((backward, {name: None}, NULL) for name in ("data", "diff_dst", "diff_src")),
        (backward, {"data": ANY}, "unsupported format tag for src"),
        (backward, {"data": ANY, "alg": "exp_use_dst_for_bwd"}, "unsupported format tag for dst"),
        (backward, {"diff_dst": WIDER}, "dimension src:1 is inconsistent with diff_dst:1"),
        (backward, {"diff_src": WIDER}, "dimension src:1 is inconsistent with diff_src:1"),
        (backward, {"diff_src": REPEATING}, "unsupported diff_src tensor layout"),
        (binary, {"alg": "xor"}, "bad algorithm"),
        (binary, {"alg": "select"}, NULL),
        (binary, {"src2": PLAIN}, NULL),
        *((binary, {name: None}, NULL) for name in ("src0", "src1", "dst")),
        (binary, {"src0": ANY}, "unsupported format tag for src0"),
        (binary, {"src1": desc((3,))}, "tensors src1 and dst have inconsistent number of dimensions (1) and (2)"),
        (binary, {"src0": WIDER}, "bad dimension src0:1"),
        (binary, {"src1": desc((3, 3))}, "bad dimension src1:0"),
        (binary, {"alg": "select", "src2": WIDER}, "bad dimension src2:1"),
        (binary, {"src0": desc((1, 3)), "src1": desc((1, 1))}, "dimension src1:0 is inconsistent with dst:0"),
        (binary, {"dst": REPEATING}, "unsupported dst tensor layout"),
        *((reorder, {name: None}, NULL) for name in ("src", "dst")),
        (reorder, {"src": ANY}, "unsupported format tag for src"),
        (reorder, {"dst": ANY}, "unsupported format tag for dst"),
        (reorder, {"dst": WIDER}, "dimension src:1 is inconsistent with dst:1"),
        (reorder, {"dst": REPEATING}, "unsupported dst tensor layout"),
        *((create, {"attr": {}}, NULL) for create in (forward, backward, binary, reorder)),
    ],
)
def test_a_wrong_problem(create, changes, reason):
    with refused(reason):
        create(**changes)


@pytest.mark.parametrize("create", [forward, backward])
@pytest.mark.parametrize(
    ("changes", "detail"),
    [
        ({"alg": "swish"}, "pass alpha="),
        ({"alg": "threshold", "alpha": 0}, "pass beta="),
        ({"alg": "elu", "alpha": np.nan}, "got alpha=nan"),
        ({"alg": "clip", "alpha": 2, "beta": 1}, "got alpha=2.0, beta=1.0"),
        ({"alg": "relu_use_dst_for_bwd", "alpha": -1}, "got alpha=-1.0"),
        *(({"alg": "powi", "alpha": n}, "powi needs") for n in (2.5, 2**31, -(2**31) - 1, np.inf, np.nan)),
    ],
    ids=str,
)
def test_wrong_parameters(create, changes, detail):
    with refused(ALPHA_BETA, detail):
        create(**changes)


@pytest.mark.parametrize(
    ("alg", "advice"),
    [("clampp", "for 'clamp' use 'clip' with"), ("GELU_ERF", "the nearest is 'gelu_erf'"), ("?", "relu6$")],
)
def test_an_unknown_function_is_named_with_the_nearest(alg, advice):
    with pytest.raises(
        pl.InvalidArgumentError, match=rf"^bad algorithm: the function '{re.escape(alg)}' is .*{advice}"
    ):
        forward(alg=alg)


@pytest.mark.parametrize(("alg", "dtype"), [("round", "bf16"), ("tanh", "s8"), ("abs", "s32")])
def test_a_function_that_the_type_lacks(alg, dtype):
    with refused("unsupported datatype", f"the data is {dtype}"):
        forward(src=desc(dtype=dtype), alg=alg)


@pytest.mark.parametrize(
    ("create", "attr", "reason"),
    [
        (binary, Attr(scales=["dst"]), "unsupported scales configuration"),
        (reorder, Attr(scales=["src1"]), "unsupported scales configuration"),
        (forward, Attr(dropout=PLAIN), "unsupported dropout configuration"),
    ],
)
def test_an_attribute_that_cannot_be_had(create, attr, reason):
    with refused(reason, error=UnimplementedError):
        create(attr=attr)


@pytest.mark.parametrize(
    ("create", "attr"),
    [
        *((create, Attr(pre_ops=pl.PreOps(scale=True))) for create in (forward, backward, binary, reorder)),
        *((create, Attr(dropout=True)) for create in (backward, binary, reorder)),
        *((create, Attr(scales=["src"])) for create in (forward, backward)),
        (reorder, Attr(post_ops=[pl.BinaryOp("add", PLAIN)])),
    ],
)
def test_every_implementation_declines_an_attribute_that_a_call_has_no_argument_for(create, attr):
    with pytest.raises(UnimplementedError, match=r"unsupported (attribute|dropout|scales|post-ops)") as raised:
        create(attr=attr)
    assert raised.value.rejections


def test_an_eltwise_any_copies_the_strides_of_the_data_unless_it_overlaps():
    gapped = desc(strides=(8, 1))
    assert forward(src=gapped, dst=desc(dtype="bf16", tag="any")).dst == desc(dtype="bf16", strides=(8, 1))
    assert forward(src=REPEATING).dst == PLAIN
    pd = backward(data=gapped)
    assert (pd.diff_dst, pd.diff_src) == (gapped, gapped)


def test_a_binary_any_follows_the_first_source():
    pd = binary(src0=desc(tag="ba"), src1=ANY)
    assert (pd.tensor("src1").tag, pd.dst.tag) == ("ba", "ba")
    assert binary(src0=desc((1, 3))).dst == PLAIN
