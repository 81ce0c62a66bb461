"""Layouts that have kernels or accesses of their own: narrow slabs, crossed operands, blocks, and a shared bias."""

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.chains import tensor_op
from tests.support.guarded import OTHER_BYTE, Tagged, guarded, shifted
from tests.support.maps import Softmax, check_map
from tests.support.optional import slow_on_gpus
from tests.support.row_calls import backward_call, check_call, labels_for, pre_ops_for
from tests.support.runner import EVERY, check, descriptor
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, LOG_FORWARD, ZEROING_FORWARD, noise
from tests.support.views import VIEWS, within

TUNED = {"cpu": "jit", "sycl": ":columns", "cuda": ":columns"}


def transposed(array):
    return np.asfortranarray(array)


@pytest.mark.every_isa
@pytest.mark.parametrize(
    ("shape", "mode", "dtype"),
    [
        ((701, 2, 2), FORWARD, "f32"),
        slow_on_gpus((333, 3, 3), BACKWARD, "bf16"),
        slow_on_gpus((67, 16, 4), LOG_FORWARD, "f16"),
        slow_on_gpus((41, 21, 7), ZEROING_FORWARD, "bf16"),
        ((19, 5, 33), LOG_BACKWARD, "f32"),
        ((5, 300, 6), BACKWARD, "f32"),
        slow_on_gpus((3, 701, 14), LOG_FORWARD, "bf16"),
        slow_on_gpus((3, 2001, 3), FORWARD, "bf16"),
        ((1, 40001, 2), LOG_FORWARD, "f32"),
        ((3, 37, 169), FORWARD, "f16"),
        ((2, 3001, 100), BACKWARD, "bf16"),
    ],
    ids=str,
)
def test_slabs_of_a_few_columns(tuned, shape, mode, dtype):
    inputs, impl = mode.inputs(shape, 1, dtype), TUNED[tuned.device.engine]
    check(tuned, impl, *inputs, axis=1, alg=mode.alg, first_only=True)
    check(tuned, impl, *inputs, axis=1, alg=mode.alg, first_only=True, in_place=True)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("shape", [(35, 4, 3), (9, 37, 3), (2, 700, 2)], ids=str)
def test_slabs_with_options_and_in_every_primitive(tuned, shape):
    x, impl = noise(shape, "bf16"), TUNED[tuned.device.engine]
    chain = [tensor_op("mul", shape, [1]), tensor_op("add", shape, [0, 1, 2]), pl.SumOp(0.5)]
    check(tuned, impl, x, axis=1, out=noise(shape, seed=1), post_ops=chain, first_only=True)
    check_call(tuned, impl, pl.log_softmax, x.swapaxes(1, 2), **pre_ops_for(x.swapaxes(1, 2)))
    check_call(tuned, impl, pl.logsumexp, x, 1)
    check_call(tuned, impl, pl.cross_entropy_backward, x, labels_for(x, 1), 1.0, axis=1)
    check(tuned, impl, shifted(x, 1), axis=1, out=within(x, (0, 0, 1), (1, 1, 1)), first_only=True)


@pytest.mark.every_isa
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        slow_on_gpus((40, 128), "bf16"),
        ((37, 50), "f32"),
        pytest.param((24, 9000), "f32", marks=pytest.mark.full),
        pytest.param((150, 4100), "bf16", marks=pytest.mark.full),
        ((8, 5, 16), "f16"),
    ],
    ids=str,
)
def test_operands_that_disagree_on_the_contiguous_axis(tuned, shape, dtype):
    (x,), (y, dy) = FORWARD.inputs(shape, dtype=dtype), BACKWARD.inputs(shape, dtype=dtype)
    check(tuned, EVERY, x, out=transposed(x), first_only=True)
    chain = [tensor_op("mul", shape, [0]), pl.SumOp(0.5)]
    check(tuned, EVERY, transposed(x), out=noise(shape, seed=1), post_ops=chain, first_only=True)
    check(tuned, EVERY, y, transposed(dy), in_place=True, first_only=True)


@pytest.mark.parametrize("view", ["every third element", "axis reversed"])
def test_no_view_is_left_to_the_reference(engine, view):
    x = VIEWS[view](noise((6, 37)))
    for function, axis in (pl.softmax, 0), (pl.softmax, 1), (pl.logsumexp, (0, 1)):
        assert "ref" not in pl.explain(function, x, axis, engine=engine).impl_name


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize(
    ("tags", "shape", "axis", "mode"),
    [
        (("aBcd16b", "aBcd16b"), (2, 19, 8, 8), 1, FORWARD),
        (("aBcd16b", "aBcd16b"), (2, 64, 5, 3), 1, BACKWARD),
        (("aBcd8b", "aBcd8b"), (3, 19, 5, 37), 3, LOG_FORWARD),
        (("aBcd16b", "abcd"), (3, 19, 5, 2), 1, LOG_BACKWARD),
        (("acdb", "aBcd8b"), (3, 1, 5, 2), (1, 2), FORWARD),
        (("ABcd4b8a2b", "ABcd4b8a2b"), (3, 19, 5, 2), 0, ZEROING_FORWARD),
        (("aB16b", "aB16b"), (2, 70001), 1, FORWARD),
    ],
    ids=str,
)
def test_blocked_layouts_on_a_gpu(tuned, tags, shape, axis, mode):
    """A post-op would turn the padding into something else, and its operand has none to read."""
    inputs, addend = mode.inputs(shape, axis), noise([extent if dim == 1 else 1 for dim, extent in enumerate(shape)])
    sources, placed = [guarded(Tagged(each, tags[0]), tuned) for each in inputs], guarded(addend, tuned)
    out = guarded(Tagged(inputs[0], tags[1]), tuned, np.nan, OTHER_BYTE)
    attr = pl.Attr(post_ops=[pl.BinaryOp("add", placed.desc)])
    pd = descriptor(tuned, None, [each.desc for each in sources], out.desc, axis, mode.alg, attr)
    assert pd.impl_name.endswith(":blocked")
    assert pd.next_impl() is None
    primitive = (pl.SoftmaxForward if mode.is_forward else pl.SoftmaxBackward)(pd)
    primitive(*(each.memory for each in (*sources, out)), post_op_args={0: placed.memory})
    interval = oracle.expected(inputs, axis, mode.alg, post_ops=[pl.BinaryOp("add", addend)])
    oracle.assert_within(out.result(), interval, pd.impl_name)


def test_a_large_bias_serves_the_batch_chunk_by_chunk(tuned):
    x = noise((3, 2, 264, 520), "bf16")
    check_call(tuned, ":rows", pl.softmax, x, bias=noise((1, *x.shape[1:]), seed=1))


@pytest.mark.parametrize("shape", [(3, 5, 37), (9, 3, 5), (3, 2, 700)], ids=str)
def test_a_shared_bias_gets_its_gradient_in_place_too(tuned, shape):
    x = noise(shape)
    options = pre_ops_for(x, ("scale", "causal"))
    function, y, dy = backward_call(pl.softmax, x, **options)
    for bias_shape in (1, *shape[1:]), (shape[0], 1, 1):
        check_call(tuned, ":rows", function, y, dy, in_place=1, diff_bias=noise(bias_shape), **options)


@pytest.mark.every_isa
@pytest.mark.parametrize("shape", [(5, 64), slow_on_gpus((7, 1001)), slow_on_gpus((33, 4)), (3, 40, 24)], ids=str)
def test_neighbours_that_share_a_block_of_draws_get_their_own(tuned, shape):
    dropout = pl.Dropout(0.4, 2**40 + 7, 2**35 + 1, np.zeros(shape, np.uint8))
    check_map(tuned, Softmax(), noise(shape, "bf16"), dropout=dropout)


@pytest.mark.every_isa
@pytest.mark.engines("cpu")
@pytest.mark.parametrize(("shape", "dtype"), [((38, 2, 4), "f64"), ((38, 4, 4), "f32"), ((38, 8, 2), "f32")], ids=str)
def test_interleaved_columns_are_no_neighbours_to_dropout(tuned, shape, dtype):
    check_map(tuned, Softmax(), noise(shape, dtype), dropout=pl.Dropout(0.4, 7, 1))
