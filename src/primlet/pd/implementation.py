"""An implementation, and the ranked list of them that dispatch walks."""

import importlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import Rejection
from primlet.core.once import once
from primlet.core.plan import Plan
from primlet.pd.problem import Problem
from primlet.pd.strategy import Strategy
from primlet.pd.validation import Kernels, Validation

ADDED: dict[tuple[str, str], list[Any]] = {}
"""By primitive and engine, what `primlet.extend` has put ahead of the `ranking`."""


class Implementation(NamedTuple):
    """A primitive's validation class, which checks first, with one of an engine's strategies."""

    validation: Validation
    strategy: Strategy

    @property
    def name(self) -> str:
        return self.strategy.name

    def rejection(self) -> Rejection | None:
        """The first check that fails. Empty tensors skip the strategy's."""
        verdict = self.validation.verdict or (all(self.strategy.problem.dims) and self.strategy.verdict)
        return Rejection(self.name, *verdict) if verdict else None

    def plans(self, *, aligned: bool) -> list[Plan]:
        return self.strategy.plans(aligned=aligned)


def implementations(problem: Problem, device: DeviceInfo) -> Iterator[Implementation]:
    """Best first, and the reference last."""
    ranked = [*ADDED.get((problem.kind, device.engine), ()), *ranking(type(problem), device.engine)]
    validations = {each: each(problem, device) for each in {validation for _, validation in ranked}}
    for strategy, validation in ranked:
        yield Implementation(validations[validation], strategy(problem, device))


@once()
def ranking(kind: type[Problem], engine: str) -> list[tuple[type[Strategy], type[Validation]]]:
    """As in oneDNN, one list holds both directions. An engine's strategies and kernels are imported on first use."""
    is_cpu = engine == "cpu"
    module = importlib.import_module(f"primlet.pd.{'cpu' if is_cpu else 'gpu'}.strategies")
    lists: Mapping[Kernels, tuple[type[Strategy], ...]] = module.STRATEGIES
    serving = (each for each in kind.validations if (each.serves_cpu if is_cpu else each.serves_gpus))
    groups = itertools.groupby(serving, lambda each: lists[each.kernels])
    pairs = (pair for strategies, validations in groups for pair in itertools.product(strategies, validations))
    return sorted(pairs, key=lambda pair: pair[0].is_reference)
