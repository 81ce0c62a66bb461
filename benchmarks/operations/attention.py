"""Softmax as attention uses it: scaled, and masked by padding or causally."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.verbose.formats import format_dims

SCALE = 0.125


@dataclass(frozen=True)
class Attention(Benchmark):
    """Every contender allocates its result, since torch's expressions cannot write to a given one."""

    shape: tuple[int, int, int, int]
    dtype: str
    masking: str
    """"padding", "causal", "padding and causal", or "none" for a bare softmax."""

    def __str__(self) -> str:
        return f"attention {self.dtype} {format_dims(self.shape)}, mask: {self.masking}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        scores, padding = (
            pl.MemoryDesc(self.shape, self.dtype),
            pl.MemoryDesc((self.shape[0], 1, 1, self.shape[-1]), "boolean"),
        )
        return [scores, padding, scores]

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        kept = normal(self.tensors[1].dims) > -1
        kept[..., 0] = True
        return [32 * normal(self.shape), kept]

    def sample(self, array: Any) -> Any:
        return array[-1, -1]

    def expected(self, *inputs: Any) -> Expected:
        scores, kept = inputs
        if "padding" in self.masking:
            scores = np.where(kept, scores, -np.inf)
        if "causal" in self.masking:
            scores = np.where(np.tri(*scores.shape), scores, -np.inf)
        weights = np.exp((scores - scores.max(-1, keepdims=True)) * (1 if self.masking == "none" else SCALE))
        result = weights / weights.sum(-1, keepdims=True)
        return Expected(result, result)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        def options(kept: Any) -> dict[str, Any]:
            fused = {"scale": SCALE, "mask": kept if "padding" in self.masking else None}
            return {} if self.masking == "none" else fused | {"causal": "causal" in self.masking}

        name = pl.explain(pl.softmax, operands[0], **options(operands[1])).impl_name
        return lambda scores, kept, _: pl.softmax(scores, **options(kept)), str(name)

    def in_torch(self) -> Run:
        import torch

        def run(scores: Any, kept: Any, _: Any) -> Any:
            if self.masking == "none":
                return torch.softmax(scores, -1)
            if "causal" in self.masking:
                keys = torch.arange(self.shape[-1], device=scores.device)
                kept = (keys <= keys[:, None]) & kept if "padding" in self.masking else keys <= keys[:, None]
            return torch.softmax((scores * SCALE).masked_fill(~kept, -torch.inf), -1)

        return run

    def in_compiled_torch(self) -> Run:
        return compiled_in_torch(self.in_torch())
