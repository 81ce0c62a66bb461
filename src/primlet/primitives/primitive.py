"""The base of the primitive classes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

from primlet.core.arrays.registry import adopt, is_array, require_no_copy, signatures_of
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.core.post_ops import tensors_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.binding import Binding
from primlet.primitives.checks import bad_argument
from primlet.primitives.compiled import primitive_cache
from primlet.primitives.extras import checked_dropout, given, scalars_of
from primlet.primitives.repeats import Repeat, with_latest
from primlet.verbose import events
from primlet.verbose.reasons import Reason
from primlet.verbose.sinks import is_listening

_MOST_BINDINGS = 64
"""One for each mix of array types and streams that a primitive meets, which in practice is one or two."""

_MUST_BE_USED = ("scale", "temperature", "softcap", "bias", "mask", "weight", "dropout", DROPOUT_MASK, "diff_bias")
"""As in oneDNN, another argument that the primitive does not need is only logged. These would be missed."""

_REBUILT = "_problem", "_compiled", "_bindings", "_recent"


class Primitive:
    """A compiled operation. It is immutable, and threads may share it."""

    _kind: ClassVar[str]
    _is_forward: ClassVar[bool] = True

    def __init__(self, pd: PrimitiveDesc) -> None:
        problem = pd._problem if isinstance(pd, PrimitiveDesc) else None
        if problem is None or (problem.kind, problem.is_forward) != (self._kind, self._is_forward):
            raise InvalidArgumentError(f"pd is {shown(pd)} but must come from {type(self).__name__}.pd")
        self._pd, self._problem, self._compiled = pd, problem, primitive_cache.compiled_for(pd)
        self._tensor_counts = {
            place: len(tensors_of(op)) for place, op in enumerate(problem.attr.post_ops) if tensors_of(op)
        }
        self._numbers = list(dict.fromkeys(name.partition(".")[0] for name, _ in problem.scalars))
        self._operands, self._real = list(problem.tensors), problem.real
        self._bindings: dict[object, Binding] = {}
        self._recent: tuple[Repeat, ...] = ()

    @property
    def desc(self) -> PrimitiveDesc:
        """The primitive descriptor that it was made from."""
        return self._pd

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._compiled.info}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the kernels and launchers, which hold addresses."""
        return {name: value for name, value in vars(self).items() if name not in _REBUILT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Primitive.__init__(self, self._pd)

    def _execute(self, arrays: list[Any], stream: Any, options: Mapping[str, Any] | None = None) -> None:
        """`arrays` are the operands that every call has. `options` may be None if the caller passed none of them."""
        scalars: Sequence[float] = ()
        if options or self._numbers or len(arrays) < len(self._operands):
            options = given(options or {})
            if len(arrays) == len(self._operands) and list(options) == self._numbers and "dropout" not in options:
                scalars = scalars_of(options, self._real)  # only numbers, as expected, so there is nothing to sort out
            else:
                arrays[-1:-1], scalars = self._optional(len(arrays) - 1, options)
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
        named, outputs = dict(zip(self._operands, arrays)), self._problem.outputs
        inputs = [name for name in named if name not in outputs]
        if missing := [name for name in inputs if named[name] is None]:
            count = Reason.ARGUMENT_COUNT.format("inputs", len(inputs), len(inputs) - len(missing))
            raise bad_argument(count, f"{missing[0]} is missing")
        if missing := [name for name in outputs if not is_array(named[name])]:
            detail = f"{missing[0]} is {a_type(named[missing[0]])} but must be an array or a Memory"
            raise bad_argument(
                Reason.ARGUMENT_COUNT.format("outputs", len(outputs), len(outputs) - len(missing)), detail
            )
        for name in outputs:
            require_no_copy(name, named[name])
        return [adopt(array) for array in arrays]

    def _optional(self, first: int, options: dict[str, Any]) -> tuple[list[Any], list[float]]:
        """The arrays from operand `first` to the one before the output, and the scalars."""
        by_place = options.pop("post_op_args", {})
        if "dropout" in options:
            options |= given({DROPOUT_MASK: checked_dropout(options["dropout"]).mask_out})
        for name in self._numbers:
            if name not in options:
                what = "this scale" if name.endswith("_scale") else name
                raise bad_argument(Reason.PARAMETER.format(name), f"the attributes have {what}, so pass {name}=")
        for name in options.keys() - {*self._numbers, *self._operands}:
            if name in _MUST_BE_USED:
                raise bad_argument(Reason.PARAMETER.format(name), "the primitive was made without it; add it to the pd")
            events.unused_argument(name)
        chain = self._post_op_arrays(by_place)
        arrays = [options.get(name) for name in self._operands[first : -1 - len(chain)]]
        return arrays + chain, scalars_of({name: options[name] for name in self._numbers}, self._real)

    def _post_op_arrays(self, by_place: Mapping[int, Any]) -> list[Any]:
        if not isinstance(by_place, Mapping):
            detail = f"it is {a_type(by_place)} but must map places in the chain to arrays"
            raise bad_argument(Reason.PARAMETER.format("post_op_args"), detail)
        for place in by_place.keys() - self._tensor_counts.keys():
            events.unused_argument(f"post_op_args[{place!r}]")
        arrays: list[Any] = []
        for place, count in self._tensor_counts.items():
            entry = by_place.get(place)
            pair = entry if isinstance(entry, tuple | list) and len(entry) == count else (entry, None)
            arrays += [entry] if count == 1 else pair
        return arrays
