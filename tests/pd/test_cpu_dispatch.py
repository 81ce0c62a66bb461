"""Which of the cpu engine's implementations takes a problem, and what its plans need."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from primlet.pd.dispatch import dispatch
from tests.pd.test_implementation_checks import pose, verdict

each_direction = pytest.mark.parametrize("is_forward", [True, False], ids=["forward", "backward"])
NEON, AVX2, AVX512 = (pl.DeviceInfo("cpu", "described", "cpu", vector_bytes=width) for width in (16, 32, 64))
PLAIN = ("jit:rows", "jit:columns", "jit:strided")


def alike(is_forward, layout=None, dtype="f32", output_layout=None, **options):
    """A problem whose tensors share a type, and a layout but for the output's."""
    *inputs, output = ("src", "dst") if is_forward else ("dst", "diff_dst", "diff_src")
    layouts = {f"{name}_layout": layout for name in inputs} | {f"{output}_layout": output_layout or layout}
    return pose(is_forward, **layouts, **{f"{name}_type": dtype for name in (*inputs, output)}, **options)


FAULTS = [
    *((name, "unsupported format tag", "is aB8b, which is blocked", {"layout": "aB8b"}) for name in PLAIN),
    *((name, "unsupported format tag for post_ops", "is aB8b", {"operand": ("f32", "aB8b")}) for name in PLAIN),
    *((name, "unsupported attribute", "ACCUMULATOR_TYPE", {"mode": "f16"}) for name in (*PLAIN, "jit:blocked")),
    *((name, "unsupported datatype", "is s32", {"dtype": "s32"}) for name in (*PLAIN, "jit:blocked")),
    ("jit:rows", "tensor layout", "axis stride is 16 but must be 1", {"axis": 0}),
    ("jit:columns", "tensor layout", "no other dimension has stride 1", {}),
    ("jit:blocked", "unsupported format tag", "must have one block", {}),
    ("jit:blocked", "unsupported format tag", "must have one block", {"layout": "aB8b", "output_layout": "aB4b"}),
    ("jit:blocked", "unsupported format tag", "must have one block", {"layout": "AB4a4b"}),
    ("jit:blocked", "unsupported format tag", "no room", {"dims": (8, 9), "layout": "aB8b", "output_layout": "ab"}),
    ("jit:blocked", "tensor layout", "merge into one", {"dims": (4, 16, 6), "layout": "aBc8b", "axis": (0, 2)}),
    ("jit:blocked", "tensor layout", "dimension 1 cannot merge", {"layout": "aB8b", "axis": (0, 1)}),
]


@each_direction
@pytest.mark.parametrize(("name", "reason", "detail", "options"), FAULTS, ids=str)
def test_each_check_declines_and_says_why(is_forward, name, reason, detail, options):
    rejection = verdict(alike(is_forward, **options), AVX2, name)
    assert reason in rejection.reason
    assert detail in rejection.detail


@each_direction
def test_a_processor_without_vectors_gets_the_reference(is_forward):
    search = dispatch(alike(is_forward), pl.DeviceInfo("cpu", "plain", "cpu"))
    assert search.chosen.name == "ref:any"
    assert {each.reason for each in search.rejections} == {"unsupported isa", "bad propagation kind"}


@each_direction
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("jit:rows", {}),
        ("jit:rows", {"dims": (4, 5, 6), "axis": (1, 2)}),
        ("jit:columns", {"axis": 0}),
        ("jit:strided", {"layout": (64, 2)}),
        ("jit:blocked", {"layout": "aB8b"}),
        ("jit:blocked", {"layout": "aB8b", "output_layout": "ab", "axis": 0}),
        ("ref:any", {"layout": "AB4a4b"}),
    ],
    ids=str,
)
def test_each_layout_has_its_implementation(is_forward, name, options):
    assert dispatch(alike(is_forward, **options), AVX2).chosen.name == name


def test_no_ordinary_view_lands_on_the_reference():
    x = np.zeros((4, 6, 5, 8), np.float32)
    steps = itertools.product([slice(None), slice(1, None, 2), slice(None, None, -1), slice(1)], repeat=2)
    views = [x[first, :, :, last].transpose(order) for first, last in steps for order in ((0, 1, 2, 3), (0, 3, 1, 2))]
    views += [np.broadcast_to(x[:1, :, :1], x.shape), np.lib.stride_tricks.sliding_window_view(x[0], 3, axis=2)]
    for view, axis in itertools.product(views, range(4)):
        scale = pl.BinaryOp("mul", np.ones(view.shape[-1], np.float32))
        assert pl.explain(pl.softmax, view, axis, post_ops=[scale]).impl_name.startswith("jit:")
        assert pl.explain(pl.softmax_backward, view, view[:1], axis).impl_name.startswith("jit:")


@each_direction
@pytest.mark.parametrize("device", [NEON, AVX2, AVX512], ids=lambda device: str(device.vector_bytes))
def test_all_lengths_to_4096_share_at_most_64_kernels(is_forward, device):
    lengths = [*range(1, 300), *range(300, 4097, 13)]
    problems = (alike(is_forward, dims=(rows, length)) for length in lengths for rows in (1, 1000))
    assert len({dispatch(each, device).chosen.plans(aligned=True)[-1].launches[0].kernel for each in problems}) <= 64


@each_direction
@pytest.mark.parametrize("axis", [0, 1])
def test_scratch_memory_has_a_limit_whatever_the_shape(is_forward, axis):
    for dims in itertools.product([1, 100, 4000, 2**18, 2**30], repeat=2):
        plan = dispatch(alike(is_forward, dims=dims, axis=axis), AVX512).chosen.plans(aligned=True)[-1]
        assert plan.scratch_bytes <= 2 << 20


def test_little_work_gets_one_thread_and_a_long_row_gets_many():
    def plan(*dims):
        return dispatch(alike(True, dims=dims), AVX512).chosen.plans(aligned=True)[-1]

    assert plan(8, 1000).most_threads == 1
    assert plan(1000, 91).most_threads >= 16
    assert plan(4096, 1000).most_threads >= 64
    assert plan(1, 262144).most_members >= 8


@each_direction
@pytest.mark.parametrize(
    ("dims", "cores", "units"),
    [
        ((1024, 1024), 1, 8),
        ((1024, 1024), 16, 16),
        ((1024, 1024), 64, 32),
        ((1024, 2304), 16, 29),
        ((1024, 100), 16, 1),
        ((32768, 1024), 16, 8),
        ((64, 256), 16, 2),
    ],
    ids=str,
)
def test_columns_get_narrower_only_to_give_idle_cores_their_own(is_forward, dims, cores, units):
    chosen = dispatch(alike(is_forward, dims=dims, axis=0), replace(AVX512, compute_units=cores)).chosen
    assert chosen.plans(aligned=True)[-1].launches[0].groups == units
