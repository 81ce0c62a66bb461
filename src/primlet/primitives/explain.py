"""Asking which implementation a call would get, and why the others decline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from primlet.core.errors import InvalidArgumentError, Rejection
from primlet.engines.engine import Engine
from primlet.pd.dispatch import dispatch, same_direction
from primlet.primitives.shortcuts import DryRun


@dataclass(frozen=True, repr=False)
class Report:
    """What `explain` found. It prints as a table."""

    engine: Engine
    problem: str
    impl_name: str | None
    """None if every implementation declines."""
    rejections: tuple[Rejection, ...]
    """Those of the call's own direction, in the order tried."""

    def __repr__(self) -> str:
        rows = [(each.impl_name, f"{each.reason}: {each.detail}") for each in self.rejections]
        rows.append((self.impl_name, "accepts") if self.impl_name else ("", "no implementation accepts"))
        width = max(len(name) for name, _ in rows)
        heading = f"{self.problem} on {self.engine.name} ({self.engine.device.name})"
        return "\n".join([heading, *(f"  {name:{width}}  {verdict}" for name, verdict in rows)])


def explain(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Report:
    """What `function(*arguments, **options)` would run on. Nothing is compiled, allocated or written."""
    if not str(getattr(function, "__module__", None)).startswith("primlet.primitives.functions."):
        raise InvalidArgumentError(
            f"the function is {function!r} but must be one of primlet's, such as primlet.softmax"
        )
    request = function(*arguments, **options | {"engine": DryRun(options.get("engine"))})
    engine, problem, _ = request.adopted().posed()
    chosen, rejections, _ = dispatch(problem, engine.device, request.impl)
    info = problem.info(engine.device, "")
    types = " ".join(f"{name}:{problem.tensors[name].dtype}" for name, _ in problem.given)
    options_shown = info.auxiliary.split()[-1] if problem.kind == "softmax" else info.auxiliary
    summary = " ".join(filter(None, (function.__name__, info.problem_desc, options_shown, types, info.attributes)))
    return Report(engine, summary, chosen.name if chosen else None, same_direction(rejections))
