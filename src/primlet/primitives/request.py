"""From a function's arguments to the problem that they pose."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arrays.kind import HOST
from primlet.core.arrays.registry import adopt, describe, is_array
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import PostOp, SumOp, chain_tensors, with_tensors
from primlet.engines.engine import Engine, runtime_of
from primlet.pd.problem import Problem
from primlet.primitives.checks import bad_argument
from primlet.verbose.reasons import Reason


@dataclass(frozen=True, eq=False)
class Operation:
    """One primitive, as the functions use it."""

    result_type: Callable[[Sequence[MemoryDesc]], DataType]
    """For inputs like these, unless the caller names one."""
    problem: Callable[..., Problem]
    """(inputs, output, attr, *options)"""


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
    post_ops: tuple[PostOp, ...]
    scales: tuple[str, ...]

    @property
    def arrays(self) -> list[Any]:
        """In the order of `Problem.tensors`."""
        return [*self.inputs, *chain_tensors(self.post_ops).values(), *(() if self.out is None else (self.out,))]

    def adopted(self) -> Request:
        """The same request over arrays of known kinds."""
        if self.out is not None and not is_array(self.out):
            raise InvalidArgumentError(f"out is a {type(self.out).__name__} but must be an array or a Memory")
        first = adopt(self.inputs[0])
        first_type = describe(first).desc.dtype
        inputs = first, *(_adopt_as(value, first_type) for value in self.inputs[1:])
        result_type = self._result_type([describe(array).desc for array in inputs])
        real = DataType.F64 if DataType.F64 in (first_type, result_type) else DataType.F32
        tensors = {name: _adopt_as(value, real) for name, value in chain_tensors(self.post_ops).items()}
        out = None if self.out is None else adopt(self.out)
        return self._replace(inputs=inputs, out=out, post_ops=with_tensors(self.post_ops, tensors))

    def posed(self) -> tuple[Engine, Problem]:
        """The problem of an adopted request, and where it runs. Nothing is allocated or compiled."""
        infos = [describe(array) for array in self.arrays]
        descs, dims = [info.desc for info in infos], infos[0].desc.dims
        inputs = [desc.broadcast_to(dims) or desc for desc in descs[: len(self.inputs)]]
        dtype = self._result_type(inputs)
        if self.out is not None:
            output = descs.pop()
        elif any(isinstance(op, SumOp) for op in self.post_ops):
            raise InvalidArgumentError("a SumOp adds what the output holds, so it needs out=")
        else:
            output = MemoryDesc(dims, dtype, inputs[0].tag)

        ranked = (
            desc.broadcast_to((1,) * (len(dims) - desc.rank) + desc.dims) or desc for desc in descs[len(inputs) :]
        )
        post_ops = with_tensors(self.post_ops, dict(zip(chain_tensors(self.post_ops), ranked, strict=True)))
        problem = self.operation.problem(inputs, output, Attr(scales=self.scales, post_ops=post_ops), *self.options)
        return self._engine(dict(zip(problem.tensors, (info.place for info in infos)))), problem

    def _result_type(self, inputs: Sequence[MemoryDesc]) -> DataType:
        """A `dtype` that names no type is refused even where `out` overrides it."""
        dtype = self.operation.result_type(inputs) if self.dtype is None else DataType.of(self.dtype)
        return dtype if self.out is None else describe(self.out).desc.dtype

    def _engine(self, places: dict[str, Hashable]) -> Engine:
        """The engine that was asked for, else the one that holds the data."""
        devices = [place for place in places.values() if place != HOST]
        if self.engine is None:
            if devices and HOST in places.values():
                where = ", ".join(f"{name} on {runtime_of(place).name}" for name, place in places.items())
                raise bad_argument(Reason.ENGINE, f"the operands are {where}; put them together, or pass engine=")
            return Engine(devices[0] if devices else HOST)
        own = Engine(devices[0]) if devices and isinstance(self.engine, str) else None
        # A name such as "sycl" covers every queue on such a device, so the data's own is the one meant.
        return own if own and f"{own.name}:".startswith(f"{self.engine}:") else Engine(self.engine)


def _adopt_as(value: Any, dtype: DataType) -> Any:
    """Lists and Python numbers have no type of their own, so they take the one that suits the call."""
    array = adopt(value)
    is_untyped = not is_array(value) and not isinstance(value, np.generic) and array.dtype.kind in "if"
    with np.errstate(over="ignore"):  # a number beyond the type's range is an infinity, as in any conversion
        return array.astype(dtype.numpy) if is_untyped and dtype.is_float else array
