"""The norms' problem checks and validation lists, and the layouts that they choose for `any`."""

from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from primlet import Attr, MemoryDesc
from tests.pd.test_elementwise_checks import ANY, FLAT, NULL, PLAIN, REPEATING, WIDER, desc, refused
from tests.support.devices import ARC_A, described

CPU, ARC = pl.Engine("cpu"), described(ARC_A)


def forward(engine=CPU, **changes):
    return pl.LayerNormForward.pd(engine, **{"src": PLAIN, "dst": ANY} | changes)


def backward(engine=CPU, **changes):
    return pl.LayerNormBackward.pd(engine, **{"diff_src": ANY, "diff_dst": ANY, "src": PLAIN} | changes)


IN_BOTH_DIRECTIONS = [
    ({"src": None}, NULL),
    ({"stats": np.ones(2)}, NULL),
    ({"weight": np.ones(3)}, NULL),
    ({"attr": {}}, NULL),
    *(({"flags": flags}, "bad flags") for flags in ("CR", "c", ["use_scale", "scale"], ["CH"], 2, None)),
    ({"src": ANY}, "unsupported format tag for src"),
    *(({"axis": axis}, "bad axis") for axis in (2, None, (1, -1))),
    ({"stats": desc((3,))}, "inconsistent src and mean mds"),
    ({"stats": desc((3,)), "flags": "M"}, "inconsistent src and variance mds"),
    ({"weight": desc((2,))}, "inconsistent src and weight mds"),
    ({"weight": PLAIN}, "inconsistent src and weight mds"),
    *(({"eps": eps}, "bad parameter eps") for eps in (-1e-9, np.nan, np.inf, 1e39)),
    *(({"weight_offset": offset, "flags": "C"}, "bad parameter weight_offset") for offset in (np.nan, -1e39)),
    ({"weight_offset": 1}, NULL),
]


@pytest.mark.parametrize(
    ("create", "changes", "reason"),
    [
        *((create, *fault) for create in (forward, backward) for fault in IN_BOTH_DIRECTIONS),
        (forward, {"prop_kind": "backward"}, "bad propagation kind"),
        (forward, {"dst": None}, NULL),
        (forward, {"dst": FLAT}, "tensors src and dst have inconsistent number of dimensions (2) and (1)"),
        (forward, {"dst": WIDER}, "dimension src:1 is inconsistent with dst:1"),
        (forward, {"dst": REPEATING}, "unsupported dst tensor layout"),
        (forward, {"stats": desc((2,), strides=(0,))}, "unsupported mean tensor layout"),
        (forward, {"bias": desc((2,))}, "inconsistent src and bias mds"),
        (forward, {"residual": WIDER}, "dimension src:1 is inconsistent with residual:1"),
        (forward, {"residual_out": PLAIN}, NULL),
        (forward, {"residual": PLAIN, "residual_out": REPEATING}, "unsupported residual_out tensor layout"),
        (
            forward,
            {"residual": PLAIN, "residual_out": desc(dtype="f16")},
            "tensors src and residual_out have inconsistent datatypes",
        ),
        (backward, {"prop_kind": "forward_training"}, "bad propagation kind"),
        *((backward, {name: None}, NULL) for name in ("diff_dst", "diff_src")),
        (backward, {"diff_dst": WIDER}, "dimension src:1 is inconsistent with diff_dst:1"),
        (backward, {"diff_src": WIDER}, "dimension src:1 is inconsistent with diff_src:1"),
        (backward, {"diff_src": REPEATING}, "unsupported diff_src tensor layout"),
        (backward, {"bias": desc((2,))}, "inconsistent src and diff_bias mds"),
        (backward, {"weight": desc((3,), strides=(0,))}, "unsupported diff_weight tensor layout"),
    ],
)
def test_a_wrong_problem(create, changes, reason):
    with refused(reason):
        create(**changes)


def pose(create, engine, impl, dims=(8, 16), attr=None, **layouts_and_types):
    """A plain f32 problem with every operand, but for arguments such as `src_type="f16"` and `bias_tag="A8a"`."""
    wholes = ("src", "dst", "residual") if create is forward else ("src", "diff_dst", "diff_src")
    shapes = dict.fromkeys(wholes, dims) | {"stats": dims[:1], "weight": dims[1:], "bias": dims[1:]}
    descs = {
        name: MemoryDesc(shape, layouts_and_types.get(f"{name}_type", "f32"), layouts_and_types.get(f"{name}_tag"))
        for name, shape in shapes.items()
    }
    return create(engine, **descs, attr=attr, impl=impl)


KIND, TYPE, ATTR, TAG = (
    "unsupported format kind",
    "unsupported datatype",
    "unsupported attribute",
    "unsupported format tag",
)
HUGE = (2**31, 16)
# In order. A fault replaces any later one in the same argument.
FORWARD_TYPES = [
    (TYPE, "dst is s64", {"dst_type": "s64"}),
    (TYPE, "mean is bf16", {"stats_type": "bf16"}),
    (TYPE, "weight is s8", {"weight_type": "s8"}),
    (TYPE, "bias is s32", {"bias_type": "s32"}),
    (ATTR, "PRE_OPS is set", {"attr": Attr(pre_ops=pl.PreOps(scale=True))}),
]
BACKWARD_TYPES = [
    (TYPE, "diff_src is s64", {"diff_src_type": "s64"}),
    (TYPE, "mean is bf16", {"stats_type": "bf16"}),
    (TYPE, "weight is s8", {"weight_type": "s8"}),
    (TYPE, "diff_bias is s32", {"bias_type": "s32"}),
    (ATTR, "SCALES is set", {"attr": Attr(scales=["src"])}),
]
BLOCKED_VECTORS = [(f"{TAG} for weight", "weight is A8a", {"weight_tag": "A8a"})]
GPU_FORWARD = [
    (KIND, "src is aB8b", {"src_tag": "aB8b"}),
    (TYPE, "src is f64", {"src_type": "f64"}),
    *FORWARD_TYPES,
    (TYPE, "residual is f64", {"residual_type": "f64"}),
    *BLOCKED_VECTORS,
    (TYPE, str(HUGE), {"dims": HUGE}),
]
GPU_BACKWARD = [
    (KIND, "src is aB8b", {"src_tag": "aB8b"}),
    (KIND, "diff_dst is aB8b", {"diff_dst_tag": "aB8b"}),
    (TYPE, "src is f64", {"src_type": "f64"}),
    (TYPE, "diff_dst is f64", {"diff_dst_type": "f64"}),
    *BACKWARD_TYPES,
    *BLOCKED_VECTORS,
    ("out-of-range dimensions for diff_dst", str(HUGE), {"dims": HUGE}),
]
LISTS = {
    "gpu-forward": (forward, ARC, "dpex:rows", GPU_FORWARD),
    "gpu-backward": (backward, ARC, "dpex:rows", GPU_BACKWARD),
    "cpu-forward": (forward, CPU, "ref:any", FORWARD_TYPES + BLOCKED_VECTORS),
    "cpu-backward": (backward, CPU, "ref:any", BACKWARD_TYPES + BLOCKED_VECTORS),
}


@pytest.mark.parametrize(("create", "place", "impl", "checks"), LISTS.values(), ids=LISTS)
def test_each_check_declines_its_fault_alone_and_ahead_of_all_later_ones(create, place, impl, checks):
    """The other direction's list comes no further than the propagation kind."""
    assert pose(create, place, impl).impl_name == impl
    later_faults = {}
    for reason, detail, fault in reversed(checks):
        later_faults |= fault
        for faults in (fault, later_faults):
            with pytest.raises(pl.UnimplementedError) as raised:
                pose(create, place, impl, **faults)
            (rejection,) = (each for each in raised.value.rejections if each.reason != "bad propagation kind")
            assert rejection.reason == reason
            assert rejection.detail.startswith(detail)


@pytest.mark.parametrize("flags", ["", "M"])
def test_a_device_with_f64_takes_it_and_the_statistics_follow(flags):
    pd = forward(described(replace(ARC_A, has_f64=True)), src=desc(dtype="f64"), flags=flags)
    assert pd.tensor("variance") == desc((2,), "f64")


def test_every_any_follows_src():
    src, anything = desc((2, 3, 4), tag="bac"), desc((2, 3, 4), tag="any")
    pd = forward(src=src, dst=anything, residual=anything, residual_out=anything, weight=desc((4,), "f16", "any"))
    assert [pd.tensor(name) for name in ("dst", "residual", "residual_out")] == [src] * 3
    assert (pd.tensor("mean"), pd.tensor("weight")) == (desc(tag="ba"), desc((4,), "f16"))
    pd = backward(src=src, diff_src=anything, diff_dst=anything, stats=ANY)
    assert (pd.diff_src, pd.diff_dst, pd.tensor("variance")) == (src, src, desc(tag="ba"))
    assert forward(src=desc((2, 3, 4), tag="cba"), dst=anything, axis=1).tensor("mean") == desc((2, 4), tag="ba")
