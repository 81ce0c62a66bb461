"""Slow steps that are taken once, such as opening a device or compiling a kernel, and that must not stop halfway.

Ctrl-C within a compiler's import can leave it broken for the rest of the process, and a fork within a compile leaves
the child with locks that nobody will release. So these steps run one at a time, a fork waits for them, and they stay
off the main thread, which is the only one that signals interrupt. It merely waits, so Ctrl-C ends the call at once.
"""

from __future__ import annotations

import functools
import logging  # noqa: F401  # a fork must take our lock before its lock, so its fork handler is registered first
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

_MOST_JUST_BUILT = 16

_Key = ParamSpec("_Key")
_Result = TypeVar("_Result")

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def once(most: int | None = None) -> Callable[[Callable[_Key, _Result]], Callable[_Key, _Result]]:
    """Like `functools.lru_cache`, but threads that miss together get one and the same result."""

    def decorate(build: Callable[_Key, _Result]) -> Callable[_Key, _Result]:
        just_built = functools.lru_cache(_MOST_JUST_BUILT)(build)  # for those that were waiting at the lock
        cached = functools.lru_cache(most)(lambda *key: _undisturbed(lambda: just_built(*key)))
        return cast("Callable[_Key, _Result]", functools.update_wrapper(cached, build))

    return decorate


class cached_property(Generic[_Result]):
    """As in functools from Python 3.12 on. In 3.11 that one takes a lock, which a fork can leave taken for good."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def _undisturbed(step: Callable[[], _Result]) -> _Result:
    outcomes: queue.SimpleQueue[tuple[_Result] | BaseException] = queue.SimpleQueue()

    def take_step() -> None:
        try:
            with _lock:
                outcomes.put((step(),))
        except BaseException as error:
            outcomes.put(error)

    if threading.current_thread() is not threading.main_thread() or not _started(take_step):
        take_step()
    outcome = outcomes.get()  # an interrupted `Thread.join` would count the thread as ended, and exit would not wait
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]


def _started(target: Callable[[], None]) -> bool:
    try:
        threading.Thread(target=target, name="primlet-compile", daemon=False).start()
    except RuntimeError:  # the interpreter is exiting, or the system has no more threads
        return False
    return True
