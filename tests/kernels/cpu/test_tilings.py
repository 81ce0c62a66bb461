"""Each size class and access of the cpu engine's JIT, at each instruction set, on both sides of its limits."""

import copy
import functools
from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from primlet.engines.engine import runtime_of
from tests.support import oracle
from tests.support.guarded import shifted
from tests.support.pages import between_guard_pages
from tests.support.runner import check, descriptor, plan_of
from tests.support.samples import BACKWARD, FORWARD, LOG_FORWARD, noise
from tests.support.schedules import dense_descriptor

pytestmark = [pytest.mark.engines("cpu"), pytest.mark.every_isa]
each_direction = pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)


@functools.cache
def class_limits(engine, mode):
    """For each kernel, the shortest and the longest row that it takes."""
    lengths = {}
    for length in (*range(1, 270), 511, 2048, 2049, 2100, 4100):
        kernel = plan_of(dense_descriptor(engine, "jit:rows", (67, length), mode)).launches[0].kernel
        lengths.setdefault(kernel, []).append(length)
    return sorted({length for each in lengths.values() for length in (each[0], each[-1])})


@each_direction
def test_the_ends_of_every_size_class_in_place(engine, mode):
    for length in class_limits(engine, mode):
        check(engine, "jit:rows", *mode.inputs((67, length)), in_place=True)


@pytest.mark.parametrize("length", [2, 3, 10, 300])
def test_every_row_count_is_covered_once(engine, length):
    """A sum reads the output, so it shows a row that two units both write."""
    for rows in (*range(1, 36), 63, 64, 65, 127, 129, 145):
        x = noise((2, rows + 1, length))[:, :rows]
        check(engine, "jit:rows", x, out=noise(x.shape, seed=1), post_ops=[pl.SumOp(scale=2.0)])


@pytest.mark.parametrize("length", [3, 21, 40])
def test_every_column_count_is_covered_once(engine, length):
    for columns in (2, 3, 7, 15, 16, 17, 31, 33, 63, 64, 65, 79, 80, 81, 129):
        x = noise((2, length, columns))
        check(engine, "jit:columns", x, axis=1, out=noise(x.shape, seed=1), post_ops=[pl.SumOp(scale=2.0)])


VIEWS = {
    "every other element": lambda x: x[..., ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "every other column": lambda x: x.transpose(0, 2, 1)[:, ::2],
    "broadcast along the axis": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "broadcast rows": lambda x: np.broadcast_to(x[:, :1], x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("length", [6, 600])
def test_views_with_odd_strides(engine, view, length):
    check(engine, "jit", VIEWS[view](noise((2, 37, length))), first_only=True)


BLOCKED = [
    ((2, 19, 3, 5), "aBcd16b", 1),
    ((2, 600, 1, 3), "aBcd16b", 1),
    ((2, 1, 3, 5), "aBcd8b", 1),
    ((2, 19, 3, 5), "aBcd8b", 3),
    ((2, 70, 40, 2), "aBcd16b", 2),
    ((6, 5, 2, 3), "Abcd4a", (2, 3)),
]


@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
@pytest.mark.parametrize(("dims", "tag", "axis"), BLOCKED, ids=str)
def test_blocked_layouts_ignore_padding_and_write_zeros_to_it(engine, mode, dims, tag, axis):
    desc, inputs, bias = pl.MemoryDesc(dims, "f32", tag), mode.inputs(dims, axis), noise((1, dims[1], 1, 1), seed=3)
    buffers = [np.full(desc.size // 4, np.nan, np.float32) for _ in range(len(inputs) + 2)]
    *sources, output, model = (pl.Memory(desc, engine, buffer=buffer) for buffer in buffers)
    model.copy_from(np.ones(dims))
    is_padding = buffers[-1] == 0
    for source, values, buffer in zip(sources, inputs, buffers):
        source.copy_from(values)
        buffer[is_padding] = np.nan

    attr = pl.Attr(post_ops=[pl.BinaryOp("add", pl.MemoryDesc.of(bias))])
    pd = descriptor(engine, None, [desc] * len(inputs), desc, axis, attr=attr)
    assert pd.impl_name == "jit:blocked"
    primitive = (pl.SoftmaxForward if mode.is_forward else pl.SoftmaxBackward)(pd)
    primitive(*sources, output, post_op_args={0: between_guard_pages(bias, at_end=True)})
    expected = oracle.expected(inputs, axis, mode.alg, np.dtype("f4"), post_ops=[pl.BinaryOp("add", bias)])
    oracle.assert_within(output.numpy(), expected, pd.impl_name)
    assert not buffers[-2][is_padding].any()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("at_end", [False, True], ids=["start", "end"])
def test_nothing_beyond_either_end_of_a_tensor_is_touched(engine, dtype, at_end):
    shapes = [(1, 1), (1, 3), (67, 3), (67, 9), (67, 35), (3, 301), (2, 5001)]
    for shape, axis in [*((shape, 1) for shape in shapes), ((3, 67), 0), ((40, 67), 0)]:
        x, y = (between_guard_pages(noise(shape, dtype), at_end=at_end) for _ in range(2))
        pl.softmax(x, axis, out=y, engine=engine, impl="jit")
        pl.softmax_backward(y, x, axis, out=x, engine=engine, impl="jit")
        np.testing.assert_allclose(y.astype(np.float64).sum(axis), 1, rtol=0.01)


@pytest.fixture
def restored_threads():
    yield
    pl.set_num_threads(None)


@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize("mode", [FORWARD, LOG_FORWARD, BACKWARD], ids=str)
@pytest.mark.parametrize("shape", [(4099, 35), (131, 1001), (1, 200001), (2, 300001), (1, 9001, 67)], ids=str)
def test_the_bits_depend_on_neither_the_thread_count_nor_the_address(engine, mode, shape):
    inputs, results = mode.inputs(shape, axis=1), set()
    for threads in (1, 2, 3, 7):
        pl.set_num_threads(threads)
        moved = [shifted(each, threads) for each in inputs]
        results.add(check(engine, "jit", *moved, axis=1, alg=mode.alg, first_only=True).tobytes())
    assert len(results) == 1


@each_direction
def test_the_bits_do_not_depend_on_how_columns_are_spread_over_cores(engine, mode):
    inputs, results = mode.inputs((100, 1001), axis=0), set()
    for cores in (1, 24):
        runtime = copy.copy(runtime_of(engine))
        runtime.device = replace(runtime.device, compute_units=cores)
        results.add(check(pl.Engine(runtime), "jit:columns", *inputs, axis=0).tobytes())
    assert len(results) == 1


def test_addresses_need_not_be_multiples_of_the_element_size(engine):
    x = noise((5, 300))
    odd = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    odd[...] = x
    assert pl.softmax(odd, out=odd, engine=engine, impl="jit").tobytes() == pl.softmax(x, engine=engine).tobytes()
