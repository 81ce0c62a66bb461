"""Running a function call. The first with a given signature goes through dispatch; later ones skip to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arrays.numbers import Number
from primlet.core.arrays.registry import KINDS, exporter_to, signatures_of
from primlet.core.data_types import DataType
from primlet.engines.memory import Memory
from primlet.kernels.formulas.integers import as_s64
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
    has_numbers: bool
    """Whether some operands are `Number`s."""
    gives_scalar: bool
    """As in NumPy, a new result without dimensions is a scalar."""
    repeat: Repeat | None


_STREAM = Request._fields.index("stream")
_shortcuts: dict[Hashable, _Shortcut] = {}
_recent: dict[Hashable, tuple[Repeat, ...]] = {}
"""By settings, for calls without extras."""
primitive_cache.on_resize += _shortcuts.clear, _recent.clear


def run(settings: tuple[Any, ...], inputs: tuple[Any, ...], out: Any, extras: Extras) -> Any:
    """`settings` are a `Request`'s fields before its inputs, then what `exactly` gives for its options."""
    if settings[_STREAM] is not None:
        settings = *settings[:-1], (settings[-1], type(settings[_STREAM]))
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

    scalars = scalars_of(extras.numbers, shortcut.real)
    if shortcut.has_numbers:
        convert = float if shortcut.real.is_float else as_s64
        scalars += [convert(each.value) for each in arrays if type(each) is Number]
        arrays = [each for each in arrays if type(each) is not Number]
    shortcut.binding.run(arrays, scalars)
    if is_bare and shortcut.repeat and primitive_cache.capacity and not is_listening():
        _recent[settings] = with_latest(_recent.get(settings, ()), shortcut.repeat)
    return arrays[-1][()] if shortcut.gives_scalar else arrays[-1]


def _run_adopted(settings: tuple[Any, ...], request: Request) -> Any:
    adopted = request.adopted()
    result = run((*adopted[: len(settings) - 1], settings[-1]), adopted.inputs, adopted.out, adopted.extras)
    if request.out is not None:
        return request.out
    export = exporter_to(request.model)
    if export is None or isinstance(result, Memory):
        return result
    return export(np.asarray(result) if isinstance(result, np.generic) else result)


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
    binding = Binding(compiled, [each for each in arrays if type(each) is not Number], stream, allocate)
    gives_scalar = allocate is not None and not shape and type(arrays[-1]) is np.ndarray
    repeat = None if problem.by_value else binding.repeat
    repeat = partial(_as_scalar, repeat) if repeat and gives_scalar else repeat
    return _Shortcut(binding, allocate, problem.real, bool(problem.by_value), gives_scalar, repeat)


def _as_scalar(repeat: Repeat, *arguments: Any) -> Any:
    return None if (result := repeat(*arguments)) is None else result[()]
