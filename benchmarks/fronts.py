"""What a repeated call of each front adds to its primitive, on the host. It fails if any adds over 3 us."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import primlet as pl
from benchmarks.overheads import host_microseconds, sycl_array_makers
from primlet.bench.report import machine_of
from primlet.compat import baracuda, cudnn, migraphx, miopen, tvm

MOST_ADDED_MICROSECONDS = 3.0
SHAPE = (1, 64, 1, 1)
"""Small, so that the kernel's own time adds little noise."""

Pair = tuple[str, Callable[[], Any], Callable[[], Any]]
"""A name, a call of the front, and the same work by the primitive."""


def softmax_pairs(engine: pl.Engine, x: Any, dy: Any, out: Any) -> Iterator[Pair]:
    desc, blend = pl.MemoryDesc.of(x), pl.Attr(scales=["src"], post_ops=[pl.SumOp(0.5)])
    forward, blended_forward = (
        pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, desc, desc, 1, attr=attr)) for attr in (None, blend)
    )
    backward, blended_backward = (
        pl.SoftmaxBackward(pl.SoftmaxBackward.pd(engine, desc, desc, desc, 1, attr=attr)) for attr in (None, blend)
    )
    accurate, channel = cudnn.SoftmaxAlgorithm.ACCURATE, cudnn.SoftmaxMode.CHANNEL
    yield "miopen forward", lambda: miopen.softmax_forward(1.0, x, 0.0, out), lambda: forward(x, out)
    yield "miopen forward, int factors", lambda: miopen.softmax_forward(1, x, 0, out), lambda: forward(x, out)
    yield (
        "miopen forward, engine=",
        lambda: miopen.softmax_forward(1.0, x, 0.0, out, engine=engine),
        lambda: forward(x, out),
    )
    yield "miopen backward", lambda: miopen.softmax_backward(1.0, x, dy, 0.0, out), lambda: backward(x, dy, out)
    yield "cudnn forward", lambda: cudnn.softmax_forward(accurate, channel, 1.0, x, 0.0, out), lambda: forward(x, out)
    yield (
        "cudnn forward, blended",
        lambda: cudnn.softmax_forward(accurate, channel, 2.0, x, 0.5, out),
        lambda: blended_forward(x, out, src_scale=2.0),
    )
    yield (
        "cudnn backward, blended",
        lambda: cudnn.softmax_backward(accurate, channel, 2.0, x, dy, 0.5, out),
        lambda: blended_backward(x, dy, out, src_scale=2.0),
    )
    yield "tvm", lambda: tvm.softmax_forward(x, out, 1), lambda: forward(x, out)
    if engine.device.engine != "sycl" and importlib.util.find_spec("tvm_ffi"):
        import tvm_ffi

        tvm.register()
        packed = tvm_ffi.get_global_func("tvm.contrib.cudnn.softmax.forward")
        source, target = tvm_ffi.from_dlpack(x), tvm_ffi.from_dlpack(out)
        yield "tvm, through the FFI", lambda: packed(source, target, 1), lambda: forward(source, target)
    yield "migraphx", lambda: migraphx.softmax(out, x), lambda: forward(x, out)


def baracuda_pairs(engine: pl.Engine, x: Any, dy: Any, out: Any) -> Iterator[Pair]:
    desc = pl.MemoryDesc.of(x)
    threshold = pl.EltwiseForward(pl.EltwiseForward.pd(engine, desc, desc, "threshold_strict", 0.5, 2))
    gradient = pl.EltwiseBackward(pl.EltwiseBackward.pd(engine, desc, desc, desc, "powi", 3))
    kinds, record = baracuda.UnaryKind, baracuda.UnaryParamDescriptor
    plan = baracuda.UnaryParamPlan.select(record(kinds.THRESHOLD, SHAPE, "f32", (0.5, 2)))
    backward_plan = baracuda.UnaryParamBackwardPlan.select(record(kinds.POWI, SHAPE, "f32", (3, 0)))
    x_view, out_view = (baracuda.TensorView(array, SHAPE, desc.strides) for array in (x, out))
    yield "baracuda threshold", lambda: plan.run(x, out), lambda: threshold(x, out)
    yield "baracuda threshold, views", lambda: plan.run(x_view, out_view), lambda: threshold(x, out)
    yield "baracuda powi backward", lambda: backward_plan.run(dy, x, out), lambda: gradient(x, dy, out)


def array_makers(engine: pl.Engine) -> dict[str, Callable[[], Any]]:
    if engine.device.engine == "sycl":
        return sycl_array_makers(engine, SHAPE)
    import torch

    makers = {"NumPy": lambda: np.ones(SHAPE, "f4")} if engine.name == "cpu" else {}
    return makers | {"torch": lambda: torch.ones(SHAPE, device=engine.name)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fronts", description=__doc__)
    parser.add_argument("--engine", default="cpu", help="such as cpu, sycl or cuda")
    try:
        engine = pl.Engine(parser.parse_args().engine)
    except pl.Error as error:
        parser.error(str(error))

    print(f"{machine_of(engine)}\n{'us':37}     front primitive     added")
    added = []
    for library, make in array_makers(engine).items():
        arrays = make(), make(), make()
        for name, front, primitive in (*softmax_pairs(engine, *arrays), *baracuda_pairs(engine, *arrays)):
            ours, bare = host_microseconds({"front": front, "primitive": primitive}, engine.wait).values()
            added.append(ours - bare)
            print(f"{library:7}{name:30} {ours:9.2f} {bare:9.2f} {added[-1]:9.2f}", flush=True)
    if max(added) > MOST_ADDED_MICROSECONDS:
        sys.exit(f"a front adds {max(added):.2f} us, which is over {MOST_ADDED_MICROSECONDS:g}")


if __name__ == "__main__":
    main()
