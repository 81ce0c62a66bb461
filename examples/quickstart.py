"""Softmax forward and backward with scales and post-ops, and what dispatch says along the way.

Usage: python examples/quickstart.py [engine]
"""

import argparse

import numpy as np

import primlet as pl


def main(engine: pl.Engine) -> None:
    print(f"Running on {engine.name}: {engine.device.name}")
    random = np.random.default_rng(0)
    x, dy = random.standard_normal((2, 8, 16, 32), np.float32)  # batch, channels, width
    weights = random.uniform(0.5, 1.0, (1, 16, 1)).astype(np.float32)
    exact = np.exp(x.astype(np.float64))
    exact /= exact.sum(axis=1, keepdims=True)

    print("\nForward over the channels, to u8. The axis is strided, so the kernels for rows decline.")
    attr = pl.Attr(
        scales=("src", "dst"),
        post_ops=[pl.BinaryOp("mul", pl.MemoryDesc.of(weights)), pl.EltwiseOp("clip", alpha=0, beta=1)],
    )
    with pl.tracing("dispatch,profile"):
        pd = pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc(x.shape, "u8", "any"), axis=1, attr=attr)
        softmax = pl.SoftmaxForward(pd)
        quantised = pl.Memory(pd.dst, engine)
        softmax(x, quantised, src_scale=2.0, dst_scale=1 / 255, post_op_args={0: weights})
    np.testing.assert_allclose(quantised.numpy(), np.clip(2 * exact * weights, 0, 1) * 255, rtol=0, atol=0.501)

    print("\nBackward in one line, with the gradient scaled and clipped in the same kernel.")
    y, clip = exact.astype(np.float32), pl.EltwiseOp("clip", alpha=-1, beta=1)
    with pl.tracing("profile"):
        dx = pl.softmax_backward(y, dy, axis=1, result_scale=8.0, post_ops=[clip], dst_scale=2.0, engine=engine)
    gradient = exact * (dy - (exact * dy).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(dx, np.clip(8 * gradient, -1, 1) / 2, rtol=1e-5, atol=1e-6)

    print("\nBoth results match NumPy. `explain` gives the reasons with their values, and runs nothing:")
    print(pl.explain(pl.softmax, x, axis=1, engine=engine))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A first softmax, forward and backward.")
    parser.add_argument("engine", nargs="?", default="sycl", help="such as sycl, sycl:gpu or cpu")
    try:
        main(pl.Engine(parser.parse_args().engine))
    except pl.Error as error:
        raise SystemExit(str(error)) from None
