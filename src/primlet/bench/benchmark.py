"""A benchmark: one problem, with how primlet and each peer solve it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import primlet as pl
from primlet.core.arrays.host import HostArray

Normal = Callable[[tuple[int, ...]], Any]
"""Draws f32 from the standard normal distribution, in a given shape."""

Run = Callable[..., Any]
"""Takes (*inputs, output). A peer's returns the result, which is in the output wherever the peer allows that."""


class Expected(NamedTuple):
    values: HostArray
    magnitudes: HostArray
    """What each one's error is relative to."""
    may_be_dropped: bool = False
    """Whether any may be 0 instead, since each contender's dropout has its own draws."""


class Benchmark(ABC):
    """One problem, named by its `str`. A peer's method raises NotImplementedError if the peer cannot solve it."""

    compiles_for_host = True
    """Whether torch.compile is a peer on the host's clock too."""
    peer_roundings = 4
    """How many units in the last place of a 16-bit type a peer may be off, since it may round intermediate values."""

    @property
    @abstractmethod
    def tensors(self) -> list[pl.MemoryDesc]:
        """The inputs, and then the output. The copy that it is compared with is of the first."""

    @abstractmethod
    def ours(self, engine: pl.Engine, operands: list[Any]) -> tuple[Run, str]:
        """primlet's call for arrays like `operands`, and its implementation's name."""

    @abstractmethod
    def expected(self, *inputs: Any) -> Expected:
        """From samples of the inputs in float64."""

    def random_inputs(self, library: ModuleType, normal: Normal) -> list[Any]:
        """Arrays of `library`, which is NumPy or torch. The clock converts them to the tensors' types."""
        return [4 * normal(each.dims) for each in self.tensors[:-1]]

    def sample(self, array: Any) -> Any:
        """The part of an operand that is checked."""
        return array[[0, -1]]

    @property
    def bytes_moved(self) -> int:
        """Each operand counted once."""
        return sum(each.size for each in self.tensors)

    def in_torch(self) -> Run:
        raise NotImplementedError

    def in_compiled_torch(self) -> Run:
        raise NotImplementedError

    def in_cudnn(self) -> Run:
        raise NotImplementedError

    def in_dpnp(self) -> Callable[..., Any]:
        """Takes the inputs and returns the result."""
        raise NotImplementedError

    def in_scipy(self) -> Callable[..., Any]:
        """Takes the inputs and returns the result."""
        raise NotImplementedError

    def in_onednn(self, *operands: Any) -> Callable[[], Any]:
        """Bound to the inputs and the output."""
        raise NotImplementedError

    def in_onnxruntime(self, *operands: Any) -> Callable[[], Any]:
        """Bound to the inputs and the output."""
        raise NotImplementedError


def compiled_in_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def torch_type(desc: pl.MemoryDesc) -> Any:
    import torch

    return getattr(torch, desc.dtype.numpy_name)
