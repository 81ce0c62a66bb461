"""Each implementation's own checks, on described devices."""

from dataclasses import replace

import pytest

import primlet as pl
from primlet import MemoryDesc
from primlet.pd.dispatch import dispatch
from primlet.pd.kinds.softmax import SoftmaxProblem
from tests.support.devices import ARC_A, ARC_B

CPU = pl.Engine("cpu").device
GPU_NAMES = ("dpex:rows", "dpex:long", "dpex:columns", "dpex:ref:any")
HUGE = (2**31, 16)


def pose(is_forward, dims=(8, 16), axis=-1, mode="strict", operand=None, chain_length=1, **layouts_and_types):
    """A plain f32 problem, but for arguments such as `src_type="f16"` and `dst_layout="aB8b"`."""

    def desc(name):
        dtype, layout = layouts_and_types.get(f"{name}_type", "f32"), layouts_and_types.get(f"{name}_layout")
        return MemoryDesc(dims, dtype, strides=layout) if isinstance(layout, tuple) else MemoryDesc(dims, dtype, layout)

    post_ops = [pl.BinaryOp("add", MemoryDesc(dims, *operand))] * chain_length if operand else []
    attr = pl.Attr(post_ops=post_ops, accumulation_mode=mode)
    if is_forward:
        return SoftmaxProblem.forward(
            {"src": desc("src"), "dst": desc("dst")}, attr, "forward_training", axes=axis, alg="softmax_accurate"
        )
    return SoftmaxProblem.backward(
        {"dst": desc("dst"), "diff_dst": desc("diff_dst"), "diff_src": desc("diff_src")},
        attr,
        axes=axis,
        alg="softmax_accurate",
    )


def verdict(problem, device, name):
    """The rejection by the class of that name and the problem's direction, or None if it accepts."""
    search = dispatch(problem, device, name)
    if search.chosen is not None:
        return None
    (rejection,) = (each for each in search.rejections if each.reason != "bad propagation kind")
    return rejection


# In order. A fault replaces any later one in the same argument.
GPU_FORWARD = [
    ("unsupported datatype", "src is f64", {"src_type": "f64"}),
    ("unsupported datatype", "dst is s32", {"dst_type": "s32"}),
    ("unsupported datatype", "dst is f64", {"dst_type": "f64"}),
    ("unsupported format kind", "src is aB8b", {"src_layout": "aB8b"}),
    ("unsupported attribute", "ACCUMULATOR_TYPE is set", {"mode": "f16"}),
    ("unsupported post-ops", "post_ops[0].operand is f64", {"operand": ("f64", "aB8b")}),
    ("unsupported post-ops", "post_ops[0].operand is aB8b", {"operand": ("f32", "aB8b")}),
    ("unsupported format tag for src,dst", "dst is aB8b", {"dst_layout": "aB8b"}),
    ("out-of-range dimensions for src", str(HUGE), {"dims": HUGE}),
]
GPU_BACKWARD = [
    ("unsupported datatype", "dst is f8_e5m2", {"dst_type": "f8_e5m2"}),
    ("unsupported datatype", "dst is f64", {"dst_type": "f64"}),
    ("unsupported datatype", "diff_src is s8", {"diff_src_type": "s8"}),
    ("unsupported datatype", "diff_src is f64", {"diff_src_type": "f64"}),
    ("unsupported format kind", "dst is aB8b", {"dst_layout": "aB8b"}),
    ("tensors dst and diff_dst have inconsistent datatypes", "they are f32 and f16", {"diff_dst_type": "f16"}),
    ("unsupported attribute", "ACCUMULATOR_TYPE is set", {"mode": "s32"}),
    ("unsupported post-ops", "post_ops[0].operand is f64", {"operand": ("f64", "aB8b")}),
    ("unsupported post-ops", "post_ops[0].operand is aB8b", {"operand": ("f32", "aB8b")}),
    ("unsupported diff_src tensor layout", "diff_src is aB8b", {"diff_src_layout": "aB8b"}),
    ("unsupported diff_dst tensor layout", "diff_dst is aB8b", {"diff_dst_layout": "aB8b"}),
    ("out-of-range dimensions for diff_dst", str(HUGE), {"dims": HUGE}),
]
CPU_FORWARD = [
    ("unsupported datatype", "dst is s32", {"dst_type": "s32"}),
    ("unsupported attribute", "ACCUMULATOR_TYPE is set", {"mode": "f32"}),
]
CPU_BACKWARD = [
    ("unsupported datatype", "dst is u8", {"dst_type": "u8"}),
    ("unsupported datatype", "diff_src is f8_e4m3", {"diff_src_type": "f8_e4m3"}),
    ("tensors dst and diff_dst have inconsistent datatypes", "they are f32 and bf16", {"diff_dst_type": "bf16"}),
    ("unsupported attribute", "ACCUMULATOR_TYPE is set", {"mode": "f32"}),
]
LISTS = {
    **{f"{name}-forward": (ARC_A, name, True, GPU_FORWARD) for name in GPU_NAMES},
    **{f"{name}-backward": (ARC_A, name, False, GPU_BACKWARD) for name in GPU_NAMES},
    "ref:any-forward": (CPU, "ref:any", True, CPU_FORWARD),
    "ref:any-backward": (CPU, "ref:any", False, CPU_BACKWARD),
}
each_list = pytest.mark.parametrize(("device", "name", "is_forward", "checks"), LISTS.values(), ids=LISTS)
each_direction = pytest.mark.parametrize("is_forward", [True, False], ids=["forward", "backward"])


@each_list
def test_each_check_declines_its_fault_alone_and_ahead_of_all_later_ones(device, name, is_forward, checks):
    later_faults = {}
    for reason, detail, fault in reversed(checks):
        later_faults |= fault
        for faults in (fault, later_faults):
            rejection = verdict(pose(is_forward, **faults), device, name)
            assert (rejection.impl_name, rejection.reason) == (name, reason)
            assert rejection.detail.startswith(detail)


@each_list
def test_the_propagation_kind_is_checked_before_all_else(device, name, is_forward, checks):
    opposite = pose(not is_forward, dst_type="s32", dst_layout="aB8b", mode="f16")
    forward_class, backward_class = dispatch(opposite, device, name).rejections
    assert (forward_class if is_forward else backward_class).reason == "bad propagation kind"


@each_direction
@pytest.mark.parametrize(
    ("name", "dims", "axis", "strides", "reason", "detail"),
    [
        ("dpex:rows", (8, 16), 0, None, "unsupported {} tensor layout", "axis stride is 16 but must be 1"),
        ("dpex:long", (8, 16), 1, (16, -1), "unsupported {} tensor layout", "axis stride is -1 but must be 1"),
        ("dpex:rows", (2, 2**24), 1, None, "failed shape restrictions", f"a row has {2**24} elements"),
        ("dpex:columns", (8, 16), 0, (32, 2), "unsupported {} tensor layout", "no other dimension has stride 1"),
    ],
)
def test_a_strategy_declines_what_the_reference_takes(is_forward, name, dims, axis, strides, reason, detail):
    first_input = "src" if is_forward else "dst"
    problem = pose(is_forward, dims, axis, **{f"{first_input}_layout": strides})
    rejection = verdict(problem, ARC_A, name)
    assert rejection.reason == reason.format(first_input)
    assert detail in rejection.detail
    assert verdict(problem, ARC_A, "dpex:ref:any") is None


@each_direction
@pytest.mark.parametrize("name", GPU_NAMES)
def test_a_chain_whose_arguments_exceed_the_devices_room_is_declined(is_forward, name):
    problem = pose(is_forward, axis=0 if name == "dpex:columns" else 1, operand=("f32",), chain_length=32)
    rejection = verdict(problem, replace(ARC_A, max_argument_bytes=512), name)
    assert rejection.reason == "unsupported post-ops"
    assert "over 512" in rejection.detail
    assert verdict(problem, ARC_A, name) is None


@pytest.mark.parametrize(("device", "name"), [(ARC_B, "dpex:rows"), (ARC_B, "dpex:ref:any"), (CPU, "ref:any")])
def test_every_promised_pair_of_types_is_accepted(device, name):
    gradients = ("f64", "f32", "bf16", "f16")
    results = (*gradients, "f8_e5m2", "f8_e4m3", "s8", "u8")
    problems = [
        *(pose(True, src_type=src, dst_type=dst) for src in (*results, "s32", "u64") for dst in results),
        *(pose(False, dst_type=y, diff_dst_type=y, diff_src_type=dx) for y in gradients for dx in gradients),
    ]
    assert [rejection for problem in problems if (rejection := verdict(problem, device, name))] == []


@each_direction
@pytest.mark.parametrize(
    ("device", "name", "options"),
    [
        (ARC_A, "dpex:ref:any", {"dims": (2**31 - 1, 4)}),
        (ARC_A, "dpex:ref:any", {"dims": (2,) * 12, "axis": 5, "dst_layout": "lkjihgfedcba"}),
        (ARC_A, "dpex:rows", {"mode": "relaxed"}),
        (ARC_A, "dpex:rows", {"mode": "any"}),
        (ARC_A, "dpex:rows", {"dims": (8, 0)}),
        (CPU, "ref:any", {"src_layout": "aB8b", "dst_layout": "Ab4a", "operand": ("f64", "aB4b")}),
        (CPU, "ref:any", {"dims": HUGE}),
    ],
)
def test_problems_just_inside_the_checks_are_accepted(is_forward, device, name, options):
    assert verdict(pose(is_forward, **options), device, name) is None
