"""Numbers as operands and as results, options that are equal but differ, and arguments that would be misread."""

import numpy as np
import pytest

import primlet as pl
from primlet.compat import migraphx, tvm
from primlet.engines.engine import runtime_of
from tests.support.number_types import TYPES, exactly
from tests.support.optional import import_peer
from tests.support.results import array, assert_same, on, result_of

SMALL, ZEROS = array("f2", 1e-3), np.zeros((2, 3), "f4")
BF16 = TYPES["bf16"].type


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        (pl.binary, (SMALL, 65536.0, "mul"), {}),
        (pl.binary, (65536, SMALL, "mul"), {}),
        (pl.binary, (SMALL, [65536.0], "mul"), {}),
        (pl.binary, (SMALL, 2**70, "mul"), {"post_ops": [pl.BinaryOp("div", 2**54)]}),
        (pl.eltwise, (SMALL, "relu"), {"post_ops": [pl.BinaryOp("mul", 65536.0)]}),
        (pl.eltwise, (-SMALL, "relu"), {"alpha": 1, "post_ops": [pl.PreluOp(-65536.0)]}),
        (pl.eltwise_backward, (SMALL / 2, 65536.0, "square"), {}),
    ],
)
def test_a_python_number_is_not_narrowed_to_f16(engine, function, arguments, options):
    assert_same(result_of(engine, function, *arguments, **options), array("f2", 65.56))


def test_nor_is_a_gradient_that_is_a_number(engine):
    y, x = np.log(array("f2", 0.5, 0.25, 0.25)), array("f2", 0, 0)
    expected = 65536 * (1 - 3 * np.exp(exactly(y)))
    np.testing.assert_allclose(result_of(engine, pl.log_softmax_backward, y, 65536.0), expected, rtol=2**-10)
    assert result_of(engine, pl.softmax_backward, x + 0.5, [70000.0, 69000.0]).tolist() == [250, -250]
    assert result_of(engine, pl.logsumexp_backward, x, 0.7, 65536.0).tolist() == [32768, 32768]
    assert result_of(engine, pl.cross_entropy_backward, x, 0, 65536.0).tolist() == [-32768, 32768]


@pytest.mark.parametrize(
    ("shape", "axis", "impl"), [((5, 77), 1, "rows"), ((77, 37), 0, "columns"), ((2, 70001), 1, None)], ids=str
)
def test_a_gradient_may_be_f32_beside_a_narrow_softmax(engine, shape, axis, impl):
    random = np.random.default_rng(0)
    y, dy = random.uniform(0, 2 / shape[axis], shape).astype(BF16), random.normal(size=shape).astype("f4")
    expected = exactly(y) * (dy - (exactly(y) * dy).sum(axis, keepdims=True))
    actual = result_of(engine, pl.softmax_backward, y, dy, axis, dtype="f32", impl=impl)
    assert (abs(actual - expected) <= 64 * 2**-23 * exactly(y) * (abs(dy) + 1)).all()


def test_a_python_number_keeps_its_digits_beside_f64(engine):
    actual = result_of(engine, pl.binary, array("f8", 1), 0.1, "mul", post_ops=[pl.BinaryOp("add", 0.2)])
    assert actual.tolist() == [0.1 + 0.2]


def test_a_comparison_rounds_a_python_number_as_numpy_does(engine):
    assert result_of(engine, pl.binary, array("f2", 0.1, 0.2), 0.1, "eq").tolist() == [1, 0]


@pytest.mark.engines("sycl", "cuda")
def test_a_number_needs_no_memory_on_the_device(engine, monkeypatch):
    x, out = on(engine, [array("f4", 1, 2), array("f4", np.nan, np.nan)])
    monkeypatch.setattr(runtime_of(engine), "allocate", lambda *_: pytest.fail("the call allocated"))
    for number in 2.0, 3, np.float32(5), 7.0:
        pl.binary(x, number, "mul", post_ops=[pl.BinaryOp("add", number)], out=out)
        assert out.numpy().tolist() == [2 * number, 3 * number]


@pytest.mark.parametrize("kind", [float, np.float16, np.float32, BF16], ids=lambda kind: kind.__name__)
def test_a_negative_zero_after_a_positive_one(engine, kind):
    x = array("f4", 1)
    for zero in map(kind, (0.0, -0.0, 0.0)):
        expected = array("f4", zero)
        assert_same(result_of(engine, pl.threshold, x, 2, zero), expected)
        assert_same(result_of(engine, pl.eltwise, x, "threshold", alpha=2, beta=zero), expected)
        assert_same(result_of(engine, pl.binary, x, zero, "mul"), expected)
        assert_same(result_of(engine, pl.softmax, x, post_ops=[pl.EltwiseOp("threshold", 2, zero)]), expected)


@pytest.mark.parametrize(
    ("call", "sound", "equal"),
    [
        (lambda axis: pl.softmax(ZEROS, axis), (1,), (1.0,)),
        (lambda axis: pl.logsumexp(ZEROS, axis), 1, 1.0),
        (lambda axis: pl.softmax_backward(ZEROS, ZEROS, axis), (0, 1), (0, 1.0)),
        (lambda axis: pl.cross_entropy(ZEROS, np.zeros(2, int), axis), 1, 1.0),
        (lambda index: pl.cross_entropy(ZEROS, np.zeros(2, int), ignore_index=index), 1, 1.0),
        (lambda flag: pl.softmax(ZEROS, causal=flag), True, 1.0),
        (lambda alpha: pl.eltwise(ZEROS, "elu", alpha=alpha), 1, 1 + 0j),
        (lambda axis: tvm.softmax_forward(ZEROS, ZEROS.copy(), axis), 1, 1.0),
        (lambda axis: migraphx.softmax(None, ZEROS, axis), 1, 1.0),
    ],
)
def test_a_bad_option_is_refused_after_a_sound_one_that_equals_it(call, sound, equal):
    for _ in range(2):
        call(sound)
    with pytest.raises(pl.InvalidArgumentError, match="must be"):
        call(equal)


@pytest.mark.parametrize("function", [pl.softmax, pl.log_softmax, pl.logsumexp])
@pytest.mark.parametrize("bias", [[True, True, False], array("?", 1, 1, 0), True], ids=["list", "array", "number"])
def test_a_mask_given_as_a_bias_is_refused(engine, function, bias):
    with pytest.raises(pl.InvalidArgumentError, match="pass it as mask"):
        function(ZEROS, bias=bias, engine=engine)


def test_a_pd_refuses_it_too(engine):
    desc, attr = pl.MemoryDesc.of(ZEROS), pl.Attr(pre_ops=pl.PreOps(bias=pl.MemoryDesc((1, 3), "boolean")))
    with pytest.raises(pl.InvalidArgumentError, match="pass it as mask"):
        pl.SoftmaxForward.pd(engine, desc, desc, attr=attr)


@pytest.mark.parametrize(("function", "rest"), [(pl.cross_entropy, ()), (pl.cross_entropy_backward, (1.0,))])
@pytest.mark.parametrize("kind", [list, np.array], ids=["list", "array"])
def test_labels_on_the_host_are_checked_on_every_engine(engine, function, rest, kind):
    for logits in ZEROS, on(engine, ZEROS):
        for _ in range(2):
            function(logits, kind([0, 2]), *rest, engine=engine)
        for label in 3, -1:
            with pytest.raises(pl.InvalidArgumentError, match=f"a label is {label} but must be from 0 to 2"):
                function(logits, kind([0, label]), *rest, engine=engine)


def test_a_full_reduction_of_a_numpy_array_is_a_numpy_scalar(engine):
    for _ in range(3):
        total, loss = pl.logsumexp(ZEROS[0], engine=engine), pl.cross_entropy(ZEROS, np.zeros(2, int), engine=engine)
        assert (type(total), type(loss)) == (np.float32, np.float32)
        assert round(total, 2) == round(loss, 2) == np.float32(1.1)
    assert pl.logsumexp(ZEROS[0], out=(out := np.empty((), "f4")), engine=engine) is out
    assert pl.logsumexp(ZEROS[0], keepdims=True, engine=engine).shape == (1,)


def test_one_of_a_tensor_stays_a_tensor():
    torch = import_peer("torch")
    assert [type(pl.logsumexp(torch.zeros(3))) for _ in range(2)] == [torch.Tensor] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.eltwise(ZEROS, "sillu"), "^bad algorithm: the function 'sillu' .* the nearest is 'silu'"),
        (lambda: pl.eltwise(ZEROS, "tanhh"), "^bad algorithm: the function 'tanhh' .*;.* 'tanh'"),
        (lambda: pl.eltwise([1, 2], "exp"), "^unsupported datatype: the data is s64"),
        (lambda: pl.threshold(ZEROS, None, 1), "^t is None"),
        (lambda: pl.threshold(ZEROS, 1, None), "^v is None"),
        (lambda: pl.threshold_backward(ZEROS, ZEROS, None), "^t is None"),
        (lambda: pl.powi(ZEROS, None), "^n is None"),
        (lambda: pl.binary(np.arange(2), 2**70, "add"), "more than 64 bits; pass it as a float"),
    ],
)
def test_a_message_names_the_cause(call, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        call()
