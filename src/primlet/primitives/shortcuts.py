"""Running a function call. The first with a given signature goes through dispatch; later ones skip to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from primlet.core.arrays.registry import KINDS, exporter_to
from primlet.core.data_types import DataType
from primlet.core.post_ops import BinaryOp, PostOp, PreluOp, checked_chain, tensors_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.binding import Binding
from primlet.primitives.checks import checked_scale
from primlet.primitives.compiled import primitive_cache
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
primitive_cache.on_resize.append(_shortcuts.clear)


def run(
    settings: tuple[Any, ...],
    inputs: tuple[Any, ...],
    out: Any,
    post_ops: Iterable[PostOp],
    result_scale: float | None,
    dst_scale: float | None,
) -> Any:
    """`settings` are a `Request`'s fields before its inputs. A plain tuple is much quicker to make."""
    arrays, chain_key = list(inputs), None
    if post_ops != ():
        post_ops = checked_chain(post_ops)
        arrays += [tensor for op in post_ops for tensor in tensors_of(op).values()]
        chain_key = tuple(
            op.alg if isinstance(op, BinaryOp) else PreluOp if isinstance(op, PreluOp) else op for op in post_ops
        )
    if out is not None:
        arrays.append(out)
    key: Hashable = None
    try:
        signatures = [(type(array), KINDS[type(array)].signature(array)) for array in arrays]
        key = settings, chain_key, result_scale is None, dst_scale is None, *signatures
        shortcut = None if is_listening() else _shortcuts.get(key)
    except (KeyError, TypeError):  # an array to adopt first, or an option that the checks will refuse
        shortcut = None

    if shortcut is None:
        scales = tuple(name for name, scale in (("src", result_scale), ("dst", dst_scale)) if scale is not None)
        request = Request._make((*settings, inputs, out, tuple(post_ops), scales))
        if isinstance(request.engine, DryRun):
            return request._replace(engine=request.engine.engine)
        if any(type(array) not in KINDS for array in arrays):
            return _run_adopted(settings, request, result_scale, dst_scale)
        return _run_first(key, request, result_scale, dst_scale)

    binding, allocate, real = shortcut
    scalars = () if result_scale is None and dst_scale is None else _scalars(result_scale, dst_scale, real)
    if allocate is not None:
        arrays.append(allocate())
    binding.run(arrays, scalars)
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


def _run_first(key: Hashable, request: Request, result_scale: float | None, dst_scale: float | None) -> Any:
    engine, problem = request.posed()
    scalars = _scalars(result_scale, dst_scale, problem.real)
    pd = PrimitiveDesc._first(engine, problem, request.impl)
    arrays, allocate = request.arrays, None
    if request.out is None:
        allocate = KINDS[type(arrays[0])].allocator(arrays[0], problem.tensors[problem.output])
        arrays.append(allocate())
    binding = Binding(primitive_cache.compiled_for(pd), arrays, request.stream)
    binding.run(arrays, scalars)
    if primitive_cache.capacity and not binding.is_timed and isinstance(request.dtype, Hashable):
        if len(_shortcuts) >= primitive_cache.capacity:
            _shortcuts.clear()  # the primitives stay cached, so each refill costs only a dispatch
        _shortcuts[key] = _Shortcut(binding, allocate, problem.real)
    return arrays[-1]


def _scalars(result_scale: float | None, dst_scale: float | None, real: DataType) -> Sequence[float]:
    given = {"result_scale": result_scale, "dst_scale": dst_scale}
    return [checked_scale(name, value, real) for name, value in given.items() if value is not None]
