"""Plans for GPUs stay within each device's limits, and few kernels serve all shapes."""

import itertools

import numpy as np
import pytest

import primlet as pl
from primlet import MemoryDesc
from primlet.core.plan import SCRATCH
from primlet.pd.dispatch import dispatch
from primlet.pd.kinds.softmax import SoftmaxProblem
from tests.support.devices import ARC_A, ARC_B, H100, INTEL_GPUS, NVIDIA_GPUS, described

LENGTHS = (1, 2, 3, 16, 17, 100, 385, 1024, 4097, 16384, 50257, 262144, 2**24 + 1, 2**31 - 1)
ROWS = (1, 7, 4096, 2**21 + 1)
SCRATCH_FOR_ANY_PROBLEM, SCRATCH_FOR_A_ROW = 4 << 20, 64 << 10
ALWAYS_COUNTED = [(ARC_A, False, "f32"), (ARC_B, True, "bf16"), (H100, True, "bf16")]
GPUS = (*INTEL_GPUS, *NVIDIA_GPUS)

each_gpu = pytest.mark.parametrize("device", GPUS, ids=lambda device: device.name)
each_direction = pytest.mark.parametrize("is_forward", [True, False], ids=["forward", "backward"])


def pose(is_forward, desc, axis=1, attr=None):
    if is_forward:
        return SoftmaxProblem.forward(
            {"src": desc, "dst": desc}, attr or pl.Attr(), "forward_inference", axes=axis, alg="softmax_accurate"
        )
    return SoftmaxProblem.backward(
        {"dst": desc, "diff_dst": desc, "diff_src": desc}, attr or pl.Attr(), axes=axis, alg="softmax_accurate"
    )


def best_plan(problem, device):
    return dispatch(problem, device).chosen.plans(aligned=True)[-1]


def all_plans(problem, device):
    search = dispatch(problem, device)
    assert search.chosen is not None, search.rejections
    while search.chosen is not None:
        yield from (search.chosen.plans(aligned=aligned)[-1] for aligned in (True, False))
        search = search.resume()


def kernels(plan):
    return tuple(launch.kernel for launch in plan.launches)


def assert_fits(plan, device):
    supplied = {*plan.operands, *plan.scalars, *plan.arguments, *([SCRATCH] if plan.scratch_bytes else [])}
    for kernel, groups in plan.launches:
        assert groups >= 1
        assert kernel.sub_group_size in {16, 32} & set(device.sub_group_sizes)
        assert kernel.sub_group_size <= kernel.group_size // kernel.cluster_size <= device.max_group_size
        assert 1 <= kernel.cluster_size <= device.max_cluster_size
        assert kernel.group_size % kernel.sub_group_size == 0
        assert device.has_f64 or "f64" not in {kernel.real, *(dtype for _, dtype in kernel.parameters)}
        assert {name for name, _ in kernel.parameters} <= supplied
        for name, dtype in kernel.parameters:
            if dtype and not dtype.is_float:
                assert np.iinfo(dtype.numpy).min <= plan.arguments[name] <= np.iinfo(dtype.numpy).max


@each_gpu
@each_direction
def test_every_plan_fits_its_device_and_scratch_grows_only_with_the_rows(device, is_forward):
    types = itertools.cycle(["f32", "bf16", "f64" if device.has_f64 else "f16"])
    for rows, length, tag in itertools.product(ROWS, LENGTHS, ("ab", "ba")):
        for plan in all_plans(pose(is_forward, MemoryDesc((rows, length), next(types), tag)), device):
            assert_fits(plan, device)
            assert plan.scratch_bytes <= SCRATCH_FOR_ANY_PROBLEM + SCRATCH_FOR_A_ROW * rows, (rows, length, tag)


@each_gpu
@each_direction
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2)])
def test_fused_plans_fit_their_device(device, is_forward, axis):
    chain = [pl.EltwiseOp("linear", 0.1, 2), pl.BinaryOp("mul", MemoryDesc((1, 300, 1), "s64")), pl.SumOp(0.5)]
    for repeats in (1, 10):
        attr = pl.Attr(scales=("src", "dst"), post_ops=chain * repeats)
        for plan in all_plans(pose(is_forward, MemoryDesc((5, 300, 70), "f16"), axis, attr), device):
            assert_fits(plan, device)


@each_gpu
@each_direction
@pytest.mark.parametrize("length", [33, 65, 129, 257, 1025, 2049])
def test_a_few_rows_whose_ends_pass_the_whole_packs_take_one_launch(device, is_forward, length):
    for dtype in ("f32", "bf16"):
        plan = best_plan(pose(is_forward, MemoryDesc((3, length), dtype)), device)
        assert ([kernel.builder.__name__ for kernel in kernels(plan)], plan.scratch_bytes) == (["resident"], 0)


@each_gpu
def test_an_unaligned_plan_asks_for_no_more_than_an_elements_alignment(device):
    chosen = dispatch(pose(True, MemoryDesc((64, 1024), "f16")), device).chosen
    assert chosen.plans(aligned=False)[-1].alignments == (2, 2)


@pytest.mark.parametrize("dtype", ["s32", "u32", "s64", "u64"])
def test_wide_integers_promote_to_f64_and_so_need_a_device_with_it(dtype):
    x = pl.Memory(MemoryDesc((8, 16), dtype))
    report = pl.explain(pl.softmax, x, engine=described(ARC_A))
    assert report.impl_name is None
    assert {each.detail for each in report.rejections} == {"dst is f64, which Arc A770 lacks; use f32"}
    assert pl.explain(pl.softmax, x, engine=described(ARC_B)).impl_name == "dpex:rows"

    halved = {"dtype": "f32", "post_ops": [pl.BinaryOp("mul", 0.5)]}
    assert pl.explain(pl.softmax, x, engine=described(ARC_A), **halved).impl_name == "dpex:rows"
    problem = SoftmaxProblem.forward(
        {"src": x.desc, "dst": x.desc.with_dtype("f32")}, pl.Attr(), "forward_inference", axes=1, alg="softmax_log"
    )
    for plan in all_plans(problem, ARC_A):
        assert_fits(plan, ARC_A)


@pytest.mark.parametrize(
    ("device", "is_forward", "dtype"),
    [
        pytest.param(
            device,
            is_forward,
            dtype,
            id=f"{device.name}-{'forward' if is_forward else 'backward'}-{dtype}",
            marks=() if (device, is_forward, dtype) in ALWAYS_COUNTED else pytest.mark.full,
        )
        for device, is_forward, dtype in itertools.product(GPUS, (True, False), ("f32", "bf16"))
    ],
)
def test_all_lengths_to_4096_share_at_most_64_kernels(device, is_forward, dtype):
    problems = (pose(is_forward, MemoryDesc((4096, length), dtype)) for length in range(1, 4097))
    count = len({kernel for problem in problems for kernel in kernels(best_plan(problem, device))})
    assert count <= 64


@each_gpu
def test_row_counts_strides_and_scalars_are_not_part_of_a_kernel(device):
    def kernels_for(rows, stride, alpha):
        attr = pl.Attr(post_ops=[pl.EltwiseOp("elu", alpha), pl.SumOp(alpha)])
        return kernels(best_plan(pose(True, MemoryDesc((rows, 256), "f32", strides=(stride, 1)), attr=attr), device))

    assert kernels_for(1000, 256, 1.0) == kernels_for(70001, 512, 0.25)
