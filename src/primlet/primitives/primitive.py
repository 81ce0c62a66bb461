"""The base of the primitive classes."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from primlet.core.arrays.registry import adopt, is_array, require_no_copy
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.core.fused_options import FUSED_OPTIONS
from primlet.core.post_ops import parameter_name, tensors_of
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.call_cache import CallCache
from primlet.primitives.checks import bad_argument
from primlet.primitives.compiled import Compiled, primitive_cache
from primlet.primitives.request import Arguments, Operation, Request, Resolved
from primlet.verbose import events
from primlet.verbose.reasons import Reason

_MOST_BINDINGS = 64
"""One for each mix of array types and streams that a primitive meets, which in practice is one or two."""


class Primitive:
    """A compiled operation. It is immutable, and threads may share it."""

    _kind: ClassVar[str]
    _is_forward: ClassVar[bool] = True
    _parameters: ClassVar[list[str]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_kind" in vars(cls):  # a caller's subclass may wrap `__call__`, with other parameters
            cls._parameters = list(inspect.signature(vars(cls)["__call__"]).parameters)[1:]

    def __init__(self, pd: PrimitiveDesc) -> None:
        problem = pd._problem if isinstance(pd, PrimitiveDesc) else None
        if problem is None or (problem.kind, problem.is_forward) != (self._kind, self._is_forward):
            raise InvalidArgumentError(f"pd is {shown(pd)} but must come from {type(self).__name__}.pd")
        self._pd, parameters = pd, self._parameters
        execution = _Execution(pd, {} if parameters[0] in problem.table else {parameters[0]: problem.inputs[0]})
        self._cached = CallCache(lambda: _MOST_BINDINGS).function(execution, parameters)

    @property
    def desc(self) -> PrimitiveDesc:
        """The primitive descriptor that it was made from."""
        return self._pd

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._pd._problem.info(self._pd.engine.device, self._pd.impl_name)}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the kernels and launchers, which hold addresses."""
        return {name: value for name, value in vars(self).items() if name != "_cached"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Primitive.__init__(self, self._pd)


class _Execution(Operation):
    """The problem is fixed, so the arguments only have to match it."""

    def __init__(self, pd: PrimitiveDesc, names: Mapping[str, str]) -> None:
        self._problem = problem = pd._problem
        super().__init__(names, [*problem.table, *problem.numbers, "post_op_args"])
        self._needed = {*problem.tensors, *(name for name, _ in problem.scalars)}
        self._resolved, self._compiled = Resolved(pd.engine, problem), primitive_cache.compiled_for(pd)

    def request(self, arguments: Arguments) -> Request:
        options, given = self.split(arguments)
        values: Arguments = {}
        for name, value in given.items():
            values |= self._post_op_arrays(value) if name == "post_op_args" else {name: value}
        for name, _ in self._problem.scalars:
            if name not in values:
                name = name.partition(".")[0]
                what = "this scale" if name.endswith("_scale") else name
                raise bad_argument(Reason.PARAMETER.format(name), f"the attributes have {what}, so pass {name}=")
        for name in values:
            if name not in self._needed:
                self._report_unused(name)
        self._check_operands(values)
        return Request(self, options, values, {name: adopt(values[name]) for name in self._problem.tensors})

    def resolve(self, request: Request) -> Resolved:
        return self._resolved

    def compile(self, request: Request, resolved: Resolved) -> Compiled:
        return self._compiled

    def _report_unused(self, name: str) -> None:
        """As in oneDNN, an argument that the primitive does not need is only logged, unless it would be missed."""
        operand, option = self._problem.table.get(name), FUSED_OPTIONS.get(name)
        if (operand and not operand.may_be_unused) or (option and option.group != "scales"):
            detail = "the primitive was made without it; add it to the pd"
            raise bad_argument(Reason.PARAMETER.format(name.partition(".")[0]), detail)
        events.unused_argument(name)

    def _check_operands(self, values: Arguments) -> None:
        outputs = self._problem.outputs
        inputs = [name for name in self._problem.tensors if name not in outputs]
        if missing := [name for name in inputs if values.get(name) is None]:
            count = Reason.ARGUMENT_COUNT.format("inputs", len(inputs), len(inputs) - len(missing))
            raise bad_argument(count, f"{missing[0]} is missing")
        if missing := [name for name in outputs if not is_array(values.get(name))]:
            count = Reason.ARGUMENT_COUNT.format("outputs", len(outputs), len(outputs) - len(missing))
            detail = f"{missing[0]} is {a_type(values.get(missing[0]))} but must be an array or a Memory"
            raise bad_argument(count, detail)
        for name in outputs:
            require_no_copy(name, values[name])

    def _post_op_arrays(self, by_place: Mapping[int, Any]) -> Arguments:
        if not isinstance(by_place, Mapping):
            detail = f"it is {a_type(by_place)} but must map places in the chain to arrays"
            raise bad_argument(Reason.PARAMETER.format("post_op_args"), detail)
        chain = dict(enumerate(self._problem.attr.post_ops))
        arrays: Arguments = {}
        for place, entry in by_place.items():
            roles = tensors_of(chain[place]) if place in chain else ()
            names = [parameter_name(int(place), role) for role in roles] or [f"post_op_args[{place!r}]"]
            is_pair = isinstance(entry, tuple | list) and len(entry) == len(names) == 2
            arrays |= dict(zip(names, entry if is_pair else [entry]))
        return arrays
