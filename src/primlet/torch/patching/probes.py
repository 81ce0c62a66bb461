"""Finding out what a module computes, by running its code on a stand-in with random parameters.

Random points show that two smooth functions are the same, but could miss a clamp or a branch on the data. So a probe
also watches the operations, and stops at any that is not on a short list, which has no random ones either.
"""

from __future__ import annotations

import copy
import inspect
import pickle
import random
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

FLOAT_TYPES = torch.float32, torch.bfloat16, torch.float16, torch.float64
LEADING_SHAPES = (6,), (2, 3), (3, 1, 2)
"""Six rows at three ranks. A module that works along another axis than the last cannot match at all of them."""

_SMOOTH = {"add", "sub", "rsub", "mul", "div", "neg", "pow", "square", "sqrt", "rsqrt", "reciprocal", "sum", "mean"}
_COPIES = {"_to_copy", "clone", "alias", "detach", "view", "_unsafe_view", "expand", "squeeze", "unsqueeze"}
_CONSTANTS = {"lift_fresh", "scalar_tensor", "empty", "empty_like", "ones", "ones_like", "zeros", "zeros_like"}


class Declined(Exception):
    """Its text is the reason that the report gives."""


@contextmanager
def isolated(*, grad: bool) -> Iterator[None]:
    """Whatever the caller has switched on, autocast apart, neither sees a probe nor changes it."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch.set_grad_enabled(grad),
    ):
        yield


def noise(*shape: int, seed: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)


def takes_one_input(module: nn.Module) -> bool:
    _, *parameters = inspect.signature(type(module).forward).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return bool(parameters) and all(each.default is not each.empty for each in named[1:])


def stand_in(module: nn.Module, members: Mapping[str, Any], *, training: bool) -> Any:
    """The module without its hooks, and with other parameters or children by these names."""
    result = object.__new__(type(module))
    state = {name: copy.copy(each) if type(each) in (list, dict, set) else each for name, each in vars(module).items()}
    state |= {name: {} for name, each in state.items() if name.endswith("_hooks") and isinstance(each, dict)}
    state["_buffers"] = {name: None if each is None else each.clone() for name, each in state["_buffers"].items()}
    for kind in "_parameters", "_buffers", "_modules":
        state[kind] = {name: members.get(name, each) for name, each in state[kind].items()}
    state.pop("forward", None)
    vars(result).update(state | {name: members[name] for name in members.keys() & state.keys()}, training=training)
    return result


def call(module: nn.Module, operations: Collection[str], *inputs: Tensor) -> Tensor:
    """Runs a stand-in, which may use these `operations` besides arithmetic and must leave no trace."""
    before, generators = _state(module, inputs), _generators()
    try:
        with warnings.catch_warnings(action="ignore"), _Only({*_SMOOTH, *_COPIES, *_CONSTANTS, *operations}):
            result = type(module).forward(module, *inputs)
    except Declined:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:100]
        raise Declined(f"it fails on a probe of shape {tuple(inputs[0].shape)} with {cause}") from error
    if _state(module, inputs) != before:
        raise Declined("it changes its input or its own state")
    if _generators() != generators:
        raise Declined("it draws a random number in Python, so a probe cannot cover all its cases")
    if not isinstance(result, Tensor):
        raise Declined(f"it returns a {type(result).__name__}, not a tensor")
    return result


def _state(module: nn.Module, inputs: Sequence[Tensor]) -> list[Any]:
    tensors = [*inputs, *module._parameters.values(), *module._buffers.values()]
    attributes = [(name, id(each), [*map(id, _contents(each))]) for name, each in vars(module).items()]
    return [*attributes, *((id(each), each._version) for each in tensors if each is not None)]


def _contents(holder: Any) -> Collection[Any]:
    """Where a module could leave a statistic or an auxiliary loss."""
    if isinstance(holder, list | set):
        return holder
    return (holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})).values()


def _generators() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002


class _Only(TorchDispatchMode):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._names = names

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = operator.overloadpacket.__name__.removesuffix("_")
        if operator.namespace == "primlet":
            raise Declined("it calls primlet already")
        if name == "_local_scalar_dense":
            raise Declined("it reads a tensor's value in Python, so a probe cannot cover all its cases")
        if name not in self._names or (keywords or {}).get("rounding_mode"):
            raise Declined(f"it uses {name}, which our formula lacks")
        return operator(*arguments, **(keywords or {}))


def agrees(actual: Tensor, exact: Tensor, *types: torch.dtype | None, slack: float = 1.0) -> bool:
    """Within 32 units of f32, or 4 of the narrowest of `types`, of the largest element in each row."""
    narrow = [4 * torch.finfo(each).eps for each in (actual.dtype, *types) if each is not None and each.itemsize < 4]
    bound = slack * max(narrow, default=32 * torch.finfo(torch.float32).eps) * exact.abs().amax(-1, keepdim=True)
    return actual.shape == exact.shape and bool(((actual.cpu() - exact).abs() <= bound).all())


def check_gradients(actual: Tensor, exact: Tensor, inputs: Sequence[Tensor]) -> None:
    """A module can have the right values and still stop or scale a gradient."""
    d_result = noise(*actual.shape, seed=9)
    if actual.requires_grad:
        found, wanted = (
            torch.autograd.grad(each, inputs, d_result.to(each.dtype), retain_graph=True, materialize_grads=True)
            for each in (actual, exact)
        )
        if all(agrees(*pair, slack=16) for pair in zip(found, wanted)):
            return
    raise Declined("it has our values but another gradient")
