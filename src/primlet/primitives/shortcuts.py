"""Running a function call. The first with a given signature goes through dispatch; later ones skip to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from primlet.core.arrays.registry import KINDS, exporter_to, signatures_of
from primlet.core.data_types import DataType
from primlet.engines.memory import Memory
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.allocation import allocator
from primlet.primitives.binding import Binding
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.extras import NO_EXTRAS, Extras, scalars_of
from primlet.primitives.repeats import Repeat, with_latest
from primlet.primitives.request import Request
from primlet.verbose.sinks import is_listening


class DryRun:
    """Passed as `engine=`, it makes a function return its `Request` and run nothing."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine


class _Shortcut(NamedTuple):
    binding: Binding
    allocate: Callable[[], Any] | None
    real: DataType


_shortcuts: dict[Hashable, _Shortcut] = {}
_recent: dict[Hashable, tuple[Repeat, ...]] = {}
"""By settings, for calls without extras."""
primitive_cache.on_resize += _shortcuts.clear, _recent.clear


def run(settings: tuple[Any, ...], inputs: tuple[Any, ...], out: Any, extras: Extras) -> Any:
    """`settings` are a `Request`'s fields before its inputs, then an option's type, since as a key 1.0 equals 1."""
    is_bare = extras is NO_EXTRAS
    if is_bare and not is_listening():
        try:
            recent = _recent.get(settings, ())
        except TypeError:  # an option that the checks will refuse
            recent, is_bare = (), False
        for repeat in recent:
            if (result := repeat((), *inputs) if out is None else repeat((), *inputs, out)) is not None:
                return result

    arrays = [*inputs, *extras.arrays.values()] if out is None else [*inputs, *extras.arrays.values(), out]
    key: Hashable
    try:
        key = settings, extras.key, *signatures_of(arrays)
        shortcut = None if is_listening() else _shortcuts.get(key)
    except (KeyError, TypeError):  # an array to adopt first, or an option that cannot be a key
        key = shortcut = None

    if shortcut is None:
        request = Request._make((*settings[:-1], inputs, out, extras))
        if isinstance(request.engine, DryRun):
            return request._replace(engine=request.engine.engine)
        if any(type(array) not in KINDS for array in arrays):
            return _run_adopted(settings, request)
        shortcut = _prepare(request, arrays)
        if key is not None and primitive_cache.capacity and not is_listening():
            if len(_shortcuts) >= primitive_cache.capacity:
                _shortcuts.clear()  # the primitives stay cached, so each refill costs only a dispatch
                _recent.clear()
            _shortcuts[key] = shortcut
    elif shortcut.allocate is not None:
        arrays.append(shortcut.allocate())

    shortcut.binding.run(arrays, scalars_of(extras.numbers, shortcut.real))
    if is_bare and shortcut.binding.repeat and primitive_cache.capacity and not is_listening():
        _recent[settings] = with_latest(_recent.get(settings, ()), shortcut.binding.repeat)
    return arrays[-1]


def _run_adopted(settings: tuple[Any, ...], request: Request) -> Any:
    adopted = request.adopted()
    result = run(settings, adopted.inputs, adopted.out, adopted.extras)
    if request.out is not None:
        return request.out
    export = exporter_to(request.model)
    return result if export is None or isinstance(result, Memory) else export(result)


def _prepare(request: Request, arrays: list[Any]) -> _Shortcut:
    """Check, dispatch and compile. A new output is appended to `arrays`."""
    engine, problem, shape = request.posed()
    scalars_of(request.extras.numbers, problem.real)  # a bad number should not cost a compile
    compiled = primitive_cache.compiled_for(PrimitiveDesc._first(engine, problem, request.impl))
    stream = None if request.stream is None else compiled.runtime.native_stream(request.stream)
    allocate = None
    if request.out is None:
        allocate = allocator(request.model, shape, problem.tensors[problem.output], stream)
        arrays.append(allocate())
    return _Shortcut(Binding(compiled, arrays, stream, allocate), allocate, problem.real)
