"""The call cache. A call like an earlier one runs in C from its arguments to its kernels; any other comes here.

native/key.c makes the key. An array gives its type and layout, a run-time number its type, and an option its type and
its exact value. C accepts only what the checks in Python have accepted for that key, and leaves the rest to them.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primlet.core import batch_invariance
from primlet.core.arrays.registry import KINDS, exporter_to, signatures_of
from primlet.core.dropout import Dropout
from primlet.core.post_ops import BinaryOp, EltwiseOp, PreluOp, SumOp, tensors_of
from primlet.engines import _launcher
from primlet.engines.memory import Memory
from primlet.primitives.allocation import allocated
from primlet.primitives.binding import Binding
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.direct_launch import DirectLaunch
from primlet.primitives.request import Operation, Request
from primlet.primitives.scalars import NumberSlot, number_slots, scalars_of
from primlet.verbose.sinks import is_listening

_READERS: dict[type, Any] = {
    **dict.fromkeys((float, np.float16, np.float32, np.float64), float),
    **dict.fromkeys((int, bool, *(np.dtype(code).type for code in np.typecodes["AllInteger"])), int),
    EltwiseOp: {"alg": False, "_exactly": False},
    BinaryOp: {"alg": False, "operand": True, "condition": True},
    SumOp: {"scale": False, "zero_point": False, "dtype": False},
    PreluOp: {"slopes": True},
    Dropout: {"_arguments": True, "mask_out": True},
}
"""How C reads a value of each type: as a number, as a record with each field and whether it holds values, or with the
`SignatureReader` that the first array of its type adds."""

_serials = itertools.count()


class KeyForm(NamedTuple):
    serial: int
    """It tells one function's keys from another's."""
    readers: dict[type, Any]
    holds_values: bytes
    """For each argument."""


class _Entry(NamedTuple):
    array_places: tuple[int, ...]
    """Where each of the binding's operands is among the key's values."""
    numbers: tuple[NumberSlot, ...]
    direct: DirectLaunch | None
    run: Callable[[Sequence[Any], Sequence[float]], Any]
    """Takes the call if `direct` declines it."""


_OPTIONS = KeyForm(next(_serials), _READERS, bytes(1))


class CallCache:
    """When it is full it starts again. The primitives stay cached, so each refill costs only a dispatch."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity, self._clearings = capacity, 0
        self._entries: dict[Hashable, _Entry] = {}
        self._bindings: dict[Hashable, Binding] = {}
        """By request, for the calls that C cannot read, such as those on lists and on JAX's arrays."""

    def function(self, operation: Operation, parameters: Sequence[str]) -> Callable[..., Any]:
        """It takes an argument for each of `parameters`, by position."""
        names = [operation.names.get(each, each) for each in parameters]
        form = KeyForm(next(_serials), _READERS, bytes(name in operation.value_names for name in names))
        return self._function(operation, names, form)

    def clear(self) -> None:
        self._clearings += 1
        self._entries.clear()
        self._bindings.clear()

    def _function(self, operation: Operation, names: Sequence[str], form: KeyForm) -> Callable[..., Any]:
        return _launcher.cached_function(form, self._entries, is_listening, partial(self._miss, operation, names, form))

    def _miss(self, operation: Operation, names: Sequence[str], form: KeyForm, *arguments: Any) -> Any:
        if (request := operation.request(dict(zip(names, arguments, strict=True)))) is None:
            return None
        if request.model is None:  # no result goes back to another library, so C can take the adopted arrays
            adopted = list(map(request.arrays.get, names, arguments))
            if any(map(operator.is_not, adopted, arguments)):
                return self._function(operation, names, form)(*adopted)
        key, is_cached, clearings = _key_of(request), self._capacity() and not is_listening(), self._clearings
        if is_cached and (binding := self._bindings.get(key)):
            scalars, arrays = scalars_of(request, binding.problem), [request.arrays[name] for name in binding.given]
        else:
            binding, arrays, scalars = _bound(request)
            if is_cached and key is not None:
                self._store(self._bindings, key, binding)
        if is_cached:
            self._add_entry(request, binding, form, arguments)
            if self._clearings != clearings:  # a setting may have changed while this call was compiling
                self.clear()
        result = binding.run(arrays, scalars)
        if binding.problem.output in request.values:
            return request.values[binding.problem.output]
        export = request.model and exporter_to(request.values[request.model])
        return export(result) if export and not isinstance(result, Memory) else result

    def _add_entry(self, request: Request, binding: Binding, form: KeyForm, arguments: Sequence[Any]) -> None:
        """Only if C finds the very values of the request, and the arrays need no adopting."""
        for name in binding.given:
            if (array := request.arrays[name]) is not request.values[name]:
                return
            if type(array) not in _READERS:
                _READERS[type(array)] = KINDS[type(array)].signature_reader(array)
        key, *values = _launcher.key_of(form, *arguments) or [None]
        are_same = len(values) == len(request.values) and all(map(operator.is_, values, request.values.values()))
        if key and are_same and key not in self._entries:
            places = tuple(map(list(request.values).index, binding.given))
            numbers = number_slots(request, binding.problem)
            self._store(self._entries, key, _Entry(places, numbers, binding.direct, binding.run))

    def _store(self, table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
        if len(table) >= self._capacity():
            self._entries.clear()
            self._bindings.clear()
        table[key] = value


def _key_of(request: Request) -> Hashable:
    """None if an option cannot be part of one. The signatures are read even so, since they refuse some arrays."""
    signatures, options = signatures_of(request.arrays.values()), request.options
    if chain := options.get("post_ops"):
        options = options | {"post_ops": [getattr(op, "alg", None) if tensors_of(op) else op for op in chain]}
    exactly = _launcher.key_of(_OPTIONS, options)
    return exactly and (request.operation, request.model, exactly, *request.values, None, *request.arrays, *signatures)


def _bound(request: Request) -> tuple[Binding, list[Any], list[float]]:
    """Check, dispatch and compile. The arrays end with the output, which may be new."""
    _, problem, shape = resolved = request.operation.resolve(request)
    scalars = scalars_of(request, problem)  # a bad number should not cost a compile
    compiled, stream = request.operation.compile(request, resolved), request.options.get("stream")
    stream = None if stream is None else compiled.runtime.native_stream(stream)
    arrays, allocation = [request.arrays[name] for name in problem.operands if name in request.arrays], None
    if request.model and problem.output not in request.arrays:
        output, allocation = allocated(request.arrays[request.model], shape, problem.tensors[problem.output], stream)
        arrays.append(output)
    return Binding(compiled, arrays, stream, allocation), arrays, scalars


call_cache = CallCache(lambda: primitive_cache.capacity)
"""The one that all functions share. A primitive has its own, which lives as long as it does."""
primitive_cache.on_change.append(call_cache.clear)
batch_invariance.on_change.append(call_cache.clear)


def clear_caches() -> None:
    """Forget every dispatch, as after a new implementation was added. Primitives that exist keep their kernels."""
    primitive_cache.resize(primitive_cache.capacity, keeps_entries=False)
