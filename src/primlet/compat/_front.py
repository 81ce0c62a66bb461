"""What the fronts share. A call is checked and translated once for each signature, and then skips to the launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from primlet.core.arrays.registry import adopt, describe, is_array, require_no_copy
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, UnimplementedError, a_type
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.problem import Problem
from primlet.primitives.call_cache import call_cache
from primlet.primitives.request import Arguments, Operation, Request, Resolved, engine_for, shape_of

I32_LIMIT = 2**31
FLOAT_TYPES = DataType.F32, DataType.F16, DataType.BF16, DataType.F64


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """It differs from the descriptor's for a 0-d array."""
    desc: MemoryDesc

    @staticmethod
    def of(name: str, array: Any) -> Operand:
        array = _adopted(name, array)
        return Operand(name, shape_of(array), describe(array).desc)


def _adopted(name: str, array: Any) -> Any:
    if not is_array(array):
        raise InvalidArgumentError(f"{name} is {a_type(array)} but must be an array or a Memory")
    return adopt(array)


class Front(Operation):
    """One function of an upstream library. `run` takes its tensors, then `parameters`, the engine and the stream.

    `tensors` gives the operand table's name for each of upstream's, with the output last. `translate` takes the
    operands and then the options by name, and makes upstream's checks. A parameter named alpha is the source scale.
    """

    def __init__(
        self, tensors: Mapping[str, str], parameters: Sequence[str], translate: Callable[..., Problem]
    ) -> None:
        super().__init__({**tensors, "alpha": "src_scale"}, tensors.values())
        self.tensors, self._translate = tensors, translate
        self.run = call_cache.function(self, [*tensors, *parameters, "engine", "stream"])

    def request(self, arguments: Arguments) -> Request:
        arrays = {name: _adopted(own, arguments[name]) for own, name in self.tensors.items()}
        *_, output = arrays
        require_no_copy(self.spelled(output), arguments[output])
        return Request(self, *self.split(arguments), arrays)

    def resolve(self, request: Request) -> Resolved:
        arrays = {self.spelled(name): array for name, array in request.arrays.items()}
        options = {name: value for name, value in request.options.items() if name not in ("engine", "stream")}
        problem = self._translate([Operand.of(name, array) for name, array in arrays.items()], **options)
        places = {name: describe(array).place for name, array in arrays.items()}
        return Resolved(engine_for(request.options["engine"], places), problem)


def is_row_major(desc: MemoryDesc, first_dim: int = 0) -> bool:
    """Whether the dimensions from `first_dim` on are packed. The stride of an extent of 1 does not count."""
    packed = MemoryDesc(desc.dims, desc.dtype).strides
    fits = [extent == 1 or own == stride for extent, own, stride in zip(desc.dims, desc.strides, packed)]
    return desc.is_plain and (all(fits[first_dim:]) or not desc.element_count)


def check_same(operands: Sequence[Operand], fact: Callable[[Operand], object], message: str) -> None:
    if len(set(map(fact, operands))) > 1:
        raise InvalidArgumentError(f"{message} {_listing(operands, fact)}")


def check_gradient_layout(operands: Sequence[Operand]) -> None:
    """For tensors of one shape and type. Frameworks give any stride to an extent of 1, so those do not count."""
    *inputs, _ = operands
    if not inputs[0].desc.same_layout(inputs[-1].desc):
        strides = _listing(inputs, lambda each: each.desc.strides)
        raise InvalidArgumentError(f"y and dy must have the same strides, but {strides}; copy one of them")


def check_type(operand: Operand, allowed: Sequence[DataType]) -> None:
    if operand.desc.dtype not in allowed:
        raise UnimplementedError(f"{operand.name} is {operand.desc.dtype} but must be one of {', '.join(allowed)}")


def _listing(operands: Sequence[Operand], fact: Callable[[Operand], object]) -> str:
    """Such as "x has f32, y has f16"."""
    return ", ".join(f"{operand.name} has {fact(operand)}" for operand in operands)
