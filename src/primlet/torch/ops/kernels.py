"""An operator's kernel as a function of the call cache."""

from __future__ import annotations

from collections.abc import Callable

import torch

from primlet.core.arrays.torch_checks import require_usable
from primlet.pd.problem import Extents
from primlet.primitives.call_cache import call_cache
from primlet.primitives.functions.operation import FunctionOperation
from primlet.primitives.request import Arguments, Operation, Request

_OPERAND_NAMES = {"x": "src", "temperatures": "temperature", "axis": "axes", "y": "dst", "result": "dst"}
_OPERAND_NAMES |= dict.fromkeys(("dy", "d_result", "d_loss"), "diff_dst")
KERNELS: dict[str, Kernel] = {}
"""By the name of the operator."""


class Kernel(Operation):
    """`run` takes the arguments of `schema`, and then the `outputs` that are named.

    `choose` gets them under the operand table's names. It takes out those that only the operator has, and picks a plain
    function's operation. A result is laid out as by `torch.empty_like` if it has the first input's shape.
    """

    def __init__(self, schema: str, choose: Callable[[Arguments], FunctionOperation], *outputs: str) -> None:
        parsed = torch._C.parse_schema(schema)
        super().__init__({}, [*(each.name for each in parsed.arguments if "Tensor" in str(each.type)), *outputs])
        self.parameters, self._choose = [*(each.name for each in parsed.arguments), *outputs], choose
        self.run = call_cache.function(self, self.parameters)
        KERNELS.setdefault(parsed.name, self)

    def request(self, arguments: Arguments) -> Request:
        given = {_OPERAND_NAMES.get(name, name): value for name, value in arguments.items() if value is not None}
        if isinstance(given.get("axes"), list):
            given["axes"] = tuple(given["axes"])
        require_usable(first := arguments[self.parameters[0]])
        operation = self._choose(given)
        is_like_first = operation.table[operation.output].extents is Extents.SAME
        given["result_strides"] = torch.empty_like(first, device="meta").stride() if is_like_first else ()
        return operation.request(given)
