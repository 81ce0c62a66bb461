"""The base of the primitive classes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

from primlet.core.arrays.registry import adopt, is_array, signatures_of
from primlet.core.errors import InvalidArgumentError
from primlet.core.post_ops import tensors_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.binding import Binding
from primlet.primitives.checks import bad_argument, checked_scale
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.repeats import Repeat, with_latest
from primlet.verbose import events
from primlet.verbose.reasons import Reason
from primlet.verbose.sinks import is_listening

_MOST_BINDINGS = 64
"""One for each mix of array types and streams that a primitive meets, which in practice is one or two."""


class Primitive:
    """A compiled operation. It is immutable, and threads may share it."""

    _problem_kind: ClassVar[str]
    _inputs: ClassVar[tuple[str, ...]]

    def __init__(self, pd: PrimitiveDesc) -> None:
        if not isinstance(pd, PrimitiveDesc) or (pd._problem.kind, pd._problem.inputs) != (
            self._problem_kind,
            self._inputs,
        ):
            raise InvalidArgumentError(f"pd is {pd!r} but must come from {type(self).__name__}.pd")
        self._pd, self._compiled = pd, primitive_cache.compiled_for(pd)
        self._problem = problem = pd._problem
        self._has_attr = bool(problem.attr.scales or problem.attr.post_ops)
        self._tensor_counts = {
            place: len(tensors_of(op)) for place, op in enumerate(problem.attr.post_ops) if tensors_of(op)
        }
        self._scalars, self._real = problem.scalars, problem.real
        self._bindings: dict[object, Binding] = {}
        self._recent: tuple[Repeat, ...] = ()

    @property
    def desc(self) -> PrimitiveDesc:
        """The primitive descriptor that it was made from."""
        return self._pd

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._compiled.info}>"

    def _execute(
        self,
        arrays: list[Any],
        src_scale: float | None,
        dst_scale: float | None,
        post_op_args: Mapping[int, Any] | None,
        stream: Any,
    ) -> None:
        scalars: Sequence[float] = ()
        if self._has_attr or src_scale is not None or dst_scale is not None or post_op_args is not None:
            scalars = self._scale_values({"src_scale": src_scale, "dst_scale": dst_scale})
            arrays[-1:-1] = self._post_op_arrays({} if post_op_args is None else post_op_args)
        if stream is None and not is_listening():
            for repeat in self._recent:
                if repeat(scalars, *arrays) is not None:
                    return
        try:
            binding = None if is_listening() else self._bindings[stream, *signatures_of(arrays)]
        except (KeyError, TypeError):  # a new signature, an array to adopt first, or a stream that cannot be a key
            binding = None
        if binding is None:
            arrays = self._adopted(arrays)
            binding = self._binding_for(arrays, stream)
        binding.run(arrays, scalars)
        if binding.repeat and stream is None:
            self._recent = with_latest(self._recent, binding.repeat)

    def _binding_for(self, arrays: Sequence[Any], stream: Any) -> Binding:
        native_stream = None if stream is None else self._compiled.runtime.native_stream(stream)
        key = stream, *signatures_of(arrays)
        if is_listening() or not isinstance(stream, Hashable):
            return Binding(self._compiled, arrays, native_stream)
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.clear()
        binding = self._bindings[key] = self._bindings.get(key) or Binding(self._compiled, arrays, native_stream)
        return binding

    def _adopted(self, arrays: Sequence[Any]) -> list[Any]:
        *inputs, output = arrays
        missing = [name for name, array in zip(self._problem.tensors, inputs) if array is None]
        if missing:
            count = Reason.ARGUMENT_COUNT.format("inputs", len(inputs), len(inputs) - len(missing))
            raise bad_argument(count, f"{missing[0]} is missing")
        if not is_array(output):
            detail = f"{self._problem.output} is a {type(output).__name__} but must be an array or a Memory"
            raise bad_argument(Reason.ARGUMENT_COUNT.format("outputs", 1, 0), detail)
        return [adopt(array) for array in arrays]

    def _scale_values(self, given: dict[str, float | None]) -> list[float]:
        for name, value in given.items():
            if value is None and name in self._scalars:
                raise bad_argument(Reason.PARAMETER.format(name), f"the attributes have this scale, so pass {name}=")
            if value is not None and name not in self._scalars:
                events.unused_argument(name)
        return [checked_scale(name, given[name], self._real) for name in self._scalars]

    def _post_op_arrays(self, given: Mapping[int, Any]) -> list[Any]:
        if not isinstance(given, Mapping):
            detail = f"it is a {type(given).__name__} but must map places in the chain to arrays"
            raise bad_argument(Reason.PARAMETER.format("post_op_args"), detail)
        for place in given.keys() - self._tensor_counts.keys():
            events.unused_argument(f"post_op_args[{place!r}]")
        arrays: list[Any] = []
        for place, count in self._tensor_counts.items():
            entry = given.get(place)
            pair = entry if isinstance(entry, tuple | list) and len(entry) == count else (entry, None)
            arrays += [entry] if count == 1 else pair
        return arrays
