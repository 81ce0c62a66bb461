"""From a function's arguments to its problem. The operand table gives all that most primitives need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias

from primlet.core.arguments import checked_flag
from primlet.core.arrays.kind import HOST, ArrayInfo
from primlet.core.arrays.numbers import Number
from primlet.core.arrays.registry import KINDS, describe, is_array, require_no_copy
from primlet.core.attr import attr_of
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_NUMBERS
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.fused_options import FLAGS, FUSED_OPTIONS, FUSED_OUTPUTS
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import SumOp
from primlet.pd.checks import checked_axes
from primlet.pd.problem import Extents, Problem
from primlet.pd.rows import RowProblem, with_unit_axes, without_axes
from primlet.primitives.functions import promotion
from primlet.primitives.request import Arguments, Operation, Request, Resolved, Shape, engine_for, shape_of

Descs: TypeAlias = dict[str, MemoryDesc]

_FLAGS = *FLAGS, "keepdims"
_GENERAL_OPTIONS = frozenset({*_FLAGS, "post_ops", "dtype", "result_strides", "engine", "impl", "stream"})


class FunctionOperation(Operation):
    """One direction of a primitive, as a function that makes its own result unless it is given `out`.

    `names` gives the operand table's name for each parameter that has another, such as {"x": "src"}, and `fixed` holds
    the options that the function has no parameter for. Any option that not all functions have goes to the problem.
    """

    crosses_engines = False
    number_operands: tuple[str, ...] = ()
    """Those that only steps read, so that a number there can be a kernel's argument."""
    conditions: tuple[str, ...] = ()
    """Those that only choose, so that their type must not decide that of the arithmetic."""

    def __init__(
        self, problem_type: type[Problem], names: Mapping[str, str], *, is_forward: bool = True, **fixed: Any
    ) -> None:
        table = problem_type.forward_operands if is_forward else problem_type.backward_operands
        self.table, self.output = {each.name: each for each in table}, table[-1].name
        self._problem_type, self.is_forward, self.fixed = problem_type, is_forward, fixed
        self._make_problem = problem_type.forward if is_forward else problem_type.backward
        usual_names = {"out": self.output, "axis": "axes", "result_scale": "src_scale"}
        super().__init__({**usual_names, **names}, [*self.table, *problem_type.numbers])

    def inputs(self, options: Arguments) -> Sequence[str]:
        """The operands that every call has. The first is the model for the result."""
        return [name for name, each in self.table.items() if not (each.is_optional or each.is_output)]

    def model(self, inputs: Sequence[str], values: Arguments) -> str:
        return inputs[0]

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        """Unless the caller names one. A row primitive gives floats for integers, as SciPy does."""
        return promotion.float_for(inputs[0].dtype) if issubclass(self._problem_type, RowProblem) else inputs[0].dtype

    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        shape = shapes[self.inputs(options)[0]]
        if self.table[self.output].extents is not Extents.PER_ROW:
            return shape
        axes = checked_axes(self._problem_type.kind, options["axes"], len(shape) or 1)
        return (with_unit_axes if options.get("keepdims") else without_axes)(shape, axes)

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, options: Arguments) -> str | None:
        return inputs[0].tag if inputs[0].dims == dims else None

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        """The primitive's own operands as it takes them, for a result of `dims`. They broadcast as in NumPy."""
        first, *others = self.inputs(options)
        own = descs[first].dims
        same = {name: descs[name].broadcast_to(own) for name in others if self.table[name].extents is Extents.SAME}
        ranked = [name for name in descs if self.table[name].extents is Extents.BROADCAST]
        changed = same | {name: with_rank(descs[name], len(own)) for name in ranked}
        return {name: changed.get(name) or desc for name, desc in descs.items()}

    def list_type(self, name: str, value: Any, model: DataType, options: Arguments) -> DataType | None:
        """The type to hold an input that is a list or a Python number, beside an array of type `model`.

        It is at least f32, since 65536.0 is infinite in f16.
        """
        return max(DataType.F32, model, key=lambda dtype: dtype.size) if model.is_float else None

    def as_operand(self, name: str, value: Any, model: DataType, result: DataType) -> Any:
        """An optional operand, which may be a list or a Python number, as an array of a known kind."""
        keeps_type = name in FUSED_OPTIONS and FUSED_OPTIONS[name].array == "condition"
        is_argument = name in self.number_operands or name not in self.table
        return promotion.as_operand(value, model, result, keeps_type, is_argument)

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        """The problem's own fields, from the options that not all functions have."""
        return options

    def request(self, arguments: Arguments) -> Request:
        options, values = self.split(self.fixed | arguments)
        options |= {name: checked_flag(name, options[name]) for name in _FLAGS if name in options}
        inputs = self.inputs(options)
        arrays = dict.fromkeys(inputs) | {name: each for name, each in values.items() if self._is_operand(name, each)}
        request = Request(self, options, values, arrays, self.model(inputs, arrays))
        return request if all(type(each) in KINDS for each in arrays.values()) else self._adopted(request)

    def resolve(self, request: Request) -> Resolved:
        options, chain = request.options, request.options.get("post_ops", ())
        infos = {name: describe(array) for name, array in request.arrays.items()}
        shape = self.result_shape({name: shape_of(array) for name, array in request.arrays.items()}, options)
        dims = shape or (1,)
        descs = self.aligned({name: info.desc for name, info in infos.items() if name in self.table}, dims, options)
        inputs = [descs[name] for name in self.inputs(options)]
        dtype = self._result_type(request, inputs)
        if self.output not in descs:
            if any(isinstance(op, SumOp) for op in chain):
                raise InvalidArgumentError("a SumOp adds what the output holds, so it needs out=")
            strides = options.get("result_strides")  # primlet.torch asks for torch's own, or with () for row-major
            tag = self.result_tag(inputs, dims, options) if strides is None else None
            descs[self.output] = MemoryDesc(dims, dtype, tag, strides=strides or None)

        # A pre-op's array broadcasts to the input, and a post-op's to the result.
        ranks = {name: inputs[0].rank if name in FUSED_OPTIONS else len(dims) for name in infos}
        fused = {name: with_rank(info.desc, ranks[name]) for name, info in infos.items() if name not in self.table}
        given = [*(name for name in request.values if name not in self.table), *filter(options.get, FLAGS)]
        attr = attr_of(given, fused, chain)
        own_options = {name: value for name, value in options.items() if name not in _GENERAL_OPTIONS}
        problem = self._make_problem(descs, attr, **self.problem_options(own_options, descs, infos))
        places = {name: infos[name].place for name in problem.tensors if name in infos}
        if by_value := tuple(name for name, place in places.items() if place is None):
            problem = replace(problem, by_value=by_value)
            places = {name: place for name, place in places.items() if place is not None}
        return Resolved(engine_for(options.get("engine"), places, may_cross=self.crosses_engines), problem, shape)

    def _is_operand(self, name: str, value: Any) -> bool:
        if not (option := FUSED_OPTIONS.get(name)):
            return name not in self._problem_type.numbers
        return bool(option.array) and (not option.numbers or is_array(value) or isinstance(value, list | tuple))

    def _result_type(self, request: Request, inputs: Sequence[MemoryDesc]) -> DataType:
        """A `dtype` that names no type is refused even where `out` overrides it."""
        options, out = request.options, request.arrays.get(self.output)
        if options.get("dtype") is not None:
            dtype = DataType.of(options["dtype"])
        elif not (dtype := self.result_type(inputs, options)).is_float:
            dtype = promotion.after_chain(dtype, options.get("post_ops", ()), DROPOUT_NUMBERS[0] in request.values)
        return dtype if out is None else describe(out).desc.dtype

    def _adopted(self, request: Request) -> Request:
        """The same request over arrays of known kinds."""
        given, options, inputs = request.arrays, request.options, self.inputs(request.options)
        outputs = *FUSED_OUTPUTS, *(name for name, each in self.table.items() if each.is_output)
        for name, value in ((self.spelled(name), given[name]) for name in given if name in outputs):
            if not is_array(value):
                raise InvalidArgumentError(f"{name} is {a_type(value)} but must be an array or a Memory")
            require_no_copy(name, value)
        model = describe(given[request.model or ""])
        dtype, arrays = model.desc.dtype, {}
        for name in inputs:
            is_argument = name in self.number_operands and name != request.model
            held_as = self.list_type(name, given[name], dtype, options)
            arrays[name] = promotion.as_input(given[name], held_as, is_argument)
        descs = [model.desc if promotion.yields(given[name], dtype) else describe(arrays[name]).desc for name in inputs]
        result = self._result_type(request, descs)
        for name, value in given.items():
            if name in self.conditions or name.endswith(".condition"):
                arrays[name] = promotion.as_condition(value)
            elif name not in inputs:
                arrays[name] = self.as_operand(name, value, dtype, result)
        options = options | {"dtype": result}
        # Lists have no device of their own. They stay on the host, where their values can be checked, until the launch.
        has_list = any(not is_array(given[name]) and type(arrays[name]) is not Number for name in given)
        if has_list and model.place != HOST:
            places = {name: describe(arrays[name]).place for name in given if is_array(given[name])}
            options["engine"] = engine_for(options.get("engine"), places)
        return request._replace(options=options, arrays=arrays)


def with_rank(desc: MemoryDesc, rank: int) -> MemoryDesc:
    """With leading extents of 1, as in NumPy's broadcasting."""
    return desc.broadcast_to((1,) * (rank - desc.rank) + desc.dims) or desc


def broadcast_to_rows(desc: MemoryDesc, dims: Shape, axes: Any) -> MemoryDesc:
    """To one element for each row of a tensor of `dims`, if it can be. The problem's checks refuse what cannot."""
    given = axes if isinstance(axes, tuple) else (axes,)
    if not all(isinstance(axis, Integral) for axis in given):
        return desc
    rows = with_unit_axes if desc.rank == len(dims) else without_axes
    return desc.broadcast_to(rows(dims, tuple(axis % len(dims) for axis in given))) or desc
