"""What a probe's verdict depends on besides a module's code, and whether that has changed since."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

_SETTING = int, float, str, type(None)
_BOOKKEEPING = {*vars(nn.Module), *vars(nn.Module()), "_is_hf_initialized"}


class Settings:
    """A module's plain attributes, such as its epsilon, as they were when it was probed."""

    def __init__(self, module: nn.Module) -> None:
        self._values = {
            name: value
            for name, value in vars(module).items()
            if name not in _BOOKKEEPING and (isinstance(value, _SETTING) or _is_library_function(value))
        }
        inherited = {name for base in type(module).__mro__ for name in vars(base) if _is_default(base, name)}
        self._inherited = inherited - vars(module).keys() - _BOOKKEEPING
        self._absent = [name for name, each in module._parameters.items() if each is None]
        words = _words_in(type(module))
        self._nested = {
            name: settings
            for name in words & vars(module).keys() - _BOOKKEEPING
            if (settings := _settings_in(vars(module)[name], words))
        }
        """Those that its code may read from another object, such as `self.config.eps`."""

    def hold_for(self, module: nn.Module) -> bool:
        state = module.__dict__
        if self._absent and any(module._parameters.get(name) is not None for name in self._absent):
            return False
        if self._nested and any(not _holds(state.get(name), each) for name, each in self._nested.items()):
            return False
        return self._values.items() <= state.items() and state.keys().isdisjoint(self._inherited)


def _words_in(kind: type[nn.Module]) -> set[Any]:
    """The names and constants in a class's own methods."""
    own = (vars(base) for base in kind.__mro__ if base not in nn.Module.__mro__)
    methods = (each for members in own for name, each in members.items() if name != "__init__")
    codes = [inspect.unwrap(each).__code__ for each in methods if inspect.isfunction(each)]
    return {word for code in codes for word in (*code.co_names, *code.co_consts) if isinstance(word, str)}


def _members(holder: Any) -> Mapping[Any, Any]:
    return holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})


def _settings_in(holder: Any, names: set[Any]) -> dict[Any, Any]:
    return {name: each for name, each in _members(holder).items() if name in names and isinstance(each, _SETTING)}


def _holds(holder: Any, settings: dict[Any, Any]) -> bool:
    return settings.items() <= _members(holder).items()


def _is_default(kind: type, name: str) -> bool:
    """Whether a class has a setting of that name, which one of its modules could hide."""
    return not name.startswith("__") and isinstance(vars(kind)[name], _SETTING)


def _is_library_function(value: Any) -> bool:
    """Such as an activation that a module keeps as an attribute."""
    return inspect.isfunction(value) or inspect.isbuiltin(value)
