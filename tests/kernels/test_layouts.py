"""Views of every kind, several axes at once, and blocked layouts."""

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.optional import slow_on_gpus
from tests.support.row_calls import check_call
from tests.support.runner import EVERY, check, descriptor, with_successors
from tests.support.samples import BACKWARD, FORWARD, MODES, noise
from tests.support.views import OVERLAPPING, VIEWS

SHAPE = (6, 37)


@pytest.mark.parametrize("view", VIEWS | OVERLAPPING)
def test_the_source_may_be_any_view(engine, view):
    check(engine, EVERY, (VIEWS | OVERLAPPING)[view](noise(SHAPE)))


@pytest.mark.parametrize("view", VIEWS)
def test_the_result_may_be_any_view_also_in_place(engine, view):
    check(engine, EVERY, noise(SHAPE), out=VIEWS[view](noise(SHAPE)))
    check(engine, EVERY, VIEWS[view](noise(SHAPE)), in_place=True)


@pytest.mark.parametrize(
    "views",
    [
        ("gaps between rows", "misaligned", "rows reversed"),
        ("dense", "one column repeated", "transposed"),
        ("axis reversed", "one row repeated", "every third element"),
    ],
    ids=", ".join,
)
def test_the_three_tensors_of_a_backward_pass_may_differ(engine, views):
    y, dy, out = (
        (VIEWS | OVERLAPPING)[view](each) for view, each in zip(views, (*BACKWARD.inputs(SHAPE), noise(SHAPE)))
    )
    check(engine, EVERY, y, dy, out=out)


def test_rank_12_where_no_dimensions_merge(engine):
    x = noise((2, 3) * 3 + (2,) * 5 + (5,))
    out = np.zeros(x.shape[::-1], np.float32).T
    check(engine, EVERY, x, out=out, first_only=True)
    check(engine, EVERY, x, axis=(0, 3, 5, 11), out=out)


@pytest.mark.parametrize("axis", [(1, 2), (0, 1, 2), ()], ids=str)
def test_axes_that_merge(engine, axis):
    check(engine, "ref", noise((2, 3, 7)), axis=axis)


SLICED = [
    ((4, 3, 7), (0, 2)),
    ((5, 9, 2), (0, 2)),
    ((70, 3, 16), (0, 2)),
    ((3, 2, 2600), (0, 2)),
    ((600, 2, 40), (0, 2)),
    ((5, 3, 6, 34), (0, 2)),
    ((3, 2, 5, 2, 24), (0, 2, 4)),
]


@pytest.mark.parametrize(
    ("shape", "axes"), [slow_on_gpus(*each) if each[0][-1] in (16, 24) else each for each in SLICED], ids=str
)
@pytest.mark.full_on_gpus
def test_axes_that_do_not_merge(engine, shape, axes):
    mode = MODES[SLICED.index((shape, axes)) % len(MODES)]
    check(engine, EVERY, *mode.inputs(shape, axes), axis=axes, alg=mode.alg, in_place=True)
    check_call(engine, EVERY, pl.logsumexp, noise(shape), axes)


def test_axes_that_only_a_mask_keeps_apart(engine):
    check_call(engine, EVERY, pl.softmax, noise((6, 7, 9)), (1, 2), mask=noise((1, 9), seed=1) > -2)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("axis", [0, 1, 3, (1, 2)], ids=str)
@pytest.mark.parametrize(
    ("source", "result"),
    [("nChw16c", "nChw16c"), ("nChw8c", "nhwc"), ("nchw", "NChw16n16c"), ("ABcd4b8a2b", "aBCd4c4b")],
)
def test_blocked_layouts_keep_their_padding_zero(engine, source, result, axis, mode):
    shape = (3, 19, 5, 2)
    inputs, addend = mode.inputs(shape, axis), noise(shape, seed=4)
    memories = [pl.Memory(pl.MemoryDesc(shape, "f32", source), engine) for _ in (*inputs, addend)]
    for memory, values in zip(memories, (*inputs, addend)):
        memory.copy_from(values)
    *sources, placed_addend = memories
    interval = oracle.expected(inputs, axis, mode.alg, post_ops=[pl.BinaryOp("add", addend)])

    desc, attr = pl.MemoryDesc(shape, "f32", result), pl.Attr(post_ops=[pl.BinaryOp("add", placed_addend.desc)])
    first = descriptor(engine, EVERY, [each.desc for each in sources], desc, axis, mode.alg, attr)
    for pd in with_successors(first):
        buffer = np.full(desc.size // 4, np.nan, np.float32)
        out = pl.Memory(desc, engine, buffer=buffer)
        primitive = (pl.SoftmaxForward if mode.is_forward else pl.SoftmaxBackward)(pd)
        primitive(*sources, out, post_op_args={0: placed_addend})
        oracle.assert_within(out.numpy(), interval, pd.impl_name)
        assert np.count_nonzero(buffer) == addend.size


@pytest.mark.engines("cpu")
def test_a_blocked_tensor_is_read_where_its_tag_says(engine):
    x = noise((2, 19, 3))
    blocks = np.pad(x, [(0, 0), (0, 5), (0, 0)]).reshape(2, 3, 8, 3).transpose(0, 1, 3, 2).copy()
    source = pl.Memory(pl.MemoryDesc(x.shape, "f32", "aBc8b"), engine, buffer=blocks)
    result = pl.softmax(source, axis=1, out=np.full_like(x, np.nan))
    oracle.assert_softmax(result, x, axis=1, alg=FORWARD.alg)
