"""oneDNN itself as a second oracle, for what descriptors, scales and post-ops mean.

Its functions are less accurate than ours, so these tests settle meaning and order; tests/kernels holds the bounds.
"""

import itertools
import re

import numpy as np
import pytest

import primlet as pl
from tests.support import onednn
from tests.support.chains import eltwise, tensor_op
from tests.support.functions import BINARY, ELTWISE
from tests.support.number_types import TYPES, exactly
from tests.support.oracle import ACCURATE, LOG
from tests.support.runner import EVERY, check
from tests.support.samples import BACKWARD, LOG_BACKWARD, noise

SHAPE = (3, 7, 5)
EXTENTS = (3, 19, 5, 2, 7, 2, 3, 2, 2, 3, 2, 2)


def layout_of(desc):
    return onednn.Layout(desc.strides, desc.padded_dims, desc.blocks, desc.size)


def assert_agree(x, dtype="f32", **options):
    """Integers may differ by one where a value lies near a tie."""
    theirs = exactly(onednn.softmax(x, TYPES[dtype], 1, **options))
    for ours in exactly(check(pl.Engine("cpu"), EVERY, x, axis=1, dtype=dtype, **options)):
        if dtype == "f32":
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6 * bool(options.get("post_ops")))
        else:
            assert abs(ours - theirs).max() <= 1
            assert (ours != theirs).mean() < 0.03


@pytest.mark.parametrize(
    "extents",
    [EXTENTS, (70, 1, 33, *EXTENTS[3:]), (1,) * 12, (2, 0, *EXTENTS[2:])],
    ids=["odd", "over a block", "ones", "empty"],
)
def test_every_tag_gives_the_same_layout(extents):
    assert len(onednn.tags()) > 500
    ours, theirs = {}, {}
    for tag in onednn.tags():
        dims = extents[: len(re.match("[a-zA-Z]+", tag)[0])]
        ours[tag], theirs[tag] = layout_of(pl.MemoryDesc(dims, "bf16", tag)), onednn.layout(dims, "bf16", tag)
    assert {tag: (ours[tag], theirs[tag]) for tag in ours if ours[tag] != theirs[tag]} == {}


@pytest.mark.parametrize(
    ("dims", "strides"),
    [
        ((2, 3), (8, 1)),
        ((2, 3), (1, 4)),
        ((2, 3), (9, 2)),
        ((1, 3), (50, 1)),
        ((2, 1, 3), (3, 99, 1)),
        ((0, 3), (3, 1)),
    ],
)
def test_explicit_strides_give_the_same_size(dims, strides):
    assert layout_of(pl.MemoryDesc(dims, "f32", strides=strides)) == onednn.layout(dims, "f32", strides=strides)


@pytest.mark.parametrize("tag", ["acdb", "cdba", "aBcd8b", "ABcd16a16b", "ABcd8b16a2b", "ABcd4b16a4b", "Acdb16a"])
def test_a_memory_holds_the_bytes_of_a_reorder(tag):
    values = noise(EXTENTS[:4])
    theirs = onednn.reordered(values, tag)
    ours = np.full_like(theirs, np.nan)
    pl.Memory(pl.MemoryDesc(values.shape, "f32", tag), buffer=ours).copy_from(values)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("alg", [ACCURATE, LOG])
def test_forward(alg):
    assert_agree(noise(SHAPE, spread=1), alg=alg)


@pytest.mark.parametrize("mode", [BACKWARD, LOG_BACKWARD], ids=str)
def test_backward(mode):
    y, dy = mode.inputs(SHAPE, axis=1)
    for ours in check(pl.Engine("cpu"), EVERY, y, dy, axis=1, alg=mode.alg):
        np.testing.assert_allclose(ours, onednn.softmax_backward(y, dy, 1, mode.alg), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", ELTWISE)
def test_each_eltwise_post_op(name):
    spread = [] if name in ("log", "sqrt", "pow") else [pl.EltwiseOp("linear", 6, -2)]
    assert_agree(noise(SHAPE, spread=1), post_ops=[*spread, eltwise(name)])


@pytest.mark.parametrize(("name", "spans"), list(zip(BINARY, itertools.cycle([(0, 1, 2), (1,), (), (0, 2), (2,)]))))
def test_each_binary_post_op(name, spans):
    steps = [pl.EltwiseOp("linear", 12, -2), pl.EltwiseOp("round")]  # whole numbers, so that comparisons meet ties
    op = tensor_op(name, SHAPE, spans)
    assert_agree(noise(SHAPE, spread=1), post_ops=[*steps, pl.BinaryOp(name, np.ceil(abs(op.operand)))])


@pytest.mark.parametrize(("source", "result"), [("f32", "u8"), ("f32", "s8"), ("s8", "f32"), ("u8", "u8")])
@pytest.mark.parametrize("alg", [ACCURATE, LOG])
def test_scales_surround_the_post_ops_and_integers_saturate(alg, source, result):
    chain = [pl.EltwiseOp("linear", 0.5, 2), tensor_op("mul", SHAPE, [1])]
    assert_agree(noise(SHAPE, source), result, alg=alg, src_scale=8.0, post_ops=chain, dst_scale=0.03)


@pytest.mark.parametrize("flags", ["", "C", "H", "CH", "G", "GCH"])
def test_layer_norm_with_its_statistics_and_gradients(flags):
    """This release has no RMS norm. Under G the statistics are not those of x, so they must be read."""
    x, dy, stats = noise(SHAPE), noise(SHAPE, seed=1), noise(SHAPE[:2], seed=2)
    desc, given = pl.MemoryDesc.of(x), {"mean": stats, "variance": abs(stats)}
    vectors = {
        name: noise(SHAPE[2], seed=ord(flag)) for name, flag in (("weight", "C"), ("bias", "H")) if flag in flags
    }

    def compare(primitive, inputs, layouts):
        ours, theirs = ({name: np.full_like(each, np.nan) for name, each in layouts.items()} for _ in range(2))
        primitive(**inputs, **ours)
        onednn.layer_norm(flags, 0.25, **inputs, **theirs)
        for name in layouts:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-5, atol=2e-5, equal_nan=False, err_msg=name)
        return theirs

    forward = pl.LayerNormForward(pl.LayerNormForward.pd("cpu", desc, desc, eps=0.25, flags=flags))
    if "G" in flags:
        compare(forward, {"src": x, **vectors, **given}, {"dst": x})
    else:
        found = compare(forward, {"src": x, **vectors}, {"dst": x, **given})
        given = {name: found[name] for name in given}
    backward = pl.LayerNormBackward(pl.LayerNormBackward.pd("cpu", desc, desc, desc, eps=0.25, flags=flags))
    gradients = {f"diff_{name}": each for name, each in vectors.items()}
    vectors.pop("bias", None)
    compare(backward, {"src": x, "diff_dst": dy, **vectors, **given}, {"diff_src": x, **gradients})
