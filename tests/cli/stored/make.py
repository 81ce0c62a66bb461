"""How the files in `ecc17bd` were made: by that commit, with the `sycl` extra, inside that folder.

    primlet bench --lengths 16,1000 --elements 65536 --rounds 1 --json bench.json > bench.txt
    python ../make.py > verbose.log
    primlet replay verbose.log > replay.txt

They stand for what users have saved, so never write them again. A later release adds a folder of its own.
The machine was busy, so their times say nothing of speed.

The logs in `onednn` are from Intel's builds of those versions, each running the same few problems. The
exceptions are `3.13.log`, from conda-forge's build with problems of its own, and `resnet18.log`, which torch 2.13 wrote
for one batch of two images.
"""

import contextlib
import os
from unittest import mock

import numpy as np

import primlet as pl
from primlet.engines.cpu.executables import JitExecutable

x = np.random.default_rng(0).random((2, 6, 20), np.float32)
y, labels, desc = x.copy(), np.zeros((2, 6), np.int64), pl.MemoryDesc.of(x)


def run_softmax():
    chain = [pl.BinaryOp("mul", x[:1]), pl.BinaryOp("select", x, condition=x > 0.5), pl.PreluOp(x[:1, :, :1])]
    for engine in ("cpu", "cpu", "sycl"):
        pl.softmax(x, engine=engine)
    pl.softmax(x[:, ::2, ::-1], axis=1, dtype="u8", dst_scale=0.01)
    pl.softmax(x, axis=(0, 2), post_ops=[*chain, pl.SumOp(2.0)], out=y)
    pl.softmax(x, scale=2, temperature=x[..., :1], softcap=9, bias=x[:1], mask=x > 0.5, causal=True)
    pl.log_softmax(x, dropout=pl.Dropout(0.5, 1, mask_out=np.empty(x.shape, np.uint8)))
    pl.softmax_backward(x, y, x=x.copy(), softcap=9)
    pl.log_softmax_backward(x, y)
    blocked = pl.MemoryDesc((2, 19, 4), "bf16", "aBc16b")
    attr = pl.Attr(scales=("src",), accumulation_mode="relaxed")
    pd = pl.SoftmaxForward.pd("cpu", blocked, blocked, 1, attr=attr)
    pl.SoftmaxForward(pd)(pl.Memory(blocked), pl.Memory(blocked), src_scale=2)


def run_the_other_primitives():
    pl.eltwise(x.T, "swish", alpha=1.5, post_ops=[pl.EltwiseOp("powi", 2)])
    pl.eltwise_backward(x, y, "exp_use_dst_for_bwd")
    pl.threshold(x, 0.5, 1)
    pl.powi(x, 3)
    pl.binary(x, x[:1], "add")
    pl.reorder(x, dtype="f16")
    pl.logsumexp_backward(x, pl.logsumexp(x), x[..., 0].copy())
    pl.cross_entropy(x, labels, label_smoothing=0.1)
    pl.cross_entropy_backward(x, labels, np.float32(1))


def cause_checks_an_error_and_a_warning():
    with contextlib.suppress(pl.Error):
        pl.softmax(x, axis=3)
    with contextlib.suppress(pl.Error):
        pl.MemoryDesc((2, 3), "f32", "abc")
    pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", desc, desc))(x, y, dst_scale=2)
    failure = pl.EngineError("the device is lost, and says\nso in two lines")
    with contextlib.suppress(pl.Error), mock.patch.object(JitExecutable, "_launch_timed", side_effect=failure):
        pl.softmax(x)
    with mock.patch.dict(os.environ, PRIMLET_CACHE_DIR=f"{os.devnull}/kernels"):
        pl.eltwise(x, "tanh")


if __name__ == "__main__":
    with pl.tracing("all,filter=primitive"):
        run_softmax()
        run_the_other_primitives()
        cause_checks_an_error_and_a_warning()
