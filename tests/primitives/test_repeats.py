"""A repeated call on the cpu engine skips Python's checks, so each of them must hold in C as well."""

import functools
import logging
import sys
from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet.primitives.binding import Binding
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
