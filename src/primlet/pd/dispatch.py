"""Walking an implementation list."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import InvalidArgumentError, Rejection, UnimplementedError, shown
from primlet.pd.implementation import Implementation, implementations
from primlet.pd.problem import Problem
from primlet.verbose import events
from primlet.verbose.reasons import Reason
from primlet.verbose.settings import Flag
from primlet.verbose.sinks import wants


class Search(NamedTuple):
    """How far dispatch has come."""

    chosen: Implementation | None
    rejections: tuple[Rejection, ...]
    untried: Sequence[Implementation]

    def resume(self) -> Search:
        """Go on to the next implementation that accepts."""
        rejections = self.rejections
        for place, candidate in enumerate(self.untried):
            rejection = candidate.rejection()
            if rejection is None:
                return Search(candidate, rejections, self.untried[place + 1 :])
            rejections += (rejection,)
            problem, device = candidate.strategy.problem, candidate.strategy.device
            if wants(Flag.DISPATCH, problem.kind):
                events.rejected(problem.info(device, candidate.name, resolved=False), rejection)
        return Search(None, rejections, ())


def dispatch(problem: Problem, device: DeviceInfo, impl: str | None = None) -> Search:
    """Find the first implementation that accepts, among those whose names contain `impl`."""
    listed = list(implementations(problem, device))
    kept = [each for each in listed if impl is None or (isinstance(impl, str) and impl in each.name)]
    if not kept:
        names = ", ".join(dict.fromkeys(each.name for each in listed))
        raise InvalidArgumentError(
            f"impl is {shown(impl)} but must be part of a name on the {device.engine} engine: {names}"
        )
    return Search(None, (), kept).resume()


def same_direction(rejections: Iterable[Rejection]) -> tuple[Rejection, ...]:
    """A list holds both directions. The other one's refusals tell a reader nothing."""
    return tuple(each for each in rejections if each.reason != Reason.PROP_KIND)


def unimplemented(problem: Problem, device: DeviceInfo, rejections: Sequence[Rejection]) -> UnimplementedError:
    """Neighbours that give the same reason share a line."""
    alike = itertools.groupby(same_direction(rejections), key=lambda each: f"{each.reason} ({each.detail})")
    lines = "".join(f"\n  {', '.join(each.impl_name for each in group)}: {why}" for why, group in alike)
    return UnimplementedError(
        f"no {problem.kind} implementation on {device.name} takes this problem:{lines}", rejections
    )
