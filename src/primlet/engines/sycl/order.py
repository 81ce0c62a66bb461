"""The order of work on a queue, which primlet shares with dpnp.

dpnp starts each task after all the unfinished events in the queue's order manager, and the manager asks the device
about every one of them at each use. So the host's time would grow with each launch that is still queued. But a launch
of ours follows everything before it, and can stand for all that: we extend the manager to hold only the latest.

That one stays in Python. dpctl's C++ opens the default device when it first sees an event, which may be a broken GPU.
"""

from typing import Any

import dpctl
from dpctl.utils import SequentialOrderManager
from dpctl.utils._order_manager import _SequentialOrderManager


class OrderManager(_SequentialOrderManager):  # type: ignore[misc]
    """It needs no lock: threads that launch at once each leave their own event, and remove only those they follow."""

    _latest: set[dpctl.SyclEvent]
    _revision = object()
    """Replaced whenever someone else adds work."""
    _followed_revision: object = None

    def collect(self, after: list[dpctl.SyclEvent]) -> object:
        """Adds to `after` what a new launch must wait for. Returns the revision, which `append` takes back."""
        revision = self._revision
        if revision is not self._followed_revision:
            after += super().submitted_events
        after += self._latest
        return revision

    def append(self, event: dpctl.SyclEvent, after: list[dpctl.SyclEvent], revision: object) -> None:
        """`event` must depend on all of `after`."""
        self._latest.add(event)
        self._latest.difference_update(after)
        self._followed_revision = revision

    def wait_for_submitted(self) -> None:
        """dpctl's `wait` walks its lists without the GIL, and crashes if another thread adds to them meanwhile."""
        dpctl.SyclEvent.wait_for([*super().submitted_events, *self._latest])

    # The rest is what dpnp calls.

    def add_event_pair(self, host_task_ev: Any, comp_ev: Any) -> None:
        super().add_event_pair(host_task_ev, comp_ev)
        self._revision = object()

    @property
    def submitted_events(self) -> list[dpctl.SyclEvent]:
        return [*super().submitted_events, *(event for event in self._latest.copy() if not is_complete(event))]

    @property
    def num_submitted_events(self) -> int:
        return len(self.submitted_events)

    def wait(self) -> None:
        dpctl.SyclEvent.wait_for(list(self._latest))
        super().wait()


def order_of(queue: dpctl.SyclQueue) -> OrderManager:
    """The manager changes class in place, because dpnp may be holding it on another thread."""
    manager: OrderManager = SequentialOrderManager[queue]
    if type(manager) is not OrderManager:
        manager.__dict__.setdefault("_latest", set())
        manager.__class__ = OrderManager
    return manager


def is_complete(event: dpctl.SyclEvent) -> bool:
    return event.execution_status is dpctl.event_status_type.complete
