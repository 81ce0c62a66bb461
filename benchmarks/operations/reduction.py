"""The reductions, over any axes of a row-major tensor."""

from __future__ import annotations

import sys
from collections.abc import Callable
from ctypes import c_float
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from benchmarks.operations.calls import function_call
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.bench.peers import onednn
from primlet.pd.kinds.reduction import ALGORITHMS, NORMS
from primlet.pd.rows import with_unit_axes
from primlet.verbose.formats import format_dims

_ONEDNN_MAX = 0x2FFF2  # from dnnl_types.h, version 3; the others follow in the order of `ALGORITHMS`


@dataclass(frozen=True)
class Reduction(Benchmark):
    """The result keeps the axes, and has the input's type, which is a float."""

    alg: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str = "f32"
    p: float = 2.0
    """For a norm."""

    def __str__(self) -> str:
        name = f"{self.alg} {self.p:g}" if self.alg in NORMS else self.alg
        return f"reduce {name} {self.dtype} {format_dims(self.shape)} axis {'+'.join(map(str, self.axes))}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(dims, self.dtype) for dims in (self.shape, with_unit_axes(self.shape, self.axes))]

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        """Every result stays near 1, where f16 holds it. Few factors differ from 1, so that few products round."""
        x, length = normal(self.shape), prod(self.shape[axis] for axis in self.axes)
        if self.alg == "mul":
            return [1 + (abs(x) < 8 / length) * library.sign(x) / 4]
        return [x / length**0.5 if self.alg == "sum" or self.alg in NORMS else x]

    def sample(self, array: Any) -> Any:
        """The first and the last row, flattened."""
        ends = (tuple(slice(None) if dim in self.axes else end for dim in range(array.ndim)) for end in (0, -1))
        library = np if isinstance(array, np.ndarray) else sys.modules["torch"]
        return library.stack([array[end].reshape(-1) for end in ends])

    def expected(self, *inputs: Any) -> Expected:
        if self.alg in NORMS:
            result = (abs(inputs[0]) ** self.p).sum(-1, keepdims=True) ** (1 if "power" in self.alg else 1 / self.p)
            return Expected(result, result)
        function = getattr(np, "prod" if self.alg == "mul" else self.alg)
        result = function(inputs[0], -1, keepdims=True)
        cancels = self.alg in ("sum", "mean")
        return Expected(result, function(abs(inputs[0]), -1, keepdims=True) if cancels else abs(result))

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        p = self.p if self.alg in NORMS else None
        return function_call(pl.reduce, operands, self.alg, self.axes, keepdims=True, p=p)

    def in_torch(self) -> Run:
        function = self._torch_function()
        return lambda x, result: function(x, out=result)

    def in_compiled_torch(self) -> Run:
        function = self._torch_function()
        return compiled_in_torch(lambda x, result: function(x))

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        if self.dtype == "f64":  # it answers a norm in f64 with "invalid arguments"
            raise NotImplementedError
        algorithm = _ONEDNN_MAX + ALGORITHMS.index(self.alg)
        pd = onednn.primitive_desc("reduction", algorithm, *operands, c_float(self.p), c_float(0))
        return onednn.bound(pd, dict(zip((onednn.SRC, onednn.DST), operands)))

    def _torch_function(self) -> Callable[..., Any]:
        import torch

        if "power" in self.alg:
            return lambda x, **out: torch.sum(x.abs() ** self.p, self.axes, keepdim=True, **out)
        if self.alg in NORMS:
            return lambda x, **out: torch.linalg.vector_norm(x, self.p, self.axes, keepdim=True, **out)
        if self.alg != "mul":
            function = getattr(torch, {"max": "amax", "min": "amin"}.get(self.alg, self.alg))
            return lambda x, **out: function(x, self.axes, keepdim=True, **out)
        if len(self.axes) > 1:
            raise NotImplementedError
        return lambda x, **out: torch.prod(x, *self.axes, keepdim=True, **out)
