"""A problem together with the implementation that accepted it."""

import dataclasses
from typing import Any, Self

from primlet.core.arguments import is_one_of
from primlet.core.attr import Attr
from primlet.core.errors import InvalidArgumentError, Rejection
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.engine import Engine
from primlet.pd.dispatch import Search, dispatch, same_direction, unimplemented
from primlet.pd.problem import Problem
from primlet.pd.summary import heading, summary, verdicts
from primlet.verbose.tables import Table


class PrimitiveDesc:
    """What a primitive's `pd(...)` returns. Nothing is compiled until the primitive is made from it.

    It prints as a table of its operands and of what each implementation said. Its `repr` is a verbose line's fields.
    """

    def __init__(self, engine: Engine, problem: Problem, search: Search) -> None:
        if search.chosen is None:
            raise unimplemented(problem, engine.device, search.rejections)
        self._engine, self._problem, self._search, self._implementation = engine, problem, search, search.chosen

    @classmethod
    def _first(cls, engine: Any, problem: Problem, impl: str | None) -> Self:
        engine = Engine(engine)
        return cls(engine, problem, dispatch(problem, engine.device, impl))

    @classmethod
    def _restored(cls, engine: Engine, problem: Problem, impl_name: str) -> Self:
        """With that implementation if it accepts here, and else with the best."""
        search = best = dispatch(problem, engine.device)
        while search.chosen is not None and search.chosen.name != impl_name:
            search = search.resume()
        return cls(engine, problem, best if search.chosen is None else search)

    @property
    def engine(self) -> Engine:
        """Where the primitive runs."""
        return self._engine

    @property
    def impl_name(self) -> str:
        """The implementation that accepted, such as "dpex:rows"."""
        return self._implementation.name

    @property
    def rejections(self) -> tuple[Rejection, ...]:
        """Why each implementation before it declined."""
        return self._search.rejections

    @property
    def attr(self) -> Attr:
        """The attributes, with a layout chosen for each post-op operand that was `any`."""
        return self._problem.resolved_attr

    @property
    def src(self) -> MemoryDesc:
        """The input of a forward primitive."""
        return self._tensor("src")

    @property
    def dst(self) -> MemoryDesc:
        """The forward result. If it was given as `any`, this has the chosen layout, as do the others."""
        return self._tensor("dst")

    @property
    def diff_dst(self) -> MemoryDesc:
        """The gradient that a backward primitive takes."""
        return self._tensor("diff_dst")

    @property
    def diff_src(self) -> MemoryDesc:
        """The gradient that a backward primitive gives."""
        return self._tensor("diff_src")

    def tensor(self, name: str) -> MemoryDesc:
        """Any operand, by the name that a call gives it, such as "src1", "labels" or "diff_bias"."""
        if not is_one_of(name, self._problem.tensors):
            raise InvalidArgumentError(f"the name is {name!r} but must be one of {', '.join(self._problem.tensors)}")
        return self._problem.tensors[name]

    def next_impl(self) -> Self | None:
        """The same problem with the next implementation that accepts it, or None."""
        search = self._search.resume()
        return None if search.chosen is None else type(self)(self._engine, self._problem, search)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The problem alone, without what it has worked out. The reader's device may differ, so it dispatches anew."""
        return type(self)._restored, (self._engine, dataclasses.replace(self._problem), self.impl_name)

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self._problem.info(self._engine.device, self.impl_name)}>"

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        operands = [(name, repr(desc)) for name, desc in self._problem.tensors.items()]
        said = verdicts(same_direction(self.rejections), self.impl_name)
        return Table(heading(summary(self._problem), self._engine), operands + said)

    def _tensor(self, name: str) -> MemoryDesc:
        if name not in self._problem.tensors:
            raise AttributeError(f"a {self._problem.prop_kind} {self._problem.kind} has no {name}")
        return self._problem.tensors[name]
