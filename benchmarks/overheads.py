"""What a repeated call costs the host."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import primlet as pl
from benchmarks import start_up
from primlet.engines.engine import sycl_queue

ROUNDS, CALLS = 100, 50


def host_microseconds(calls: dict[str, Callable[[], Any]], wait: Callable[[], Any]) -> dict[str, float]:
    """The median time to return, over short runs of calls that take turns. Waiting for the device is left out."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            started = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append((time.perf_counter() - started) / CALLS)
            wait()
    return {name: 1e6 * statistics.median(seconds) for name, seconds in samples.items()}


def sycl(engine: pl.Engine) -> dict[str, float]:
    """Beside dpctl submitting the same kernel with ready-made arguments."""
    queue = sycl_queue(engine)
    calls: dict[str, Callable[[], Any]] = {}
    for library, make in sycl_array_makers(engine, (1, 64)).items():
        x, y = make(), make()
        primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
        calls[f"primitive, {library}"] = functools.partial(primitive, x, y)
        calls[f"pl.softmax, {library}"] = functools.partial(pl.softmax, x)
    return host_microseconds({"dpctl submit": _bare_submission(queue)} | calls, queue.wait)


def _bare_submission(queue: Any) -> Callable[[], Any]:
    """What primlet hands to dpctl for a softmax of one row, as heard by a queue that takes notes."""
    import dpctl

    class Listener(dpctl.SyclQueue):  # type: ignore[misc]
        def submit_async(self, *arguments: Any, **options: Any) -> Any:
            heard.append(arguments[:4])  # all but the events that it waits for
            return super().submit_async(*arguments, **options)

    heard: list[tuple[Any, ...]] = []
    engine = pl.Engine(queue)
    make = sycl_array_makers(engine, (1, 64))["Memory"]
    pl.softmax(make(), out=make(), stream=Listener(queue.sycl_context, queue.sycl_device))
    engine.wait()
    (submission,) = heard
    return functools.partial(queue.submit_async, *submission)


def sycl_array_makers(engine: pl.Engine, shape: tuple[int, ...]) -> dict[str, Callable[[], Any]]:
    """Ones in f32, by the kind of array."""

    def memory() -> pl.Memory:
        ones = pl.Memory(pl.MemoryDesc(shape, "f32"), engine)
        ones.copy_from(np.ones(shape, np.float32))
        return ones

    if not importlib.util.find_spec("dpnp"):
        return {"Memory": memory}
    import dpnp

    return {"Memory": memory, "dpnp": lambda: dpnp.ones(shape, dtype="f4", sycl_queue=sycl_queue(engine))}


def cuda(engine: pl.Engine) -> dict[str, float]:
    import torch

    x, y = (torch.randn(1, 1000, device=engine.name) for _ in range(2))
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
    calls = {
        "torch.softmax": lambda: torch.softmax(x, -1),
        "primitive": lambda: primitive(x, y),
        "pl.softmax": lambda: pl.softmax(x),
    }
    return host_microseconds(calls, engine.wait)


def cpu(engine: pl.Engine) -> dict[str, float]:
    """On one row of 1000, beside torch. Then what a fresh process pays once."""
    import torch

    calls: dict[str, Callable[[], Any]] = {}
    for library, x in ("torch", torch.randn(1, 1000)), ("NumPy", torch.randn(1, 1000).numpy()):
        y = pl.softmax(x)
        primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(x), pl.MemoryDesc.of(y)))
        calls[f"primitive, {library}"] = functools.partial(primitive, x, y)
        calls[f"pl.softmax, {library}"] = functools.partial(pl.softmax, x)
    calls["torch.softmax"] = functools.partial(torch.softmax, torch.randn(1, 1000), -1)
    return host_microseconds(calls, engine.wait) | start_up.microseconds()


class Comparison(NamedTuple):
    name: str
    microseconds: float
    peer: str
    peer_microseconds: float

    def __str__(self) -> str:
        ratio = self.microseconds / self.peer_microseconds
        return f"{self.name:52} {self.microseconds:8.1f} us {ratio:6.2f}x {self.peer} ({self.peer_microseconds:.1f} us)"


def comparisons(engine: pl.Engine, *, with_compile: bool = True) -> list[Comparison]:
    """Calls with options, losses, gradients and new shapes, each beside a peer. All take turns in one run."""
    import torch

    import primlet.torch as pt

    class TorchsKernels(torch.autograd.Function):
        """The least that a softmax with its gradient in Python can cost."""

        @staticmethod
        def forward(context: Any, x: Any) -> Any:
            context.save_for_backward(y := torch.softmax(x, -1))
            return y

        @staticmethod
        def backward(context: Any, dy: Any) -> Any:
            return torch._softmax_backward_data(dy, *context.saved_tensors, -1, dy.dtype)

    def native(tensor: Any) -> Any:
        return tensor.numpy() if tensor.is_cpu else tensor

    logits, labels = torch.randn(8, 64, device=engine.name), torch.arange(8, device=engine.name)
    x, mask, classes, leaf = native(logits), native(logits > -1), native(labels), logits.clone().requires_grad_()
    # The kernel's own time grows with the rows, so they stay few, and an unseen stride keeps each shape new.
    block = native(torch.zeros(32, 64 + ROUNDS * CALLS, device=engine.name)).reshape(-1)
    views = (
        block[: rows * width].reshape(rows, width)[:, :64] for width in itertools.count(65) for rows in range(8, 32)
    )
    unseen = iter(list(itertools.islice(views, 1 + ROUNDS * CALLS)))

    def trained(function: Callable[..., Any], *arguments: Any, leaf: Any = leaf) -> Callable[[], Any]:
        gradient = torch.ones_like(function(leaf, *arguments))
        return lambda: torch.autograd.grad(function(leaf, *arguments), leaf, gradient)

    loss, both = torch.nn.functional.cross_entropy, "forward and backward"
    bare = "a bare pl.softmax", lambda: pl.softmax(x)
    rows: dict[str, tuple[Callable[[], Any], str, Callable[[], Any]]] = {
        "pl.softmax with a scale and a mask": (lambda: pl.softmax(x, scale=0.5, mask=mask), *bare),
        'pl.binary(x, 2.0, "mul")': (lambda: pl.binary(x, 2.0, "mul"), *bare),
        "pl.cross_entropy": (lambda: pl.cross_entropy(x, classes), *bare),
        "pl.softmax on a row count not seen before": (lambda: pl.softmax(next(unseen)), *bare),
        "pt.softmax, no gradient": (lambda: pt.softmax(logits, -1), "torch", lambda: torch.softmax(logits, -1)),
        "pt.cross_entropy, no gradient": (
            lambda: pt.cross_entropy(logits, labels),
            "torch",
            lambda: loss(logits, labels),
        ),
        f"pt.softmax, {both}": (trained(pt.softmax, -1), "a Python Function", trained(TorchsKernels.apply)),
        f"pt.cross_entropy, {both}": (trained(pt.cross_entropy, labels), "torch", trained(loss, labels)),
    }
    for width in 576, 4096:
        token, gain = torch.randn(1, 1, width, device=engine.name), torch.randn(width, device=engine.name)
        ours, peer = (functools.partial(each.rms_norm, token, (width,), gain, 1e-6) for each in (pt, torch))
        rows[f"pt.rms_norm of one token of {width}, no gradient"] = ours, "torch", peer
    if not logits.is_cpu:  # such rows are split over many work-groups, in further launches
        wide = torch.randn(8, 32000, device=engine.name, requires_grad=True)
        ours, peer = (trained(each, labels, leaf=wide) for each in (pt.cross_entropy, loss))
        rows[f"pt.cross_entropy of 8x32000, {both}"] = ours, "torch", peer
    for name, theirs, argument in [("softmax", torch.softmax, -1), ("cross_entropy", loss, labels)] * with_compile:
        ours, peer = (torch.compile(each, fullgraph=True, dynamic=False) for each in (getattr(pt, name), theirs))
        forwards = [functools.partial(each, logits, argument) for each in (ours, peer)]
        rows[f"compiled pt.{name}, no gradient"] = forwards[0], "torch", forwards[1]
        rows[f"compiled pt.{name}, {both}"] = trained(ours, argument), "torch", trained(peer, argument)
    calls = {name: call for name, (call, _, _) in rows.items()} | {f"{name} peer": row[2] for name, row in rows.items()}
    for call in calls.values():
        call()
    found = host_microseconds(calls, engine.wait)
    return [Comparison(name, found[name], peer, found[f"{name} peer"]) for name, (_, peer, _) in rows.items()]


BY_ENGINE: dict[str, Callable[[pl.Engine], dict[str, float]]] = {"cpu": cpu, "sycl": sycl, "cuda": cuda}
