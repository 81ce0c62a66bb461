"""Where lines go: standard output, as the settings say, and the `primlet` logger if its own level is DEBUG."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable

from primlet.verbose.formats import Info
from primlet.verbose.settings import Flag, Settings, state

logger = logging.getLogger("primlet")

_TEMPLATE = ",".join(("operation", *Info._fields, "exec_time"))


def is_listening() -> bool:
    """Whether any sink wants to hear of each call. This is the one test that a call makes, so it is inlined."""
    return state.traces_calls or (logger.level != logging.NOTSET and logger.isEnabledFor(logging.DEBUG))


def _is_logging() -> bool:
    """The root's level does not count, or an application at DEBUG would make each call 200 times as slow."""
    return logger.level != logging.NOTSET and logger.isEnabledFor(logging.DEBUG)


def wants(flag: Flag, kind: str) -> bool:
    return state.current.prints(flag, kind) or _is_logging()


def emit(flag: Flag, kind: str, text: str, fields: dict[str, object], started: float | None = None) -> None:
    """Send one event. `text` is its line after the prefix, and `fields` become attributes of its record."""
    settings = state.current
    if settings.prints(flag, kind):
        timestamp = f"{1000 * (started or time.time()):.6f}," if settings.timestamps else ""
        printer.print(settings, timestamp + text)
    if _is_logging():
        logger.debug("%s", text, extra=fields)


class _Printer:
    """Writes whole lines, with the header before the first."""

    describe_cpu: Callable[[], tuple[int, str]]
    """The threads and the instruction set in use now. The engines know them, and set this as they are imported."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._header_printed = False
        self._runtimes = {"cpu": "none", "gpu": "none"}
        self._unannounced: list[str] = []
        os.register_at_fork(after_in_child=self._replace_lock)

    def announce(self, kind: str, runtime: str, description: str) -> None:
        """Name a newly opened device before the next line."""
        with self._lock:
            if self._runtimes[kind] == "none":
                self._runtimes[kind] = runtime
            line = f"info,{kind},engine,runtime:{runtime},{description}"
            if line not in self._unannounced:  # each of a caller's queues opens its device again
                self._unannounced.append(line)

    def print(self, settings: Settings, text: str) -> None:
        with self._lock:
            lines = [*self._unannounced, text] if self._header_printed else [*self._header(settings), text]
            self._header_printed, self._unannounced = True, []
            block = "".join(f"{settings.prefix},v1,{line}\n" for line in lines)
            print(block, end="", file=sys.stdout, flush=True)

    def _header(self, settings: Settings) -> list[str]:
        from importlib import metadata  # it would add half to the time that importing primlet takes

        threads, isa = self.describe_cpu()
        lines = [
            f"info,primlet v{metadata.version('primlet')}",
            f"info,cpu,runtime:{self._runtimes['cpu']},nthr:{threads}",
            f"info,cpu,isa:{isa}",
            f"info,gpu,runtime:{self._runtimes['gpu']}",
            *self._unannounced,
            f"primitive,info,template:{'timestamp,' if settings.timestamps else ''}{_TEMPLATE}",
        ]
        if settings.components:
            lines.append(f"common,info,filter format is enabled, hit components: {','.join(settings.components)}")
        return lines

    def _replace_lock(self) -> None:
        self._lock = threading.RLock()  # another thread may have held it during the fork


printer = _Printer()
