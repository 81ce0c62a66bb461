"""The public names: those in an `__all__`, and the members of their classes."""

import functools
import importlib
import inspect
from pathlib import Path
from types import GenericAlias

import primlet as pl
from tests.support.optional import absent

PACKAGE = Path(pl.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if "__all__ = " in path.read_text()
)
_MEMBER_KINDS = staticmethod, classmethod, property, functools.cached_property


def import_public(name):
    """A front for another library needs that library."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return absent(error.name)


def members_of(cls):
    """The methods and properties that primlet gives a class, by name."""
    own = (vars(base) for base in cls.__mro__ if base.__module__.partition(".")[0] == "primlet")
    return {
        name: getattr(cls, name)
        for members in own
        for name, value in members.items()
        if (inspect.isfunction(value) or isinstance(value, _MEMBER_KINDS)) and (name == "__call__" or name[0] != "_")
    }


def public_objects(module):
    """Functions, classes and their members, by their dotted names within the module."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value) and not isinstance(value, GenericAlias):
            found[name] = value
        if inspect.isclass(value) and name in found:
            found |= {f"{name}.{member}": each for member, each in members_of(value).items()}
    return found
