"""Describe, create, run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import primlet as pl

X, DY = np.random.default_rng(0).standard_normal((2, 4, 16), np.float32)
Y = special.softmax(X.astype(np.float64), -1)
DESC, ANY = pl.MemoryDesc.of(X), pl.MemoryDesc(X.shape, "f32", "any")


def test_backward_runs_on_the_forward_result_as_y_dy_dx(engine):
    forward = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, DESC, ANY))
    backward = pl.SoftmaxBackward(pl.SoftmaxBackward.pd(engine, ANY, ANY, forward.desc.dst))
    y, dx = pl.Memory(forward.desc.dst, engine), pl.Memory(backward.desc.diff_src, engine)
    forward(X, y)
    backward(y, DY, dx)
    engine.wait()
    assert_allclose(dx.numpy(), Y * (DY - (Y * DY).sum(-1, keepdims=True)), rtol=1e-5, atol=1e-6)


def test_post_op_arguments_are_keyed_by_their_place_among_all_entries():
    row = pl.MemoryDesc((1, 16), "f32")
    chain = [
        pl.EltwiseOp("linear", -1, 0),
        pl.PreluOp(row),
        pl.SumOp(),
        pl.BinaryOp("select", DESC, condition=pl.MemoryDesc.of(X > 0)),
    ]
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, ANY, attr=pl.Attr(scales="src", post_ops=chain)))
    out = np.full_like(X, 9)
    primitive(X, out, src_scale=2, post_op_args={3: (DY, X > 0), 1: DY[0]})
    assert_allclose(out, np.where(X > 0, 9 - 2 * Y * DY[0], DY), rtol=1e-5)


def test_the_next_implementation_makes_a_primitive_too(engine):
    pd = pl.SoftmaxForward.pd(engine, DESC, ANY)
    while pd is not None:
        primitive, out = pl.SoftmaxForward(pd), np.zeros_like(X)
        primitive(X, out)
        assert f",{pd.impl_name}," in repr(primitive)
        assert_allclose(out, Y, rtol=1e-5)
        pd = pd.next_impl()


def test_threads_share_a_primitive_with_their_own_scales():
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, ANY, attr=pl.Attr(scales="src")))

    def run(scale):
        out = np.empty_like(X)
        primitive(X, out, src_scale=scale)
        return out

    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(run, range(64))), [Y * scale for scale in range(64)], rtol=1e-5)
