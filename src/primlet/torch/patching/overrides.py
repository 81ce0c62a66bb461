"""How a method is replaced on one module, while its class stays as it is."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import _C, Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn.modules import module as all_modules

from primlet.core.arrays import torch_checks
from primlet.core.errors import Error, InvalidArgumentError
from primlet.engines.engine import Engine

_INSTALLED = "_primlet_overrides"
_ENGINES = {"cpu": "cpu", "cuda": "cuda", "xpu": "sycl:gpu"}
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_own_hooks, _global_hooks = itemgetter(*_HOOKS), attrgetter(*(f"_global{name}" for name in _HOOKS))
PLAIN_TYPES = Tensor, nn.Parameter
"""A subclass, such as a DTensor or a tracer's proxy, keeps the model's own code."""


class Override:
    """It lies in a module's `__dict__`, where Python finds it before the class's method of that name.

    It holds the module weakly, so that deleting a model still frees its memory at once.
    """

    name = "forward"
    description = ""
    """For the report."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._is_active = weakref.ref(module), True

    def run(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def own(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        """What the module would do without us."""
        return getattr(type(module), self.name)(module, *arguments, **keywords)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        # A compiler fuses the module's own operations with their neighbours, and could fuse nothing into ours.
        if is_compiling() or not self._is_active:
            return self.own(self.__self__, *arguments, **keywords)
        return self.run(self.__self__, *arguments, **keywords)

    def install(self) -> None:
        module = self.__self__
        for each in self, _Replicate(module):
            vars(module)[each.name] = each
            vars(module)[_INSTALLED] = overrides_of(module) | {each.name: each}

    def remove(self) -> None:
        """Another library may have wrapped it since, and then goes on calling it."""
        self._is_active = False
        if vars(self.__self__).get(self.name) is self:
            del vars(self.__self__)[self.name]

    def _bound_to(self, module: nn.Module) -> Override:
        """For a copy of the module that shares this override with it."""
        if module is self._module():
            return self
        rebound = object.__new__(type(self))
        vars(rebound).update(vars(self), _module=weakref.ref(module))
        return rebound

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_module": self.__self__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _module=weakref.ref(state["_module"]))

    # The rest is what transformers and accelerate ask of a bound method.

    @property
    def __self__(self) -> nn.Module:
        if (module := self._module()) is None:
            raise InvalidArgumentError(f"the module of this patched {self.name} is gone; keep a reference to the model")
        return module

    @property
    def __func__(self) -> Callable[..., Any]:
        def method(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            return self._bound_to(module)(*arguments, **keywords)

        method.__signature__ = inspect.signature(getattr(type(self.__self__), self.name))  # type: ignore[attr-defined]
        method.__name__ = self.name
        return method

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __signature__(self) -> inspect.Signature:
        module = self.__self__
        return inspect.signature(getattr(type(module), self.name).__get__(module))


class _Replicate(Override):
    """DataParallel copies a module's `__dict__`, whose overrides would go on using the first device's parameters."""

    name = "_replicate_for_data_parallel"

    def run(self, module: nn.Module, /) -> Any:
        replica = self.own(module)
        for override in overrides_of(module).values():
            if vars(module).get(override.name) is override:
                vars(replica)[override.name] = override._bound_to(replica)
        return replica


class Reinstall(Override):
    """At each switch between training and evaluation, transformers may reset every `forward` that has a Hub kernel."""

    name = "set_use_kernels"

    def run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        result = self.own(module, *arguments, **keywords)
        for each in module.modules():
            if "forward" in overrides_of(each) and not has_foreign(each):
                vars(each)["forward"] = overrides_of(each)["forward"]
        return result


def overrides_of(module: nn.Module) -> dict[str, Override]:
    return vars(module).get(_INSTALLED, {})  # type: ignore[no-any-return]


def remove_overrides(module: nn.Module) -> None:
    for override in vars(module).pop(_INSTALLED, {}).values():
        override.remove()


def has_foreign(module: nn.Module, name: str = "forward") -> bool:
    """Whether someone else has replaced that method on this module."""
    method = vars(module).get(name)
    if method is None or isinstance(method, Override):
        return False
    return not (inspect.ismethod(method) and method == getattr(type(module), name).__get__(module))


def is_watched(module: nn.Module) -> bool:
    """Whether other code sees this module's calls, which therefore must happen as they always did."""
    return any(_own_hooks(vars(module))) or any(_global_hooks(all_modules)) or has_foreign(module)


@functools.cache
def why_not_served(device: torch.device) -> str | None:
    if device.type not in _ENGINES:
        return f"primlet has no engine for {device.type} tensors"
    try:
        Engine(_ENGINES[device.type])
    except Error as error:
        return str(error)
    return None


def is_transformed() -> bool:
    """Under a tracer, `torch.func` and forward-mode derivatives, the model's own code runs."""
    return is_compiling() or _C._is_tracing() or _C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_bare_inference() -> bool:
    """Whether nothing records or watches torch's operations now, so that a kernel may run without an operator."""
    return not (
        is_compiling()
        or _C.is_grad_enabled()
        or torch_checks.is_watched()
        or _C._are_functorch_transforms_active()
        or _C._is_any_autocast_enabled()
        or _C._autograd._profiler_enabled()
    )


def is_plain(tensor: Any) -> bool:
    """Whether our kernels can take this tensor here."""
    if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided or tensor.is_nested or is_transformed():
        return False
    return tensor.is_cpu or why_not_served(tensor.device) is None


def autocast_type(device: torch.device) -> torch.dtype | None:
    is_on = _C._is_any_autocast_enabled() and device.type in _ENGINES and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None
