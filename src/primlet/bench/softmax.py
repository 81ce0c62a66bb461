"""Softmax, forward and backward."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch, torch_type
from primlet.bench.peers import cudnn, onednn
from primlet.engines.engine import runtime_of
from primlet.verbose.formats import format_dims

RESULT_SCALE, ALPHA, BETA, DST_SCALE = 0.9, 0.8, 0.01, 1 / 255
"""A quantising case computes relu(ALPHA * RESULT_SCALE * softmax + BETA) / DST_SCALE."""

_QUANTISING_CHAIN = (pl.EltwiseOp("linear", ALPHA, BETA), pl.EltwiseOp("relu"))


@dataclass(frozen=True)
class Softmax(Benchmark):
    """Over one axis of a row-major tensor."""

    shape: tuple[int, ...]
    axis: int = -1
    dtype: str = "f32"
    backward: bool = False
    quantise_to: str | None = None
    portable: bool = False
    """Whether to plan as if the device had no clusters."""
    logits: str = "random"
    """Or "half -inf", or "denormal" for those whose results are."""

    compiles_for_host = False  # it has nothing to fuse, and each shape would compile for seconds

    def __str__(self) -> str:
        words = [
            "backward" if self.backward else "forward",
            self.dtype + (f" to {self.quantise_to}" if self.quantise_to else ""),
            format_dims(self.shape),
            "" if self.axis == -1 else f"axis {self.axis}",
            "(portable)" if self.portable else "",
            "" if self.logits == "random" else self.logits,
        ]
        return " ".join(filter(None, words))

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        inputs = [pl.MemoryDesc(self.shape, self.dtype)] * (2 if self.backward else 1)
        return [*inputs, pl.MemoryDesc(self.shape, self.quantise_to or self.dtype)]

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        """(x,) going forward and (y, dy) going backward."""
        x = 4 * normal(self.shape)
        if self.logits == "half -inf":
            x[..., self.shape[-1] // 2 :] = -np.inf
        elif self.logits == "denormal":  # the total is large, so both the exponentials and the quotients underflow
            x[..., ::2], x[..., 1::2] = 0, x[..., 1::2] - 90
        return [_softmax(library, x, self.axis), normal(self.shape)] if self.backward else [x]

    def sample(self, array: Any) -> Any:
        """Some whole rows from each end."""
        rows = array.swapaxes(self.axis, -1)
        return rows[tuple([0, -1] for _ in range(rows.ndim - 1))]

    def expected(self, *inputs: Any) -> Expected:
        if self.backward:
            y, dy = inputs
            magnitudes = y * (abs(dy) + abs(y * dy).sum(-1, keepdims=True))
            return Expected(y * (dy - (y * dy).sum(-1, keepdims=True)), magnitudes)
        y = _softmax(np, inputs[0], -1)
        result = (ALPHA * RESULT_SCALE * y + BETA) / DST_SCALE if self.quantise_to else y
        return Expected(result, result)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        src, dst = pl.MemoryDesc.of(operands[0]), pl.MemoryDesc.of(operands[-1])
        if self.portable:
            runtime = copy.copy(runtime_of(engine))
            runtime.device = replace(runtime.device, max_cluster_size=1)
            engine = pl.Engine(runtime)
        if self.backward:
            pd = pl.SoftmaxBackward.pd(engine, dst, src, src, self.axis)
            return pl.SoftmaxBackward(pd), pd.impl_name
        attr = pl.Attr(scales=("src", "dst"), post_ops=_QUANTISING_CHAIN) if self.quantise_to else None
        pd = pl.SoftmaxForward.pd(engine, src, dst, self.axis, attr=attr)
        primitive = pl.SoftmaxForward(pd)
        if self.quantise_to:
            return lambda x, y: primitive(x, y, src_scale=RESULT_SCALE, dst_scale=DST_SCALE), pd.impl_name
        return primitive, pd.impl_name

    def in_torch(self) -> Run:
        import torch

        axis, expression = self.axis, self._torch_expression()
        if self.backward:
            return lambda y, dy, dx: torch._softmax_backward_data(dy, y, axis, y.dtype, grad_input=dx)
        return lambda x, y: expression(x) if self.quantise_to else torch._softmax(x, axis, False, out=y)

    def in_compiled_torch(self) -> Run:
        compiled = compiled_in_torch(self._torch_expression())
        return lambda *operands: compiled(*operands[:-1])

    def _torch_expression(self) -> Callable[..., Any]:
        import torch

        result_type, axis = torch_type(self.tensors[-1]), self.axis

        def quantised(x: Any) -> Any:
            scaled = torch.relu(torch.softmax(x, axis, torch.float32) * (RESULT_SCALE * ALPHA) + BETA) / DST_SCALE
            return (scaled if result_type.is_floating_point else scaled.round().clamp(0, 255)).to(result_type)

        if self.backward:
            return lambda y, dy: torch._softmax_backward_data(dy, y, axis, result_type)
        return quantised if self.quantise_to else lambda x: torch.softmax(x, axis)

    def in_cudnn(self) -> Run:
        if self.quantise_to:
            raise NotImplementedError("cuDNN's softmax has no post-ops")
        return cudnn.softmax(self.shape, self.axis % len(self.shape), self.dtype, backward=self.backward)

    def in_dpnp(self) -> Callable[..., Any]:
        if self.dtype == "bf16" or self.quantise_to not in (None, "u8"):
            raise NotImplementedError
        import dpnp

        def forward(x: Any) -> Any:
            weights = dpnp.exp(x - x.max(self.axis, keepdims=True))
            y = weights / weights.sum(self.axis, keepdims=True)
            if self.quantise_to:
                return dpnp.rint(dpnp.maximum(y * (RESULT_SCALE * ALPHA) + BETA, 0) / DST_SCALE).astype("u1")
            return y

        return (lambda y, dy: y * (dy - (y * dy).sum(self.axis, keepdims=True))) if self.backward else forward

    def in_scipy(self) -> Callable[..., Any]:
        if self.backward or self.quantise_to or self.dtype != "f32":
            raise NotImplementedError
        from scipy import special

        return functools.partial(special.softmax, axis=self.axis)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        axis = self.axis % len(self.shape)
        if self.backward:
            y, dy, dx = operands
            return onednn.softmax_backward(y, dy, dx, axis)
        x, y = operands
        if self.quantise_to:
            return onednn.softmax(x, y, axis, _QUANTISING_CHAIN, (RESULT_SCALE, DST_SCALE))
        return onednn.softmax(x, y, axis)

    def in_onnxruntime(self, *operands: Any) -> Callable[[], Any]:
        if self.backward or self.quantise_to or self.dtype == "bf16":
            raise NotImplementedError
        from primlet.bench.peers import onnx_runtime

        x, y = operands
        return onnx_runtime.softmax(x, y, self.axis % len(self.shape), pl.get_num_threads())


def rows(lengths: Iterable[int], elements: int) -> list[Softmax]:
    """About `elements` elements, in rows of each length."""
    return [Softmax((-(-elements // length), length)) for length in lengths]


def _softmax(library: ModuleType, x: Any, axis: int) -> Any:
    weights = library.exp(x - library.amax(x, axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)
