"""Implementations from another package, such as a call of a vendor's library."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from primlet.core.arguments import is_one_of
from primlet.core.arrays.host import digit_view, span_bytes
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.attr import AttrMask
from primlet.core.errors import InvalidArgumentError, shown
from primlet.core.plan import Plan
from primlet.engines.runtime import Launcher
from primlet.extend.checks import OutsideChecks
from primlet.extend.names import check_name
from primlet.pd.implementation import ADDED
from primlet.pd.passes import Pass
from primlet.pd.registry import PRIMITIVES
from primlet.pd.strategy import Strategy
from primlet.pd.validation import CheckList, Checks, expect
from primlet.primitives.call_cache import clear_caches
from primlet.verbose.reasons import Reason

_ENGINES = "cpu", "sycl", "cuda"


class Implementation(OutsideChecks):
    """The base of an implementation: a list of checks, and the code that runs what they accept.

    Before its own checks come those that follow from its class attributes. It is never given empty or blocked tensors.
    """

    name: ClassVar[str]
    """As "library:strategy", for `impl=`, `explain` and verbose lines."""
    engines: ClassVar[tuple[str, ...]] = ("cpu",)
    is_forward: ClassVar[bool] = True
    attributes: ClassVar[AttrMask] = AttrMask.NONE
    """Those that it applies."""
    optional_operands: ClassVar[tuple[str, ...]] = ()
    """Those that it takes."""

    @abstractmethod
    def execute(self, arrays: Mapping[str, Any], numbers: Mapping[str, float], stream: Any) -> None:
        """Write the outputs. On `cpu` the arrays are NumPy views, and elsewhere the caller's own or `Memory`."""


def add_implementation(primitive: str, implementation: type[Implementation]) -> None:
    """Rank it first among those of `primitive`, such as "softmax". It replaces one of its name and direction."""
    if not is_one_of(primitive, PRIMITIVES):
        raise InvalidArgumentError(f"the primitive is {shown(primitive)} but must be one of {', '.join(PRIMITIVES)}")
    is_class = isinstance(implementation, type) and issubclass(implementation, Implementation)
    if not is_class or implementation.__abstractmethods__:
        raise InvalidArgumentError(f"{shown(implementation)} must be an Implementation class with checks and execute")
    name, engines = getattr(implementation, "name", None), implementation.engines
    check_name("the implementation", name, (), r"(?!(jit|ref|dpex|spirv|cuda):)[a-z0-9_]+(:[a-z0-9_]+)+")
    if not isinstance(engines, tuple | list) or not all(is_one_of(each, _ENGINES) for each in engines):
        raise InvalidArgumentError(f"engines is {shown(engines)} but must be a tuple of some of {_ENGINES}")

    class Declared(_Declared):
        outside = implementation

    class Runner(_Runner):
        outside = implementation

    for engine in _ENGINES:
        others = [pair for pair in ADDED.get((primitive, engine), ()) if not _is_alike(pair[0].outside, implementation)]
        ADDED[primitive, engine] = [*[(Runner, Declared)] * (engine in engines), *others]
    clear_caches()


def _is_alike(one: type[Implementation], other: type[Implementation]) -> bool:
    return (one.name, one.is_forward) == (other.name, other.is_forward)


class _Declared(CheckList):
    outside: ClassVar[type[Implementation]]

    def checks(self) -> Checks:
        problem, outside = self.problem, self.outside
        yield self.expect_forward() if outside.is_forward else self.expect_backward()
        yield expect(all(problem.dims), Reason.SHAPE, "the tensors are empty")
        yield expect(not getattr(problem, "is_shard", False), Reason.SHAPE, "the rows go on in other shards")
        yield self.expect_plain()
        yield self.expect_attributes(outside.attributes)
        keeps_order = AttrMask.BATCH_INVARIANT in outside.attributes or not problem.attr.batch_invariant
        yield expect(keeps_order, Reason.ATTR, "BATCH_INVARIANT is set, and is not among its attributes")
        for name, _ in problem.given:
            is_taken = not problem.table[name].is_optional or name in outside.optional_operands
            yield expect(is_taken, Reason.PARAMETER.format(name), "it is not among optional_operands")
        for name in problem.by_value:
            yield expect(False, Reason.PARAMETER.format(name), "it is a number and not an array")
        yield from outside(problem, self.device).checks()


class _Runner(Strategy):
    """It is also the `Executable` of its one plan."""

    outside: ClassVar[type[Implementation]]

    @property
    def name(self) -> str:
        return self.outside.name

    def plans(self, *, aligned: bool) -> list[Plan]:
        scalars = tuple(name for name, _ in self.problem.scalars)
        return [Plan((), tuple(self.problem.operands), scalars, {}, executable=self)]

    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        yield from ()

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        descs, execute = self.problem.operands, self.outside(self.problem, self.device).execute

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float:
            if self.device.engine == "cpu":
                arrays = [digit_view(span_bytes(at, desc), desc) for at, desc in zip(addresses, descs.values())]
            started = time.perf_counter()
            execute(dict(zip(descs, arrays)), {each.name: n for each, n in zip(self.problem.scalars, scalars)}, stream)
            return 1000 * (time.perf_counter() - started)

        return launch
