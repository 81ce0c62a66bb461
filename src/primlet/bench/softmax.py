"""Softmax, forward and backward."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.bench.peers import cudnn, onednn
from primlet.verbose.formats import format_dims


@dataclass(frozen=True)
class Softmax(Benchmark):
    """Over one axis of a row-major tensor."""

    shape: tuple[int, ...]
    axis: int = -1
    dtype: str = "f32"
    backward: bool = False

    compiles_for_host = False  # it has nothing to fuse, and each shape would compile for seconds

    def __str__(self) -> str:
        axis = "" if self.axis == -1 else f" axis {self.axis}"
        return f"{'backward' if self.backward else 'forward'} {self.dtype} {format_dims(self.shape)}{axis}"

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        return [pl.MemoryDesc(self.shape, self.dtype)] * (3 if self.backward else 2)

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        """(x,) going forward and (y, dy) going backward."""
        x = 4 * normal(self.shape)
        return [_softmax(library, x, self.axis), normal(self.shape)] if self.backward else [x]

    def sample(self, array: Any) -> Any:
        """Some whole rows from each end."""
        rows = array.swapaxes(self.axis, -1)
        return rows[tuple([0, -1] for _ in range(rows.ndim - 1))]

    def expected(self, *inputs: Any) -> Expected:
        if self.backward:
            y, dy = inputs
            return Expected(_gradient(y, dy, -1), y * (abs(dy) + abs(y * dy).sum(-1, keepdims=True)))
        y = _softmax(np, inputs[0], -1)
        return Expected(y, y)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        src, dst = pl.MemoryDesc.of(operands[0]), pl.MemoryDesc.of(operands[-1])
        if self.backward:
            pd = pl.SoftmaxBackward.pd(engine, dst, src, src, self.axis)
            return pl.SoftmaxBackward(pd), pd.impl_name
        pd = pl.SoftmaxForward.pd(engine, src, dst, self.axis)
        return pl.SoftmaxForward(pd), pd.impl_name

    def in_torch(self) -> Run:
        import torch

        axis = self.axis
        if self.backward:
            return lambda y, dy, dx: torch._softmax_backward_data(dy, y, axis, y.dtype, grad_input=dx)
        return lambda x, y: torch._softmax(x, axis, False, out=y)

    def in_compiled_torch(self) -> Run:
        import torch

        axis = self.axis
        if self.backward:
            compiled = compiled_in_torch(lambda y, dy: torch._softmax_backward_data(dy, y, axis, y.dtype))
        else:
            compiled = compiled_in_torch(lambda x: torch.softmax(x, axis))
        return lambda *operands: compiled(*operands[:-1])

    def in_cudnn(self) -> Run:
        return cudnn.softmax(self.shape, self.axis % len(self.shape), self.dtype, backward=self.backward)

    def in_dpnp(self) -> Callable[..., Any]:
        if self.dtype == "bf16":
            raise NotImplementedError
        import dpnp

        return (lambda y, dy: _gradient(y, dy, self.axis)) if self.backward else lambda x: _softmax(dpnp, x, self.axis)

    def in_scipy(self) -> Callable[..., Any]:
        if self.backward or self.dtype != "f32":
            raise NotImplementedError
        from scipy import special

        return functools.partial(special.softmax, axis=self.axis)

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        prepare: Callable[..., Callable[[], Any]] = onednn.softmax_backward if self.backward else onednn.softmax
        return prepare(*operands, self.axis % len(self.shape))

    def in_onnxruntime(self, *operands: Any) -> Callable[[], Any]:
        if self.backward or self.dtype == "bf16":
            raise NotImplementedError
        from primlet.bench.peers import onnx_runtime

        x, y = operands
        return onnx_runtime.operator("Softmax", [x], y, pl.get_num_threads(), axis=self.axis % len(self.shape))


def rows(lengths: Iterable[int], elements: int, dtype: str = "f32", *, backward: bool = False) -> list[Softmax]:
    """About `elements` elements, in rows of each length."""
    return [Softmax((-(-elements // length), length), dtype=dtype, backward=backward) for length in lengths]


def _softmax(library: ModuleType, x: Any, axis: int) -> Any:
    weights = library.exp(x - library.amax(x, axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _gradient(y: Any, dy: Any, axis: int) -> Any:
    return y * (dy - (y * dy).sum(axis, keepdims=True))
