"""The one form of a call: an operation and its arguments by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from primlet.core.arrays.kind import HOST
from primlet.core.dropout import dropout_values
from primlet.core.fused_options import FLAGS, FUSED_OPTIONS
from primlet.core.post_ops import chain_tensors, checked_chain
from primlet.engines.engine import Engine, runtime_of
from primlet.engines.memory import Memory
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.pd.problem import Problem
from primlet.primitives.checks import bad_argument
from primlet.primitives.compiled import Compiled, primitive_cache
from primlet.verbose.reasons import Reason

Shape: TypeAlias = tuple[int, ...]
Arguments: TypeAlias = dict[str, Any]


class Request(NamedTuple):
    """The names are those of the operand table and of the table of fused options."""

    operation: Operation
    options: Arguments
    """With the arrays' signatures and the names of the values, they determine all that is compiled."""
    values: Arguments
    """The arrays and run-time numbers as the caller gave them, in the order of the arguments."""
    arrays: Arguments
    """The operands among those, each of a known kind."""
    model: str | None = None
    """The input whose array type a new result gets."""


class Resolved(NamedTuple):
    engine: Engine
    problem: Problem
    shape: Shape = ()
    """A new result's. It differs from the descriptor's for a 0-d array."""


class Operation(ABC):
    """What a function, a primitive or a front does with its arguments when the call cache has not seen their like.

    Its answers must depend on nothing but the options, the arrays' signatures and which values are given.
    """

    def __init__(self, names: Mapping[str, str], own_values: Iterable[str]) -> None:
        """`names` gives the request's name for each parameter that has another."""
        self.names, self._spellings = names, {name: parameter for parameter, name in names.items()}
        self.value_names = {*own_values, *FUSED_OPTIONS, "dropout", "post_ops"}.difference(FLAGS)
        """The arguments that are or hold arrays and run-time numbers."""

    @abstractmethod
    def request(self, arguments: Arguments) -> Request | None:
        """It may be one for another operation. With None, the call runs nothing and returns None."""

    def resolve(self, request: Request) -> Resolved:
        """The checked problem of a request for this operation, and where it runs. Nothing is allocated or compiled."""
        raise NotImplementedError

    def compile(self, request: Request, resolved: Resolved) -> Compiled:
        pd = PrimitiveDesc._first(resolved.engine, resolved.problem, request.options.get("impl"))
        return primitive_cache.compiled_for(pd)

    def spelled(self, name: str) -> str:
        """As the caller knows it."""
        return self._spellings.get(name, name)

    def split(self, arguments: Arguments) -> tuple[Arguments, Arguments]:
        """The options and the values. native/key.c finds the values in this same order."""
        options: Arguments = {}
        values: Arguments = {}
        for name, value in arguments.items():
            if name not in self.value_names:
                options[name] = value
            elif name == "post_ops":
                options[name] = checked_chain(value)
                values |= chain_tensors(options[name])
            elif value is not None:
                values |= dropout_values(value) if name == "dropout" else {name: value}
        return options, values


def engine_for(asked: Any, places: Mapping[str, Hashable], *, may_cross: bool = False) -> Engine:
    """The engine that was asked for, else the one that holds the data."""
    devices = [place for place in places.values() if place != HOST]
    if asked is None:
        if devices and HOST in places.values() and not may_cross:
            where = ", ".join(f"{name} on {runtime_of(place).name}" for name, place in places.items())
            raise bad_argument(Reason.ENGINE, f"the operands are {where}; put them together, or pass engine=")
        return Engine(devices[0] if devices else HOST)
    own = Engine(devices[0]) if devices and isinstance(asked, str) else None
    # A name such as "sycl" covers every queue on such a device, so the data's own is the one meant.
    return own if own and f"{own.name}:".startswith(f"{asked}:") else Engine(asked)


def shape_of(array: Any) -> Shape:
    return array.desc.dims if isinstance(array, Memory) else tuple(array.shape)
