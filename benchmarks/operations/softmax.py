"""Variants of the softmax that `primlet bench` times."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from benchmarks import onednn
from primlet.bench.benchmark import Expected, Normal, Run, compiled_in_torch, torch_type
from primlet.bench.softmax import Softmax
from primlet.engines.engine import runtime_of

RESULT_SCALE, ALPHA, BETA, DST_SCALE = 0.9, 0.8, 0.01, 1 / 255

_QUANTISING_CHAIN = (pl.EltwiseOp("linear", ALPHA, BETA), pl.EltwiseOp("relu"))


class Portable(Softmax):
    """Planned as if the device had no clusters."""

    def __str__(self) -> str:
        return f"{super().__str__()} (portable)"

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        runtime = copy.copy(runtime_of(engine))
        runtime.device = replace(runtime.device, max_cluster_size=1)
        return super().ours(pl.Engine(runtime), operands)


class HalfMasked(Softmax):
    """Forward, with -inf in the second half of each row."""

    def __str__(self) -> str:
        return f"{super().__str__()} half -inf"

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        (x,) = super().random_inputs(library, normal)
        x[..., self.shape[-1] // 2 :] = -np.inf
        return [x]


class Denormal(Softmax):
    """Forward. The total is large, so both the exponentials and the quotients underflow."""

    def __str__(self) -> str:
        return f"{super().__str__()} denormal"

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        (x,) = super().random_inputs(library, normal)
        x[..., ::2], x[..., 1::2] = 0, x[..., 1::2] - 90
        return [x]


@dataclass(frozen=True)
class Quantised(Softmax):
    """Forward: relu(ALPHA * RESULT_SCALE * softmax + BETA) / DST_SCALE."""

    result_type: str = "u8"

    def __str__(self) -> str:
        return super().__str__().replace(self.dtype, f"{self.dtype} to {self.result_type}")

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(self.shape, self.dtype), pl.MemoryDesc(self.shape, self.result_type)]

    def expected(self, *inputs: Any) -> Expected:
        result = (ALPHA * RESULT_SCALE * super().expected(*inputs).values + BETA) / DST_SCALE
        return Expected(result, result)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        attr = pl.Attr(scales=("src", "dst"), post_ops=_QUANTISING_CHAIN)
        pd = pl.SoftmaxForward.pd(engine, *map(pl.MemoryDesc.of, operands), self.axis, attr=attr)
        primitive = pl.SoftmaxForward(pd)
        return lambda x, y: primitive(x, y, src_scale=RESULT_SCALE, dst_scale=DST_SCALE), pd.impl_name

    def in_torch(self) -> Run:
        import torch

        result_type, axis = torch_type(self.tensors[-1]), self.axis

        def run(x: Any, _: Any) -> Any:
            scaled = torch.relu(torch.softmax(x, axis, torch.float32) * (RESULT_SCALE * ALPHA) + BETA) / DST_SCALE
            return (scaled if result_type.is_floating_point else scaled.round().clamp(0, 255)).to(result_type)

        return run

    def in_compiled_torch(self) -> Run:
        compiled = compiled_in_torch(self.in_torch())
        return lambda x, _: compiled(x, None)

    def in_cudnn(self) -> Run:
        raise NotImplementedError("cuDNN's softmax has no post-ops")

    def in_dpnp(self) -> Callable[..., Any]:
        if self.result_type != "u8":
            raise NotImplementedError
        softmax = super().in_dpnp()
        import dpnp

        return lambda x: dpnp.rint(dpnp.maximum(softmax(x) * (RESULT_SCALE * ALPHA) + BETA, 0) / DST_SCALE).astype("u1")

    def in_scipy(self) -> Callable[..., Any]:
        raise NotImplementedError

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        axis = self.axis % len(self.shape)
        return onednn.fused_softmax(*operands, axis, _QUANTISING_CHAIN, (RESULT_SCALE, DST_SCALE))

    def in_onnxruntime(self, *operands: Any) -> Callable[[], Any]:
        raise NotImplementedError
