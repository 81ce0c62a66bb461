"""What the one-line functions take and give. The kernels' accuracy is tested with the kernels."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import primlet as pl

X, DY = np.random.default_rng(0).standard_normal((2, 4, 16), np.float32)
Y = special.softmax(X.astype(np.float64), -1)
P = [0.09003057317038046, 0.24472847105479764, 0.6652409557748218]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def gradient(dy):
    return Y * (dy - (Y * dy).sum(-1, keepdims=True))


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (pl.softmax, [X], Y),
        (pl.log_softmax, [X], np.log(Y)),
        (pl.softmax_backward, [Y, DY], gradient(DY)),
        (pl.log_softmax_backward, [np.log(Y), DY], DY - Y * DY.sum(-1, keepdims=True)),
    ],
)
def test_each_function_gives_a_new_array_or_fills_out_or_works_in_place(engine, function, inputs, expected):
    inputs = [each.astype(np.float32) for each in inputs]
    first, second = (function(*inputs, engine=engine) for _ in range(2))
    assert (type(first), first.dtype) == (np.ndarray, np.float32)
    assert not np.shares_memory(first, second)
    assert_allclose(first, expected, rtol=1e-5, atol=1e-6)
    for out in (np.empty_like(X), inputs[-1]):
        assert function(*inputs, out=out, engine=engine) is out
        assert_array_equal(out, second)


def test_a_repeated_call_takes_new_data_scales_and_operands(engine):
    for x, weights, scale in ((X, DY[0], 2.0), (DY, X[0], 0.25)):
        chain = [pl.BinaryOp("mul", weights), pl.EltwiseOp("linear", scale, 9)]
        result = pl.softmax(x, result_scale=scale, post_ops=chain, dst_scale=scale + 1, engine=engine)
        assert_close(result, (special.softmax(x.astype(float), -1) * scale * weights * scale + 9) / (scale + 1))


def test_calls_that_differ_in_one_option_are_not_mistaken_for_each_other():
    cases = [
        ({}, Y),
        ({"axis": 0}, special.softmax(X.astype(float), 0)),
        ({"result_scale": 2}, Y * 2),
        ({"dst_scale": 2}, Y / 2),
        ({"post_ops": [pl.BinaryOp("mul", DY)]}, Y * DY),
        ({"post_ops": [pl.BinaryOp("max", DY)]}, np.maximum(Y, DY)),
        ({"post_ops": [pl.PreluOp(DY)]}, Y),
        ({"post_ops": [pl.EltwiseOp("linear", 2, 0)]}, Y * 2),
        ({"post_ops": [pl.EltwiseOp("linear", 3, 0)]}, Y * 3),
    ]
    for options, expected in cases * 2:
        assert_close(pl.softmax(X, **options), expected)


@pytest.mark.parametrize(
    ("given", "result"),
    [
        *((each, each) for each in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2)),
        *((each, np.float32) for each in (np.bool_, np.int8, np.uint8, np.int16, np.uint16)),
        *((each, np.float64) for each in (np.int32, np.uint32, np.int64, np.uint64)),
    ],
)
def test_floats_keep_their_type_and_integers_promote(given, result):
    y = pl.softmax(np.ones(4, given))
    assert (y.dtype, y.tolist()) == (result, [0.25] * 4)


@pytest.mark.parametrize("dtype", ["f16", np.float16, np.dtype("float16")])
def test_the_result_type_is_that_of_out_and_else_dtype(dtype):
    assert pl.softmax(X, dtype=dtype).dtype == pl.softmax_backward(X, X, dtype=dtype).dtype == np.float16
    assert_close(pl.softmax(X, dtype=dtype, out=np.empty(X.shape)), Y)


def test_onednns_example_of_the_order_of_scales_and_post_ops():
    options = {"result_scale": 8, "post_ops": [pl.EltwiseOp("linear", 0.5, 2)], "dst_scale": 0.25, "dtype": "u8"}
    assert pl.softmax(np.float32([1, 2, 3, 4]), **options).tolist() == [9, 9, 12, 18]


@pytest.mark.parametrize(
    ("x", "expected"),
    [([1, 2, 3], P), ((1.0, 2.0, 3.0), P), (range(3), P), ([[1, 2, 3]], [P]), (2.0, 1.0), (np.float32(2), 1.0)],
)
def test_lists_and_scalars_go_through_numpy(x, expected):
    assert type(pl.softmax(x)) is (np.ndarray if np.ndim(x) else np.asarray(x).dtype.type)
    assert_close(pl.softmax(x), expected)


@pytest.mark.parametrize("axis", [-1, 0, ()])
def test_a_0_d_array_is_a_row_of_one(engine, axis):
    y = pl.softmax(np.array(2, np.float32), axis, engine=engine)
    assert (y.shape, y.item()) == ((), 1.0)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (4, 0, 0)])
def test_an_empty_array_gives_an_empty_one(engine, shape):
    x = np.empty(shape, np.float32)
    for axis in range(x.ndim):
        fused = pl.log_softmax(x, axis, post_ops=[pl.BinaryOp("add", x)], dst_scale=2, engine=engine)
        assert fused.shape == pl.softmax_backward(x, x, axis, engine=engine).shape == shape


@pytest.mark.parametrize("axis", [0, -2, np.int32(2), (1,), (1, 2), (2, 0), (-1, 0, 1), ()])
def test_axes_mean_what_they_do_in_scipy(axis):
    x = X.reshape(4, 2, 8)
    assert_close(pl.softmax(x, axis), special.softmax(x.astype(float), axis))


@pytest.mark.parametrize(("inf_as_zero", "value"), [(False, np.nan), (True, 0), (np.True_, 0)])
def test_inf_as_zero_decides_a_fully_masked_row(inf_as_zero, value):
    assert_array_equal(pl.softmax([[-np.inf, -np.inf], [0, 0]], inf_as_zero=inf_as_zero), [[value] * 2, [0.5] * 2])


def test_the_result_is_dense_in_the_order_of_the_input():
    assert pl.softmax(X.T[::2]).flags.f_contiguous
    assert pl.softmax(X[::-1, ::2]).flags.c_contiguous


@pytest.mark.parametrize("operand", [DY, DY[0], DY[:, :1], DY[:1], np.float32(3), 3, DY[0].tolist()])
def test_operands_and_gradients_broadcast(operand):
    assert_close(pl.softmax(X, post_ops=[pl.BinaryOp("mul", operand)]), Y * operand)
    dx = pl.softmax_backward(Y.astype(np.float32), operand)
    assert_allclose(dx, gradient(np.asarray(operand)), rtol=1e-5, atol=1e-6)
    assert (dx.shape, dx.dtype) == (X.shape, np.float32)


@pytest.mark.parametrize(
    ("dtype", "options"), [("f8", {}), ("i4", {}), ("f4", {"dtype": "f64"}), ("f4", {"out": np.empty(1)})]
)
def test_a_python_operand_keeps_its_precision_when_the_arithmetic_is_f64(dtype, options):
    assert pl.softmax(np.zeros(1, dtype), post_ops=[pl.BinaryOp("mul", 0.1)], **options).tolist() == [0.1]


@pytest.mark.filterwarnings("error")
def test_a_python_operand_beyond_f32_is_an_infinity():
    assert_array_equal(pl.softmax(X, post_ops=[pl.BinaryOp("add", -1e300)]), -np.inf)


def test_a_chain_may_be_any_iterable_and_a_sum_reads_out():
    out = np.ones_like(X)
    pl.softmax(X, out=out, post_ops=iter([pl.SumOp(2), pl.BinaryOp("select", -1, condition=X > 0)]))
    assert_close(out, np.where(X > 0, Y + 2, -1))


def test_a_memory_gives_a_memory_on_its_engine(engine):
    x = pl.Memory(pl.MemoryDesc.of(X), engine)
    x.copy_from(X)
    y = pl.softmax(x)
    assert (type(y), y.engine, y.desc) == (pl.Memory, engine, x.desc)
    assert_close(y.numpy(), Y)


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    y = pl.softmax(torch.from_numpy(X), dtype=torch.float64, post_ops=[pl.BinaryOp("mul", 2)])
    assert (type(y), y.dtype) == (torch.Tensor, torch.float64)
    assert_close(y.numpy(), 2 * Y)


@pytest.mark.parametrize("number", [float, np.float16, np.float64])
def test_a_loss_scale_that_has_overflowed_gives_a_gradient_that_is_not_finite(number):
    logits, labels = np.zeros((2, 4), np.float32), np.array([1, -100])
    gradient = pl.cross_entropy_backward(logits, labels, number("inf"))
    assert not np.isfinite(gradient[0]).any()
    assert not gradient[1].any()
