"""An operator's kernel as a function of the call cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from primlet.core.arrays.torch_checks import require_usable
from primlet.pd.problem import Extents
from primlet.primitives.call_cache import call_cache
from primlet.primitives.functions.operation import FunctionOperation
from primlet.primitives.request import Arguments, Operation, Request

_OPERAND_NAMES = {"x": "src", "temperatures": "temperature", "axis": "axes", "y": "dst", "result": "dst"}
_OPERAND_NAMES |= dict.fromkeys(("dy", "d_result", "d_loss"), "diff_dst") | {"d_sum": "diff_residual"}
_NOT_FOR_KERNELS = "inplace", "bias_shape", "weight_type", "bias_type", "with_entropy"
KERNELS: dict[str, Kernel] = {}
"""By the name of the operator."""


class Kernel(Operation):
    """`run` takes the arguments of `schema`, and then the `outputs` that are named, to a plain function's `operation`.

    A result is laid out as by `torch.empty_like` if it has the first input's shape. One for each row keeps its axes.
    """

    def __init__(self, schema: str, operation: FunctionOperation, *outputs: str, typed_by: int = 0) -> None:
        parsed = torch._C.parse_schema(schema)
        super().__init__({}, [*(each.name for each in parsed.arguments if "Tensor" in str(each.type)), *outputs])
        self.parameters = [*(each.name for each in parsed.arguments), *outputs]
        self._operation, self._typed_by = operation, typed_by
        self.run = call_cache.function(self, self.parameters)
        KERNELS.setdefault(parsed.name, self)

    def result_type(self, arguments: Sequence[Any]) -> Any:
        """Where none is named: that of the first input, or for integers that of the argument at `typed_by`."""
        return arguments[0 if arguments[0].is_floating_point() else self._typed_by].dtype

    def result_strides(self, first: torch.Tensor) -> tuple[int, ...]:
        """Of a result with the first input's shape. An empty tuple means row-major."""
        return torch.empty_like(first, device="meta").stride()

    def request(self, arguments: Arguments) -> Request:
        require_usable(first := arguments[self.parameters[0]])
        given = {"dtype": self.result_type(list(arguments.values()))}
        for name, value in arguments.items():
            if value is not None and name not in _NOT_FOR_KERNELS:
                given[_OPERAND_NAMES.get(name, name)] = tuple(value) if name == "axes" else value
        extents = self._operation.table[self._operation.output].extents
        given["keepdims"] = extents is Extents.PER_ROW
        given["result_strides"] = self.result_strides(first) if extents is Extents.SAME else ()
        return self._operation.request(given)
