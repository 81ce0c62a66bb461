"""Asking which implementation a call would get, and why the others decline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec

from primlet.core.errors import InvalidArgumentError, Rejection, shown
from primlet.engines.engine import Engine
from primlet.pd.dispatch import dispatch, same_direction
from primlet.pd.summary import heading, summary, verdicts
from primlet.verbose.tables import Table

_Parameters = ParamSpec("_Parameters")


@dataclass(frozen=True, repr=False)
class Report:
    """What `explain` found. It prints as a table, in a terminal and in a notebook."""

    engine: Engine
    problem: str
    impl_name: str | None
    """None if every implementation declines."""
    rejections: tuple[Rejection, ...]
    """Those of the call's own direction, in the order tried."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        return Table(heading(self.problem, self.engine), verdicts(self.rejections, self.impl_name))


def explain(
    function: Callable[_Parameters, Any], /, *arguments: _Parameters.args, **options: _Parameters.kwargs
) -> Report:
    """What `function(*arguments, **options)` would run on. Nothing is compiled, allocated or written."""
    if not (request_of := getattr(function, "_request_of", None)):
        raise InvalidArgumentError(
            f"the function is {shown(function)} but must be one of primlet's, with its arguments after it: "
            "explain(primlet.softmax, x, axis=0)"
        )
    request = request_of(*arguments, **options)
    engine, problem, _ = request.operation.resolve(request)
    chosen, rejections, _ = dispatch(problem, engine.device, request.options.get("impl"))
    return Report(engine, summary(problem), chosen.name if chosen else None, same_direction(rejections))
