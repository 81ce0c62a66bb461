"""Keeps a launch's arrays alive until the device is done with them.

dpctl's own way, a host task after each launch, costs the caller 15 to 60 us. Here the caller only appends to a list,
and a thread polls it. The thread never blocks inside a device runtime, so it cannot hold up the interpreter's exit.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

_POLL_SECONDS = 0.002
MOST_LAUNCHES = 1024
"""A caller that runs further ahead of the device waits, or the arrays that it has dropped would fill the memory."""


class _Launch(NamedTuple):
    event: Any
    owners: object


class InFlight:
    """An event is anything with `wait()` that `is_done` can test."""

    def __init__(self, is_done: Callable[[Any], bool]) -> None:
        self._is_done = is_done
        self._launches: deque[_Launch] = deque()
        self._busy, self._releasing = threading.Event(), threading.RLock()
        self._poller: threading.Thread | None = None
        self.is_forked_child = False
        atexit.register(self.wait)
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked_child", True))

    def hold(self, event: Any, owners: Any) -> None:
        self._launches.append(_Launch(event, owners))
        if not self._busy.is_set():
            self._wake_poller()
        if len(self._launches) > MOST_LAUNCHES:
            self.wait()

    def wait(self) -> None:
        """Wait for every launch so far, and let go of its arrays."""
        if self.is_forked_child:  # there they would never finish
            return
        events = [launch.event for launch in self._launches.copy()]
        for event in events:
            event.wait()
        awaited = set(map(id, events))  # asking the device again would cost a call for each
        self._release_while(lambda event: id(event) in awaited)

    def _wake_poller(self) -> None:
        with self._releasing:
            if self._poller is None:
                self._poller = threading.Thread(target=self._poll, name="primlet-in-flight", daemon=True)
                self._poller.start()
        self._busy.set()

    def _release_while(self, is_done: Callable[[Any], bool]) -> None:
        with self._releasing:
            while self._launches and is_done(self._launches[0].event):
                self._launches.popleft()

    def _poll(self) -> None:
        while self._busy.wait():
            time.sleep(_POLL_SECONDS)
            self._release_while(self._is_done)
            self._busy.clear()
            if self._launches:
                self._busy.set()
