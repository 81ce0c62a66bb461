"""A repeated call skips Python's checks, so each of them must hold in C as well."""

import functools
import logging
import sys
import weakref
from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet.primitives.binding import Binding
from primlet.primitives.call_cache import clear_caches
from tests.support.optional import import_peer
from tests.support.samples import noise

X = noise((6, 6))


@pytest.fixture(params=["function", "primitive"])
def softmax(request):
    """Takes (x, out), for arrays laid out as `X`."""
    desc = pl.MemoryDesc.of(X)
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", desc, desc))
    return primitive if request.param == "primitive" else lambda x, out: pl.softmax(x, out=out)


def warm(call, *arrays):
    """Until the call no longer reaches Python's launch."""
    for _ in range(2):
        call(*arrays)
    with mock.patch.object(Binding, "run", side_effect=AssertionError):
        call(*arrays)


def of_kind(kind, values):
    if kind == "torch":
        return import_peer("torch").from_numpy(values.copy())
    return values.copy() if kind == "NumPy" else pl.Memory(pl.MemoryDesc.of(values), buffer=values.copy())


@pytest.mark.parametrize("kind", ["NumPy", "torch", "Memory"])
def test_a_repeat_runs_on_its_own_arrays_and_keeps_none(kind):
    warm(pl.softmax, of_kind(kind, X))
    x = of_kind(kind, X + X)
    references = sys.getrefcount(x)
    result = pl.softmax(x)
    assert type(result) is type(x)
    assert (sys.getrefcount(x), sys.getrefcount(result)) == (references, references)
    np.testing.assert_allclose(result if kind == "NumPy" else result.numpy(), pl.softmax(X + X, impl="ref"), 1e-5)


@pytest.mark.parametrize("kind", ["NumPy", "torch"])
def test_another_layout_or_type_is_not_taken_for_a_repeat(kind):
    x = of_kind(kind, abs(X) * 2.0**-149)
    for other in (x.T, x[:5], x[:, :5], x[None], x.view(of_kind(kind, X.view(np.int32)).dtype)):
        warm(pl.softmax, x)
        np.testing.assert_allclose(pl.softmax(other), pl.softmax(np.asarray(other), impl="ref"), 1e-5)


def test_another_byte_order_is_not_taken_for_a_repeat():
    warm(pl.softmax, X)
    assert pl.softmax(X.astype(X.dtype.newbyteorder())).tobytes() == pl.softmax(X).tobytes()


def test_a_read_only_output_is_refused(softmax):
    out = np.empty_like(X)
    warm(softmax, X, out)
    out.flags.writeable = False
    with pytest.raises(pl.InvalidArgumentError, match="read-only"):
        softmax(X, out)


@pytest.mark.filterwarnings("error")
def test_a_view_that_numpy_exports_as_read_only_is_an_input_but_no_output():
    view, _ = np.broadcast_arrays(X[0].copy(), X[:1])
    np.testing.assert_array_equal(pl.softmax(view), pl.softmax(X[:1]))
    for out in (view, np.frombuffer(bytes(view.nbytes), X.dtype)[None]):  # C gives them one key
        with pytest.raises(pl.InvalidArgumentError, match="read-only"):
            pl.softmax(X[:1], out=out)


def test_overlap_is_refused_unless_in_place(softmax):
    block = np.zeros((13, 6), np.float32)
    warm(softmax, block[:6], block[6:12])
    warm(softmax, block[:6], block[:6])
    first, last = block[:6], block.reshape(-1)[35:71].reshape(6, 6)  # they share one element
    for x, out in (first, last), (last, first):
        with pytest.raises(pl.InvalidArgumentError, match="overlaps"):
            softmax(x, out)


def test_the_gradient_may_replace_dy_but_not_y():
    backward, y, dy = lambda y, dy, out: pl.softmax_backward(y, dy, out=out), X.copy(), X.copy()
    warm(backward, y, dy, dy)
    with pytest.raises(pl.InvalidArgumentError, match="overlaps"):
        backward(y, dy, y)


def test_autograd_is_respected(softmax):
    torch = import_peer("torch")
    x, out = torch.zeros(6, 6, requires_grad=True), torch.zeros(6, 6)
    with torch.no_grad():
        warm(softmax, x, out)
    version = out._version
    softmax(x.detach(), out)
    assert out._version == version + 1
    with pytest.raises(pl.InvalidArgumentError, match="autograd"):
        softmax(x, out)


def test_tensors_that_no_kernel_can_read_are_refused(softmax):
    torch = import_peer("torch")
    x, out = torch.ones(6, 6), torch.zeros(6, 6)
    for other in (torch._neg_view(x), x.to_sparse(), x.to("meta")):
        warm(softmax, x, out)
        with pytest.raises(pl.InvalidArgumentError):
            softmax(other, out)


def test_a_listener_hears_of_a_repeat(softmax, caplog, capsys):
    call = functools.partial(softmax, X, np.empty_like(X))
    warm(call)
    with pl.tracing("profile_exec"):
        call()
    assert ",exec,cpu,softmax,jit:rows," in capsys.readouterr().out
    with caplog.at_level(logging.DEBUG, "primlet"):
        call()
    assert ",exec,cpu,softmax,jit:rows," in caplog.text


def test_a_primitive_repeats_with_new_scales_and_operands():
    desc = pl.MemoryDesc.of(X)
    attr = pl.Attr(scales=("src",), post_ops=[pl.BinaryOp("add", desc)])
    primitive, out = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", desc, desc, attr=attr)), np.empty_like(X)
    warm(lambda: primitive(X, out, src_scale=1.0, post_op_args={0: X}))
    primitive(X, out, src_scale=0.0, post_op_args={0: -X})
    assert (out == -X).all()


MASK, LABELS, BYTES = X > -1, np.arange(6), np.arange(36, dtype=np.int8).reshape(6, 6)
NUMBERS = (
    2.0,
    3,
    -0.0,
    0.1,
    True,
    np.float32(0.1),
    np.int16(-3),
    1e-40,
    1e39,
    np.inf,
    np.nan,
    2**63,
    10**400,
    "2",
    [2.0],
)
INTEGERS = 1, 0, -1, 127, 128, -129, 300, 2**53 + 1, 2**64 - 1, 1.0, 0.5, True, np.int8(5), np.int8(-5)


def with_label(value, dtype=np.int64):
    labels = np.zeros((3, 4), dtype)[:, ::2]
    labels[-1, -1] = value
    return labels


def with_outputs(name, place):
    """A gradient and a bias's in one block, of which the first part is also dy."""
    block = np.stack([X] * 3)
    arrays = {"out": block[1], "diff_bias": block[2]} | {name: block[place]}
    pl.softmax_backward(X, block[0], bias=X, **arrays)
    return block


def dropped(dropout):
    return np.stack(
        [pl.softmax(X, dropout=dropout), np.zeros_like(X) if dropout.mask_out is None else dropout.mask_out]
    )


VARIATIONS = {
    **{
        name: (lambda value, name=name: pl.softmax(X, **{name: value}), NUMBERS)
        for name in ("scale", "temperature", "softcap", "bias", "mask", "result_scale", "dst_scale", "causal")
    },
    "two numbers": (lambda pair: pl.softmax(X, scale=pair[0], softcap=pair[1]), [(2.0, 2.0), (2.0, 3.0), (-1.0, 2.0)]),
    "axis": (lambda axis: pl.softmax(X, axis), [1, 1.0, True, np.int8(1), 0, (0,), [0], (0, 1), (0, 1.0), ((0, 1),)]),
    "dtype": (lambda dtype: pl.softmax(X, dtype=dtype), [None, "f16", np.float64, np.dtype("f2"), float, 0]),
    "alpha": (lambda alpha: pl.eltwise(X, "relu", alpha=alpha), [0.0, np.float32(0), np.float32(-0.0), *NUMBERS[:4]]),
    "long beta": (
        lambda beta: pl.eltwise(np.int64([1]), "linear", alpha=1, beta=beta),
        [2**60 + 1, 2.0**60, *(pl.EltwiseOp("linear", 1, 2**60 + step).beta for step in (1, 2))],
    ),
    "float operand": (lambda value: pl.binary(X, value, "mul"), NUMBERS),
    "first operand": (lambda value: pl.binary(value, X, "sub"), NUMBERS),
    "rounded operand": (lambda value: pl.binary(X, value, "mul", dtype="f64"), NUMBERS),
    "compared operand": (lambda value: pl.binary(np.float16([0.1, 2]), value, "eq"), NUMBERS),
    "integer operand": (lambda value: pl.binary(BYTES, value, "add"), INTEGERS),
    "wide operand": (lambda value: pl.binary(np.uint64([1, 2**63]), value, "add"), INTEGERS),
    "condition": (lambda value: pl.binary(X, -X, "select", condition=value), [1, 0, 2, 0.5, 0.0, True, False, MASK]),
    "post-op": (lambda value: pl.eltwise(BYTES, "relu", post_ops=[pl.BinaryOp("add", value)]), INTEGERS),
    "chain": (
        lambda chain: pl.softmax(X, post_ops=chain),
        [(), [pl.PreluOp(X)], [pl.BinaryOp("add", X)], [pl.BinaryOp("sub", X)], [pl.EltwiseOp("exp")], [X], X, None],
    ),
    "dropout": (
        dropped,
        [pl.Dropout(0.5, 1), pl.Dropout(0.2, 2**64 - 1, 5), pl.Dropout(1, 1), pl.Dropout(0.5, 3, 0, MASK.copy())],
    ),
    "d_loss": (lambda value: pl.cross_entropy_backward(X, LABELS, value), [*NUMBERS, None]),
    "labels": (
        lambda labels: pl.cross_entropy(X.reshape(3, 2, 6), labels),
        [
            *map(with_label, (0, 5, 6, -1, -100, 2**32)),
            *(with_label(value, np.int8) for value in (0, -100, -99)),
            *(with_label(value, np.uint8) for value in (0, 156)),
            *(with_label(value, np.uint64) for value in (0, 2**64 - 100)),
            *(with_label(value, ">i4") for value in (0, 1, 2**24)),
        ],
    ),
    "overlap": (lambda pair: with_outputs(*pair), [(name, at) for name in ("out", "diff_bias") for at in range(3)]),
}


def outcome(call, value):
    try:
        result = call(value)
    except pl.Error as error:
        return type(error), str(error)
    return type(result), result.dtype, result.shape, result.tobytes()


@pytest.mark.parametrize("name", VARIATIONS)
def test_after_any_other_call_it_accepts_and_refuses_what_a_first_call_does(name):
    call, values = VARIATIONS[name]
    first = [clear_caches() or outcome(call, value) for value in values]
    for earlier in values:
        clear_caches()
        outcome(call, earlier)
        assert [outcome(call, value) for value in values * 2] == first * 2, earlier


HITS = {
    "pre-ops": lambda x, n: pl.softmax(x, scale=n, temperature=x[:, :1], mask=x[0].astype(bool), causal=True),
    "number": lambda x, n: pl.binary(x, n, "mul"),
    "integer": lambda x, n: pl.binary(BYTES, int(n), "add"),
    "post-ops": lambda x, n: pl.softmax(x, post_ops=[pl.EltwiseOp("relu"), pl.BinaryOp("add", n), pl.PreluOp(x)]),
    "dropout": lambda x, n: pl.softmax(x, dropout=pl.Dropout(1 / n, int(n), mask_out=np.empty(x.shape, bool))),
    "further output": lambda x, n: pl.softmax_backward(x, x, bias=x[0], diff_bias=x[0].copy()),
    "several passes": lambda x, n: pl.cross_entropy_backward(x, LABELS[: len(x)], n, label_smoothing=0.1),
    "scalar result": lambda x, n: pl.cross_entropy(x, LABELS[: len(x)]),
    "reference": lambda x, n: pl.logsumexp(x, impl="ref"),
}


@pytest.mark.parametrize("name", HITS)
def test_shapes_that_alternate_all_stay_in_c_with_new_values(name):
    clear_caches()
    expected = [HITS[name](abs(X[:rows]), 3.0) for rows in range(1, 7)]
    clear_caches()
    for rows in range(1, 7):
        HITS[name](X[:rows].copy(), 2.0)
    with mock.patch.object(Binding, "run", side_effect=AssertionError):
        for rows in range(1, 7):
            np.testing.assert_array_equal(HITS[name](abs(X[:rows]), 3.0), expected[rows - 1], strict=True)


def test_several_passes_stay_in_c_on_every_engine(engine):
    x, labels = pl.Memory(pl.MemoryDesc.of(X), engine), pl.Memory(pl.MemoryDesc.of(LABELS), engine)
    x.copy_from(X)
    labels.copy_from(LABELS)
    warm(lambda: pl.cross_entropy(x, labels, scale=2.0))
    np.testing.assert_allclose(pl.cross_entropy(x, labels, scale=3.0).numpy(), pl.cross_entropy(3 * X, LABELS), 1e-5)


def test_a_chain_that_is_an_iterator_is_read_each_time():
    chain = iter([pl.EltwiseOp("linear", 0, 7)])
    assert (pl.softmax(X, post_ops=chain) == 7).all()
    assert (pl.softmax(X, post_ops=chain) == pl.softmax(X)).all()


def test_no_argument_is_kept_or_leaked_whether_a_call_runs_or_fails():
    x, labels, scale = X.copy(), LABELS.copy(), float("2.5")
    wrong, chain = labels + 1, [pl.BinaryOp("add", x)]
    counts = []
    for _ in range(3):
        pl.softmax(x, scale=scale, post_ops=chain)
        pl.cross_entropy(x, labels, scale=scale)
        assert outcome(lambda each: pl.cross_entropy(x, each, scale=scale), wrong)[0] is pl.InvalidArgumentError
        counts.append([sys.getrefcount(each) for each in (x, labels, wrong, scale, chain)])
    assert counts[0] == counts[2]
    gone = weakref.ref(x)
    del chain[:]
    x = None
    assert gone() is None


def test_clearing_the_caches_brings_a_new_dispatch():
    warm(pl.softmax, X)
    clear_caches()
    with mock.patch.object(pl.PrimitiveDesc, "_first", side_effect=KeyError), pytest.raises(KeyError):
        pl.softmax(X)


def test_sums_with_scales_that_round_alike_are_two_problems():
    zero = np.int64([0])
    for scale in 2**60 + 1, 2**60 + 2:
        assert pl.binary(zero, zero, "add", post_ops=[pl.SumOp(scale)], out=np.int64([1])) == [scale]
