"""Running a function call. The first with a given signature goes through dispatch; later ones skip to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from primlet.core.arrays.kind import HOST
from primlet.core.arrays.registry import KINDS, exporter_to, signatures_of
from primlet.core.data_types import DataType
from primlet.core.errors import EngineError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, PostOp, PreluOp, checked_chain, tensors_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.binding import Binding
from primlet.primitives.checks import checked_scale
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.repeats import Repeat, with_latest
from primlet.primitives.request import Request
from primlet.verbose.sinks import is_listening

NO_POST_OPS = ()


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
"""By settings, for calls without scales or post-ops."""
primitive_cache.on_resize += _shortcuts.clear, _recent.clear


def run(
    settings: tuple[Any, ...],
    inputs: tuple[Any, ...],
    out: Any,
    post_ops: Iterable[PostOp],
    result_scale: float | None,
    dst_scale: float | None,
) -> Any:
    """`settings` are a `Request`'s fields before its inputs, then the axis's type, since as a key 1.0 equals 1."""
    is_scaled = result_scale is not None or dst_scale is not None
    is_bare = post_ops is NO_POST_OPS and not is_scaled
    if is_bare and not is_listening():
        try:
            recent = _recent.get(settings, ())
        except TypeError:  # an option that the checks will refuse
            recent, is_bare = (), False
        for repeat in recent:
            if (result := repeat((), *inputs) if out is None else repeat((), *inputs, out)) is not None:
                return result

    arrays, chain_key = [*inputs], None
    if post_ops is not NO_POST_OPS:
        post_ops = checked_chain(post_ops)
        arrays += [tensor for op in post_ops for tensor in tensors_of(op).values()]
        chain_key = tuple(
            op.alg if isinstance(op, BinaryOp) else PreluOp if isinstance(op, PreluOp) else op for op in post_ops
        )
    if out is not None:
        arrays.append(out)
    key: Hashable
    try:
        key = settings, chain_key, result_scale is None, dst_scale is None, *signatures_of(arrays)
        shortcut = None if is_listening() else _shortcuts.get(key)
    except (KeyError, TypeError):  # an array to adopt first, or an option that cannot be a key
        key = shortcut = None

    if shortcut is None:
        scales = tuple(name for name, scale in (("src", result_scale), ("dst", dst_scale)) if scale is not None)
        request = Request._make((*settings[:-1], inputs, out, tuple(post_ops), scales))
        if isinstance(request.engine, DryRun):
            return request._replace(engine=request.engine.engine)
        if any(type(array) not in KINDS for array in arrays):
            return _run_adopted(settings, request, result_scale, dst_scale)
        shortcut = _prepare(request, arrays, result_scale, dst_scale)
        if key is not None and primitive_cache.capacity and not is_listening():
            if len(_shortcuts) >= primitive_cache.capacity:
                _shortcuts.clear()  # the primitives stay cached, so each refill costs only a dispatch
                _recent.clear()
            _shortcuts[key] = shortcut
    elif shortcut.allocate is not None:
        arrays.append(shortcut.allocate())

    shortcut.binding.run(arrays, _scalars(result_scale, dst_scale, shortcut.real) if is_scaled else ())
    if is_bare and shortcut.binding.repeat and primitive_cache.capacity:
        _recent[settings] = with_latest(_recent.get(settings, ()), shortcut.binding.repeat)
    return arrays[-1]


def _run_adopted(
    settings: tuple[Any, ...], request: Request, result_scale: float | None, dst_scale: float | None
) -> Any:
    adopted = request.adopted()
    result = run(settings, adopted.inputs, adopted.out, adopted.post_ops, result_scale, dst_scale)
    if request.out is not None:
        return request.out
    export = exporter_to(request.inputs[0])
    return result if export is None else export(result)


def _prepare(request: Request, arrays: list[Any], result_scale: float | None, dst_scale: float | None) -> _Shortcut:
    """Check, dispatch and compile. A new output is appended to `arrays`."""
    engine, problem = request.posed()
    _scalars(result_scale, dst_scale, problem.real)  # a bad scale should not cost a compile
    compiled = primitive_cache.compiled_for(PrimitiveDesc._first(engine, problem, request.impl))
    stream = None if request.stream is None else compiled.runtime.native_stream(request.stream)
    allocate = None
    if request.out is None:
        allocate = _allocator(arrays[0], problem.tensors[problem.output], stream)
        arrays.append(allocate())
    return _Shortcut(Binding(compiled, arrays, stream, allocate), allocate, problem.real)


def _allocator(like: Any, desc: MemoryDesc, stream: Any) -> Callable[[], Any]:
    kind = KINDS[type(like)]
    allocate_unchecked = kind.allocator(like, desc, stream if kind.describe(like).place != HOST else None)

    def allocate() -> Any:
        try:
            return allocate_unchecked()
        except kind.out_of_memory as error:
            raise EngineError(
                f"there is no memory for the result's {desc.size} bytes; free some, or pass out="
            ) from error

    return allocate


def _scalars(result_scale: float | None, dst_scale: float | None, real: DataType) -> Sequence[float]:
    given = {"result_scale": result_scale, "dst_scale": dst_scale}
    return [checked_scale(name, value, real) for name, value in given.items() if value is not None]
