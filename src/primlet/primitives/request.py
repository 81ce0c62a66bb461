"""From a function's arguments to the problem that they pose."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from primlet.core.arguments import real_number
from primlet.core.arrays.kind import HOST
from primlet.core.arrays.numbers import Number
from primlet.core.arrays.registry import adopt, describe, is_array, require_no_copy
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp, SumOp
from primlet.engines.engine import Engine, runtime_of
from primlet.engines.memory import Memory
from primlet.kernels.formulas.binary import COMPARISONS
from primlet.pd.integers import makes_fractions
from primlet.pd.problem import Problem
from primlet.primitives.checks import bad_argument
from primlet.primitives.extras import Extras
from primlet.verbose.reasons import Reason

Shape: TypeAlias = tuple[int, ...]


class Operands(NamedTuple):
    """A call's descriptors."""

    inputs: Sequence[MemoryDesc]
    named: Mapping[str, MemoryDesc]
    """The optional ones."""
    output: MemoryDesc
    attr: Attr
    places: Sequence[Hashable]
    """Where each array of the call lies."""


class Operation(ABC):
    """One primitive, as the functions use it. The `options` are the function's own, such as the axis."""

    crosses_engines = False
    model_place = 0
    number_places: tuple[int, ...] = ()
    """The inputs that only steps read, so that a number there can be a kernel's argument."""

    @abstractmethod
    def problem(self, operands: Operands, *options: Any) -> Problem: ...

    def result_type(self, inputs: Sequence[MemoryDesc], *options: Any) -> DataType:
        """Unless the caller names one."""
        return inputs[0].dtype

    def result_shape(self, shapes: Mapping[int | str, Shape], *options: Any) -> Shape:
        """From the shapes of the inputs, by their place, and of the optional arrays, by name."""
        return shapes[0]

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, *options: Any) -> str | None:
        return inputs[0].tag if inputs[0].dims == dims else None

    def aligned(self, inputs: Sequence[MemoryDesc], dims: Shape) -> list[MemoryDesc]:
        """The inputs as the primitive takes them, for a result of `dims`."""
        return [desc.broadcast_to(inputs[0].dims) or desc for desc in inputs]

    def list_type(self, place: int, values: Any, model: DataType, *options: Any) -> DataType | None:
        """The type to hold an input that is a list or a Python number, beside an array of type `model`.

        It is at least f32, since 65536.0 is infinite in f16.
        """
        return max(DataType.F32, model, key=lambda dtype: dtype.size) if model.is_float else None


class Posed(NamedTuple):
    engine: Engine
    problem: Problem
    shape: Shape
    """The result's. It differs from the descriptor's for a 0-d array."""


class Request(NamedTuple):
    """A function's arguments."""

    operation: Operation
    options: tuple[Any, ...]
    dtype: Any
    engine: Any
    impl: str | None
    stream: Any
    inputs: tuple[Any, ...]
    out: Any
    extras: Extras

    @property
    def arrays(self) -> list[Any]:
        """In the order of `Problem.tensors`."""
        return [*self.inputs, *self.extras.arrays.values(), *(() if self.out is None else (self.out,))]

    @property
    def model(self) -> Any:
        """The input whose array type the result gets: the first, unless that is a list or a number beside an array."""
        return self.inputs[self.operation.model_place]

    def adopted(self) -> Request:
        """The same request over arrays of known kinds."""
        outputs = {"out": self.out} | {name: self.extras.arrays.get(name) for name in (DROPOUT_MASK, "diff_bias")}
        for name, value in outputs.items():
            if value is not None and not is_array(value):
                raise InvalidArgumentError(f"{name} is {a_type(value)} but must be an array or a Memory")
            if value is not None:
                require_no_copy(name, value)
        model = describe(self.model)
        inputs = tuple(self._adopted_input(place, model.desc.dtype) for place in range(len(self.inputs)))
        descs = [
            model.desc if _yields(given, model.desc.dtype) else describe(array).desc
            for given, array in zip(self.inputs, inputs)
        ]
        result_type = self._result_type(descs)
        arrays = {
            name: _adopted_extra(name, each, model.desc.dtype, result_type) for name, each in self.extras.arrays.items()
        }
        adopted = self._replace(inputs=inputs, out=None if self.out is None else adopt(self.out), dtype=result_type)
        adopted = adopted._replace(extras=self.extras._replace(arrays=arrays))
        if model.place == HOST:
            return adopted
        # Lists have no device of their own. They stay on the host, where their values can be checked, until the launch.
        names = [*(f"input {place}" for place in range(len(inputs))), *arrays, "out"]
        places = {
            name: describe(new).place for name, old, new in zip(names, self.arrays, adopted.arrays) if is_array(old)
        }
        has_lists = len(places) < sum(type(each) is not Number for each in adopted.arrays)
        return adopted._replace(engine=engine_for(self.engine, places)) if has_lists else adopted

    def _adopted_input(self, place: int, model: DataType) -> Any:
        value, operation = self.inputs[place], self.operation
        array = _adopted_as(value, operation.list_type(place, value, model, *self.options))
        is_argument = _is_number(value) and place in operation.number_places and place != operation.model_place
        return Number(array.item(), DataType.of(array.dtype)) if is_argument else array

    def posed(self) -> Posed:
        """The problem of an adopted request, and where it runs. Nothing is allocated or compiled."""
        operation, infos, count = self.operation, [describe(array) for array in self.arrays], len(self.inputs)
        keys: list[int | str] = [*range(count), *self.extras.arrays]
        shape = operation.result_shape(dict(zip(keys, map(shape_of, self.arrays))), *self.options)
        dims = shape or (1,)
        inputs = operation.aligned([info.desc for info in infos[:count]], dims)
        dtype = self._result_type(inputs)
        if self.out is not None:
            output = infos[-1].desc
        elif any(isinstance(op, SumOp) for op in self.extras.post_ops):
            raise InvalidArgumentError("a SumOp adds what the output holds, so it needs out=")
        else:
            output = MemoryDesc(dims, dtype, operation.result_tag(inputs, dims, *self.options))

        named = {name: info.desc for name, info in zip(self.extras.arrays, infos[count:])}
        attr = self.extras.attr({name: with_rank(desc, inputs[0].rank) for name, desc in named.items()})
        places = [info.place for info in infos]
        problem = operation.problem(Operands(inputs, named, output, attr, places), *self.options)
        located = {name: place for name, place in zip(problem.tensors, places) if place is not None}
        if by_value := tuple(name for name, place in zip(problem.tensors, places) if place is None):
            problem = replace(problem, by_value=by_value)
        engine = engine_for(self.engine, located, may_cross=operation.crosses_engines)
        return Posed(engine, problem, shape)

    def _result_type(self, inputs: Sequence[MemoryDesc]) -> DataType:
        """A `dtype` that names no type is refused even where `out` overrides it."""
        dtype = self.operation.result_type(inputs, *self.options) if self.dtype is None else DataType.of(self.dtype)
        if self.dtype is None and not dtype.is_float:
            dtype = self._after_chain(dtype)
        return dtype if self.out is None else describe(self.out).desc.dtype

    def _after_chain(self, integer: DataType) -> DataType:
        """As in NumPy, a step that can make a fraction gives a float."""
        chain = self.extras.post_ops
        if any(isinstance(op, BinaryOp) and op.alg == "div" for op in chain):
            return DataType.F64
        has_fractions = "dropout" in self.extras.numbers or any(map(_makes_fractions, chain))
        return float_for(integer) if has_fractions else integer


def float_for(integer: DataType) -> DataType:
    return DataType.F64 if integer.size >= 4 else DataType.F32


def _makes_fractions(op: PostOp) -> bool:
    match op:
        case EltwiseOp():
            return makes_fractions(op)
        case BinaryOp():
            return op.alg not in COMPARISONS and _is_float(op.operand)
        case PreluOp():
            return _is_float(op.slopes)
    return False  # a sum needs `out`, which has a type


def _is_float(operand: Any) -> bool:
    return type(operand) is not int and describe(operand).desc.dtype.is_float


def engine_for(asked: Any, places: Mapping[str, Hashable], *, may_cross: bool = False) -> Engine:
    """The engine that was asked for, else the one that holds the data."""
    devices = [place for place in places.values() if place != HOST]
    if asked is None:
        if devices and HOST in places.values() and not may_cross:
            where = ", ".join(f"{name} on {runtime_of(place).name}" for name, place in places.items())
            raise bad_argument(Reason.ENGINE, f"the operands are {where}; put them together, or pass engine=")
        return Engine(devices[0] if devices else HOST)
    own = Engine(devices[0]) if devices and isinstance(asked, str) else None
    # A name such as "sycl" covers every queue on such a device, so the data's own is the one meant.
    return own if own and f"{own.name}:".startswith(f"{asked}:") else Engine(asked)


def with_rank(desc: MemoryDesc, rank: int) -> MemoryDesc:
    """With leading extents of 1, as in NumPy's broadcasting."""
    return desc.broadcast_to((1,) * (rank - desc.rank) + desc.dims) or desc


def _is_typed(value: Any) -> bool:
    return is_array(value) or isinstance(value, np.generic)


def _yields(value: Any, model: DataType) -> bool:
    """Whether an input leaves the result's type to the model. If -1 did not, it would take a u64 array to f64."""
    return not _is_typed(value) and (model.is_float or (type(value) is int and model.bits == 64))


def shape_of(array: Any) -> Shape:
    return array.desc.dims if isinstance(array, Memory) else tuple(array.shape)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic)


def _adopted_as(value: Any, dtype: DataType | None) -> Any:
    """Lists and Python numbers have no type of their own, so they take one that suits the call."""
    if type(value) is int and dtype is not None and dtype.is_float:  # NumPy has no type for one beyond 64 bits
        value = real_number("the integer", value)
    array = adopt(value)
    if _is_typed(value) or dtype is None or array.dtype.kind not in "iuf":
        return array
    with np.errstate(over="ignore"):  # beyond a float's range is an infinity, as in any conversion
        return array.astype(dtype.numpy)


def _adopted_extra(name: str, value: Any, model: DataType, result: DataType) -> Any:
    if is_array(value):
        return adopt(value)
    if name == "src2" or name.endswith(".condition"):  # whose type must not decide that of the arithmetic
        describe(value)  # which refuses text and the like
        return Number(bool(value), DataType.BOOLEAN) if _is_number(value) else adopt(value).astype(bool)
    if name == "mask" or (not (model.is_float or result.is_float) and adopt(value).dtype.kind in "iu"):
        array = adopt(value)
        array = array.astype(np.min_scalar_type(value)) if type(value) is int else array  # exact, and in f32 if small
    else:
        array = _adopted_as(value, DataType.F64 if DataType.F64 in (model, result) else DataType.F32)
    if _is_number(value) and name not in ("weight", "src"):  # which no step reads at a value's own place
        return Number(value.item() if isinstance(value, np.generic) else value, DataType.of(array.dtype))
    return array
