"""The elementwise kernels' addressing: tails, views, transpositions, and the patches of each GPU."""

import numpy as np
import pytest

import primlet as pl
from tests.support.chains import operand
from tests.support.guarded import Tagged, shifted
from tests.support.maps import Binary, Eltwise, Reorder, check_copy, check_map
from tests.support.runner import plan_of
from tests.support.samples import noise
from tests.support.views import OVERLAPPING, VIEWS, laid_out

LINEAR = Eltwise(pl.EltwiseOp("linear", 3, 1))
"""It changes an element that it meets twice, and makes padding non-zero."""
TUNED = "elementwise"
SHAPE = (6, 37)


def transposed(array):
    """The same values, with the last two dimensions swapped in memory."""
    return array.swapaxes(-1, -2).copy().swapaxes(-1, -2)


@pytest.mark.every_isa
def test_every_small_length_also_in_place(engine):
    for length in [*range(1, 70), 127, 128, 129, 255, 257, 2049]:
        check_map(engine, LINEAR, noise(length), in_place=0 if length % 3 else None)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("shape", [(8192,), (16383,), (16385,), (100003,), (1025, 17), (3, 9, 8200)], ids=str)
def test_a_sum_reads_each_old_value_once_however_the_work_is_cut(engine, shape):
    out = noise((*shape[:-1], shape[-1] + 1), seed=1)[..., 1:]
    check_map(engine, LINEAR, noise(shape), impl=TUNED, out=out, post_ops=[pl.SumOp()])


@pytest.mark.parametrize("view", VIEWS | OVERLAPPING)
def test_the_source_may_be_any_view(engine, view):
    check_map(engine, LINEAR, (VIEWS | OVERLAPPING)[view](noise(SHAPE)))


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("view", VIEWS)
def test_the_result_may_be_any_view_also_in_place(engine, view):
    check_map(engine, LINEAR, noise(SHAPE), out=VIEWS[view](noise(SHAPE)))
    check_map(engine, LINEAR, VIEWS[view](noise(SHAPE)), in_place=0)


@pytest.mark.full_on_gpus
def test_rank_12_where_no_dimensions_merge(engine):
    x = noise((2, 3) * 3 + (2,) * 5 + (5,))
    check_map(engine, LINEAR, x, out=np.zeros(x.shape[::-1], np.float32).T)


@pytest.mark.every_isa
@pytest.mark.engines("cpu")
@pytest.mark.parametrize(
    ("dtype", "shape"), [("f32", (2, 67, 131)), ("u8", (19, 3)), ("bf16", (3, 33)), ("f64", (9, 7))]
)
def test_a_transposition_of_awkward_extents(engine, dtype, shape):
    x = noise(shape, dtype)
    check_copy(engine, transposed(x), x)


@pytest.mark.parametrize("shape", [(2, 5, 7), (2, 129, 65), (3, 300, 257)], ids=str)
def test_a_transposition_that_converts_and_scales(engine, shape):
    check_map(engine, Reorder(), transposed(noise(shape)), impl=TUNED, dtype="bf16", src_scale=3.0, dst_scale=0.7)


@pytest.mark.full_on_gpus
def test_two_transposed_sources_and_a_post_op_that_is_not(engine):
    a, b, c = noise((40, 24)), noise((40, 24), "f16", 1), noise((40, 24), seed=2)
    check_map(engine, Binary("sub"), transposed(a), transposed(b), post_ops=[pl.BinaryOp("mul", c)])


@pytest.mark.parametrize("count", [6, pytest.param(60, marks=pytest.mark.full)], ids=["few", "many"])
@pytest.mark.engines("cpu")
def test_three_tensors_in_any_views(engine, count):
    for random in map(np.random.default_rng, range(count)):
        shape = tuple(random.choice([1, 2, 3, 5, 8, 19], random.integers(1, 5)))
        spans = np.flatnonzero(random.random(len(shape)) < 0.7)
        a, b, out = (laid_out(random, each) for each in (noise(shape), operand(shape, spans, seed=1), noise(shape)))
        check_map(engine, Binary("sub"), a, b, out=out)


def patches_of(gpu, operation, *arrays):
    return plan_of(operation.pd(gpu, *map(pl.MemoryDesc.of, arrays))).launches[0].kernel.constants


def test_wide_packs_leave_a_tail_of_any_length(gpu):
    assert patches_of(gpu, LINEAR, *[noise(100, "bf16")] * 2).width == 8
    for length in [*range(1, 26), 2047, 2048, 4099, 20001]:
        check_map(gpu, LINEAR, noise(length, "bf16"), impl=TUNED, in_place=0 if length % 3 else None)


def test_odd_lines_keep_wide_packs_beside_a_broadcast_operand(gpu):
    """Their starts take every place within a pack. In place, an element that was met twice would show."""
    for shape in [(19, 129), (300, 135), (9, 130), (11, 4099)]:
        x, per_row = noise(shape, "bf16"), noise((shape[0], 1), "bf16", 1)
        assert patches_of(gpu, Binary("sub"), x, per_row, x).width == 8
        check_map(gpu, Binary("sub"), x, per_row, impl=TUNED, in_place=0)


@pytest.mark.full
def test_odd_lines_of_three_dimensions_with_gaps_and_an_operand_along_them(gpu):
    x, out = (noise((3, 6, 141), seed=seed)[:, :5, :133] for seed in (0, 1))
    assert patches_of(gpu, Binary("sub"), x, x[:1, :1], out).is_ragged
    check_map(gpu, Binary("sub"), x, noise((1, 1, 133), seed=2), impl=TUNED, out=out, post_ops=[pl.SumOp()])


def test_wide_packs_are_transposed_in_registers(gpu):
    for shape in [(2, 64, 128), (3, 72, 40), (2, 200, 264)][:: 1 if gpu.device.engine == "cuda" else 2]:
        x = noise(shape)
        patches = patches_of(gpu, Reorder(), transposed(x), x)
        assert min(patches.width, patches.height) > 1
        check_copy(gpu, transposed(x), x, TUNED)


@pytest.mark.full
def test_wide_packs_with_broadcast_misaligned_and_blocked_operands(gpu):
    shape = (3, 20, 48)
    x, chain = noise(shape, "u8"), [pl.BinaryOp("add", operand(shape, [0, 2], seed=2))]
    for second in (operand(shape, [1], "f16", 1), shifted(operand(shape, [1], "f16", 1), 1)):
        check_map(gpu, Binary("sub"), x, second, impl=TUNED, dtype="s8", post_ops=chain)
    check_map(gpu, LINEAR, shifted(noise(999, "bf16"), 1), impl=TUNED)
    check_copy(gpu, noise(shape), Tagged(noise(shape), "aBc16b"), TUNED)
