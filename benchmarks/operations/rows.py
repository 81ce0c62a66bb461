"""Any row primitive with one fused option, in any layout."""

import functools
import sys
from dataclasses import dataclass
from math import inf, prod
from types import ModuleType
from typing import Any

import numpy as np

import primlet as pl
from primlet.bench.benchmark import Benchmark, Expected, Normal, Run, compiled_in_torch
from primlet.core.format_tags import LETTERS
from primlet.pd.rows import with_unit_axes
from primlet.verbose.formats import format_dims

SCALE, SOFTCAP, DROPPED = 0.125, 5.0, 0.1


@dataclass(frozen=True)
class Rows(Benchmark):
    """The inputs are row-major, so another axis or `order` stands for every other layout of theirs."""

    function: str
    """softmax, log_softmax or logsumexp."""
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str
    backward: bool = False
    option: str = ""
    """mask (with a scale), bias, softcap or dropout. A mask or a bias is shared along the first dimension."""
    order: tuple[int, ...] = ()
    """The output's dimensions from the largest stride to the smallest, if it is not row-major."""
    step: int = 1
    gap: int = 0
    """The inputs are every `step`th element of a last dimension that has `gap` more at its end."""

    peer_roundings = 48  # torch rounds logits and log-probabilities of about 20 to a 16-bit type

    def __str__(self) -> str:
        axes, order = "+".join(map(str, self.axes)), "".join(LETTERS[dim] for dim in self.order)
        parts = [self.function, "backward" * self.backward, self.dtype, format_dims(self.shape), f"axis {axes}"]
        parts += [self.option, order and f"to {order}", "step 2" * (self.step > 1), "gaps" * bool(self.gap)]
        return " ".join(filter(None, parts))

    @property
    def tensors(self) -> list[pl.MemoryDesc]:
        stored = pl.MemoryDesc((*self.shape[:-1], self.shape[-1] * self.step + self.gap), self.dtype)
        shared = [pl.MemoryDesc((1, *self.shape[1:]), "boolean" if self.option == "mask" else self.dtype)]
        dims = with_unit_axes(self.shape, self.axes) if self.function == "logsumexp" else self.shape
        output = pl.MemoryDesc(dims, self.dtype, "".join(LETTERS[dim] for dim in self.order) or None)
        return [stored] * (1 + self.backward) + shared * (self.option in ("mask", "bias")) + [output]

    @property
    def bytes_moved(self) -> int:
        inputs, others = self.tensors[: 1 + self.backward], self.tensors[1 + self.backward :]
        return prod(self.shape) * sum(each.dtype.size for each in inputs) + sum(each.size for each in others)

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        inputs = [normal(each.dims) for each in self.tensors[:-1]]
        if self.backward:  # a gradient's cost and error do not depend on whether y sums to exactly 1
            length = prod(self.shape[axis] for axis in self.axes)
            inputs[0] = inputs[0] - float(np.log(length))
            inputs[0] = library.exp(inputs[0]) if self.function == "softmax" else inputs[0]
        else:
            inputs[0] = 2 * inputs[0]
        if self.option == "mask":
            inputs[-1] = inputs[-1] > -1
            inputs[-1][tuple(0 if dim in self.axes else slice(None) for dim in range(len(self.shape)))] = True
        return inputs

    def sample(self, array: Any) -> Any:
        """The first and the last row, flattened."""
        array = self._viewed(array) if tuple(array.shape) == self.tensors[0].dims else array
        ends = (tuple(slice(None) if dim in self.axes else end for dim in range(array.ndim)) for end in (0, -1))
        library = np if isinstance(array, np.ndarray) else sys.modules["torch"]
        return library.stack([library.broadcast_to(array, self._widened(array))[end].reshape(-1) for end in ends])

    def expected(self, *inputs: Any) -> Expected:
        if self.backward:
            y, dy = inputs
            weights, terms = (y, y * dy) if self.function == "softmax" else (np.exp(y), dy)
            total, magnitude = terms.sum(-1, keepdims=True), abs(terms).sum(-1, keepdims=True)
            return Expected(terms - weights * total, abs(terms) + weights * magnitude)
        z = {
            "mask": lambda x, kept: np.where(kept, x * SCALE, -inf),
            "bias": np.add,
            "softcap": lambda x: SOFTCAP * np.tanh(x / SOFTCAP),
        }.get(self.option, np.positive)(*inputs)
        total = np.log(np.exp(z).sum(-1, keepdims=True))
        if self.function == "softmax":
            result = np.exp(z - total) / (1 - DROPPED * (self.option == "dropout"))
            return Expected(result, result, may_be_dropped=self.option == "dropout")
        result = total if self.function == "logsumexp" else z - total
        return Expected(result, abs(result) + 1)

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        function = getattr(pl, self.function + "_backward" * self.backward)
        numbers = {"mask": {"scale": SCALE}, "softcap": {"softcap": SOFTCAP}}.get(self.option, {})
        numbers |= {"dropout": pl.Dropout(DROPPED, seed=1)} if self.option == "dropout" else {}
        numbers |= {"keepdims": True} if self.function == "logsumexp" else {}

        def call(through: Any, *tensors: Any) -> Any:
            inputs, shared = map(self._viewed, tensors[: 1 + self.backward]), tensors[1 + self.backward : -1]
            return through(*inputs, self.axes, out=tensors[-1], **numbers, **dict(zip([self.option], shared)))

        return functools.partial(call, function), call(functools.partial(pl.explain, function), *operands).impl_name

    def in_torch(self) -> Run:
        import torch

        axes, is_log = self.axes, self.function != "softmax"

        def forward(x: Any, shared: Any = None) -> Any:
            if self.option == "mask":
                x = (x * SCALE).masked_fill(~shared, -inf)
            elif self.option in ("bias", "softcap"):
                x = x + shared if self.option == "bias" else SOFTCAP * torch.tanh(x / SOFTCAP)
            if self.function == "logsumexp":
                return torch.logsumexp(x, axes, keepdim=True)
            if len(axes) == 1:
                y = torch.log_softmax(x, *axes) if is_log else torch.softmax(x, *axes)
            else:
                y = x - torch.logsumexp(x, axes, keepdim=True)
                y = y if is_log else y.exp()
            return torch.dropout(y, DROPPED, True) if self.option == "dropout" else y

        def backward(y: Any, dy: Any) -> Any:
            if len(axes) == 1:
                kernel = torch._log_softmax_backward_data if is_log else torch._softmax_backward_data
                return kernel(dy, y, *axes, y.dtype)
            return dy - y.exp() * dy.sum(axes, keepdim=True) if is_log else y * (dy - (y * dy).sum(axes, keepdim=True))

        def run(*tensors: Any) -> Any:
            inputs, shared = map(self._viewed, tensors[: 1 + self.backward]), tensors[1 + self.backward : -1]
            result = (backward if self.backward else forward)(*inputs, *shared)
            return tensors[-1].copy_(result) if self.order else result

        return run

    def in_compiled_torch(self) -> Run:
        return compiled_in_torch(self.in_torch())

    def _viewed(self, array: Any) -> Any:
        return array[..., : self.shape[-1] * self.step : self.step] if self.step > 1 or self.gap else array

    def _widened(self, array: Any) -> tuple[int, ...]:
        """A mask or a bias that is shared along an axis has a whole row's elements too."""
        is_reduced = self.function == "logsumexp" and tuple(array.shape) == self.tensors[-1].dims
        return tuple(array.shape) if is_reduced else self.shape


class BiasGradient(Rows):
    """Softmax backward, with the gradient of a bias that the first dimension shares. Only dx is checked."""

    def __str__(self) -> str:
        return f"{super().__str__()} with a bias's gradient"

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        options = {"axis": self.axes, "diff_bias": pl.Memory(pl.MemoryDesc((1, *self.shape[1:]), self.dtype), engine)}
        name = pl.explain(pl.softmax_backward, *operands[:2], out=operands[2], **options).impl_name
        return lambda y, dy, dx: pl.softmax_backward(y, dy, out=dx, **options), str(name)

    def in_torch(self) -> Run:
        return self._first_of(self._both())

    def in_compiled_torch(self) -> Run:
        return self._first_of(compiled_in_torch(self._both()))

    def _both(self) -> Run:
        gradient = super().in_torch()
        return lambda *tensors: (dx := gradient(*tensors), dx.sum(0, keepdim=True))

    def _first_of(self, both: Run) -> Run:
        return lambda *tensors: both(*tensors)[0]


class Blocked(Rows):
    """Softmax over the channels of nChw16c, which is the row-major N x C/16 x H x W x 16 of `shape`."""

    def __str__(self) -> str:
        return f"{super().__str__()} as nChw16c"

    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        images, blocks, *sides, block = self.shape
        desc = pl.MemoryDesc((images, blocks * block, *sides), self.dtype, "nChw16c")
        primitive = pl.SoftmaxForward(pd := pl.SoftmaxForward.pd(engine, desc, desc, 1))

        memories: dict[int, pl.Memory] = {}  # making one takes longer than a GPU's kernel

        def blocked(tensor: Any) -> pl.Memory:
            if id(tensor) not in memories:
                memories[id(tensor)] = pl.Memory(desc, engine, buffer=tensor)
            return memories[id(tensor)]

        return lambda *tensors: primitive(*map(blocked, tensors)), pd.impl_name
