"""Which events are printed: the environment, `set_verbose` and `tracing`."""

import enum
import numbers
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from primlet.core.algorithms import PRIMITIVE_KINDS
from primlet.core.errors import InvalidArgumentError


class Flag(enum.Flag):
    NONE = 0
    ERROR = enum.auto()
    WARN = enum.auto()
    CHECK = enum.auto()
    DISPATCH = enum.auto()
    PROFILE_CREATE = enum.auto()
    PROFILE_EXEC = enum.auto()


_LEVEL_1 = Flag.ERROR | Flag.WARN | Flag.PROFILE_EXEC
_TOKENS = {
    "error": Flag.ERROR,
    "warn": Flag.WARN,
    "check": Flag.CHECK,
    "dispatch": Flag.DISPATCH,
    "profile_create": Flag.PROFILE_CREATE,
    "profile_exec": Flag.PROFILE_EXEC,
    "profile": Flag.PROFILE_CREATE | Flag.PROFILE_EXEC,
    "1": _LEVEL_1,
    "2": _LEVEL_1 | Flag.PROFILE_CREATE,
    "all": ~Flag.NONE,
    "-1": ~Flag.NONE,
}
_INERT_TOKEN = re.compile(r"|[0-9]+|debuginfo=[0-9]+|profile_externals")

# So that a filter for a program that uses both libraries means the same to each.
_ONEDNN_COMPONENTS = (
    *("primitive", "reorder", "shuffle", "concat", "sum", "convolution", "deconvolution", "eltwise", "lrn"),
    *("batch_normalization", "inner_product", "rnn", "binary", "matmul", "resampling", "pooling", "reduction"),
    *("prelu", "softmax", "layer_normalization", "group_normalization", "graph", "gemm_api", "ukernel"),
)
COMPONENTS = list(dict.fromkeys((*_ONEDNN_COMPONENTS, *PRIMITIVE_KINDS)))


@dataclass(frozen=True)
class Settings:
    flags: Flag = Flag.NONE
    components: tuple[str, ...] | None = None
    """What a filter selected, or None without one."""
    prefix: str = "primlet_verbose"
    timestamps: bool = False

    def prints(self, flag: Flag, kind: str) -> bool:
        filtered = self.components is not None and flag in _TOKENS["profile"]
        return flag in self.flags and not (filtered and {kind, "primitive"}.isdisjoint(self.components or ()))


def environment_variable(name: str) -> tuple[str, str]:
    """The first of PRIMLET_name, ONEDNN_name and DNNL_name that is set and not empty, and its value."""
    variables = (f"{library}_{name}" for library in ("PRIMLET", "ONEDNN", "DNNL"))
    return next(((each, os.environ[each]) for each in variables if os.environ.get(each)), (f"PRIMLET_{name}", ""))


def with_tokens(base: Settings, text: str, source: str) -> Settings:
    """`base`, printing what oneDNN's comma-separated tokens ask for."""
    flags, components, unknown = Flag.ERROR, None, []
    for token in map(str.strip, text.lower().split(",")):
        if token in ("none", "0"):
            flags = Flag.NONE
        elif token in _TOKENS:
            flags |= _TOKENS[token]
        elif token.startswith("filter="):
            components = _selected_components(token.removeprefix("filter="))
        elif not _INERT_TOKEN.fullmatch(token):
            unknown.append(token)
    if unknown:
        known = ", ".join(["none", *_TOKENS, "filter=REGEX"])
        warnings.warn(f"{source}: ignoring unknown {', '.join(map(repr, unknown))}; use {known}", stacklevel=4)
    return replace(base, flags=Flag.NONE if components == () else flags, components=components)


def _selected_components(pattern: str) -> tuple[str, ...] | None:
    try:
        return tuple(filter(re.compile(pattern).search, COMPONENTS)) if pattern else None
    except (re.error, OverflowError):
        return None


def from_environment() -> Settings:
    variable, text = environment_variable("VERBOSE")
    base = Settings(
        prefix="primlet_verbose" if variable == "PRIMLET_VERBOSE" else "onednn_verbose",
        timestamps=bool(re.match(r"\s*[+-]?0*[1-9]", environment_variable("VERBOSE_TIMESTAMP")[1])),
    )
    return with_tokens(base, text, variable) if text else base


class _State:
    """The process's settings, under those of the `tracing` blocks that are open in any thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.base = from_environment()
        self.blocks: dict[object, Settings] = {}
        self.refresh()

    def refresh(self) -> None:
        self.current = next(reversed(self.blocks.values()), self.base)
        self.traces_calls = self.current.flags not in Flag.ERROR | Flag.WARN


state = _State()


def set_verbose(level: int) -> None:
    """Override the environment: 0 prints nothing, 1 prints executions, and 2 prints creations as well."""
    if not isinstance(level, numbers.Integral) or level not in (0, 1, 2):
        raise InvalidArgumentError(f"the verbose level is {level!r} but must be 0, 1 or 2; tracing() takes names")
    with state.lock:
        state.base = with_tokens(state.base, str(int(level)), "set_verbose")
        state.refresh()


@contextmanager
def tracing(tokens: str | int = "all") -> Iterator[None]:
    """Print verbose lines inside a `with` block, for all threads. `tokens` is as for `PRIMLET_VERBOSE`."""
    if not isinstance(tokens, str | int):
        raise InvalidArgumentError(f"tokens is {tokens!r} but must be one string, such as 'dispatch,profile'")
    block, settings = object(), with_tokens(state.base, str(tokens), "tracing")
    with state.lock:
        state.blocks[block] = settings
        state.refresh()
    try:
        yield
    finally:
        with state.lock:
            del state.blocks[block]
            state.refresh()
