"""Keeps a launch's arrays alive until the device is done with them.

dpctl's own way, a host task after each launch, costs the caller 15 to 60 us. Here the caller only appends to a list,
and a thread polls it. The thread never blocks inside the SYCL runtime, so it cannot hold up the interpreter's exit.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from typing import Any

import dpctl

_POLL_SECONDS = 0.002
_COMPLETE = dpctl.event_status_type.complete


class InFlight:
    def __init__(self) -> None:
        self._launches: deque[tuple[dpctl.SyclEvent, Any]] = deque()
        self._busy, self._releasing = threading.Event(), threading.RLock()
        threading.Thread(target=self._poll, name="primlet-in-flight", daemon=True).start()
        atexit.register(self.wait)

    def hold(self, event: dpctl.SyclEvent, owners: Any) -> None:
        self._launches.append((event, owners))
        if not self._busy.is_set():
            self._busy.set()

    def wait(self) -> None:
        """Wait for every launch so far, and let go of its arrays."""
        with self._releasing:
            events = [event for event, _ in self._launches.copy()]
        dpctl.SyclEvent.wait_for(events)
        self._release_finished()

    def abandon(self) -> None:
        """For a forked child, where the parent's launches never finish."""
        atexit.unregister(self.wait)

    def _release_finished(self) -> None:
        with self._releasing:
            for _ in range(len(self._launches)):
                if self._launches[0][0].execution_status is not _COMPLETE:
                    break
                self._launches.popleft()

    def _poll(self) -> None:
        while self._busy.wait():
            time.sleep(_POLL_SECONDS)
            self._busy.clear()
            self._release_finished()
            if self._launches:
                self._busy.set()
