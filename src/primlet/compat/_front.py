"""What the fronts share. A call is checked and translated once for each signature, and then skips to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from primlet.core.arrays.registry import adopt, describe, is_array, require_no_copy, signatures_of
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.pd.problem import Problem
from primlet.primitives.binding import Binding
from primlet.primitives.checks import checked_scale
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.repeats import Repeat, with_latest
from primlet.primitives.request import engine_for, shape_of
from primlet.verbose.sinks import is_listening

I32_LIMIT = 2**31
FLOAT_TYPES = DataType.F32, DataType.F16, DataType.BF16, DataType.F64
_LARGEST_F32 = float(np.finfo(np.float32).max)


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """It differs from the descriptor's for a 0-d array."""
    desc: MemoryDesc

    @staticmethod
    def of(name: str, array: Any) -> Operand:
        if not is_array(array):
            raise InvalidArgumentError(f"{name} is {a_type(array)} but must be an array or a Memory")
        array = adopt(array)
        return Operand(name, shape_of(array), describe(array).desc)


class Call(NamedTuple):
    """One function of an upstream library."""

    names: tuple[str, ...]
    """Of its tensors, in the order of `Problem.tensors`."""
    translate: Callable[..., Problem]
    """Takes the operands and then the options, and makes upstream's checks. It must depend on nothing else."""


Settings: TypeAlias = tuple[Call, tuple[Any, ...], Any, Any]
"""The call, its options, the engine and the stream."""

_bindings: dict[Hashable, tuple[Binding, Problem]] = {}
_recent: dict[Settings, tuple[Repeat, ...]] = {}
primitive_cache.on_resize += _bindings.clear, _recent.clear


def run(settings: Settings, arrays: Sequence[Any], alpha: float | None = None) -> None:
    """`alpha` is the source scale, for a problem that has one."""
    scalars = () if alpha is None else (alpha,)
    try:
        recent, is_cached = _recent.get(settings, ()), not is_listening()
    except TypeError:  # a stream that cannot be a key, or an option that the checks will refuse
        recent, is_cached = (), False
    if is_cached and (alpha is None or abs(alpha) <= _LARGEST_F32):  # beyond that, it depends on the type
        for repeat in recent:
            if repeat(scalars, *arrays) is not None:
                return

    adopted = [adopt(array) if is_array(array) else array for array in arrays]
    if adopted[-1] is not arrays[-1]:
        require_no_copy(settings[0].names[-1], arrays[-1])
    try:
        signatures = signatures_of(adopted)  # also without a cache, as it refuses a tensor that autograd tracks
        key = (settings, *signatures) if is_cached and primitive_cache.capacity else None
    except KeyError:  # no array, as the checks will say
        key = None
    binding, problem = _bindings.get(key) or _prepare(settings, adopted, key)
    if alpha is not None:
        checked_scale("alpha", alpha, problem.real)
    binding.run(adopted, scalars)
    if key and binding.repeat:
        _recent[settings] = with_latest(recent, binding.repeat)


def _prepare(settings: Settings, arrays: Sequence[Any], key: Hashable) -> tuple[Binding, Problem]:
    (names, translate), options, engine, stream = settings
    problem = translate([Operand.of(name, array) for name, array in zip(names, arrays)], *options)
    engine = engine_for(engine, {name: describe(array).place for name, array in zip(names, arrays)})
    compiled = primitive_cache.compiled_for(PrimitiveDesc._first(engine, problem, None))
    prepared = Binding(compiled, arrays, None if stream is None else compiled.runtime.native_stream(stream)), problem
    if key:
        if len(_bindings) >= primitive_cache.capacity:
            _bindings.clear()  # the primitives stay cached, so each refill costs only a dispatch
            _recent.clear()
        _bindings[key] = prepared
    return prepared


def is_row_major(desc: MemoryDesc, first_dim: int = 0) -> bool:
    """Whether the dimensions from `first_dim` on are packed. The stride of an extent of 1 does not count."""
    packed = MemoryDesc(desc.dims, desc.dtype).strides
    fits = [extent == 1 or own == stride for extent, own, stride in zip(desc.dims, desc.strides, packed)]
    return desc.is_plain and (all(fits[first_dim:]) or not desc.element_count)
