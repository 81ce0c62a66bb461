"""What happens between a primitive's own result and the store: source scale, post-ops, destination scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.ops import Call, Math, Value
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp, SumOp, parameter_name, tensors_of
from primlet.kernels.formulas.binary import BINARY, prelu
from primlet.kernels.formulas.eltwise import ELTWISE

Reader: TypeAlias = Callable[[str, DataType], Sequence[Value]]
"""Reads the named operand as the given type, widened, at the places of the values in hand."""


class Step(NamedTuple):
    """`formula(math, value, *tensors, *scalars)`. It holds names but no numbers, so kernels serve any values."""

    formula: str
    tensors: tuple[tuple[str, DataType], ...] = ()
    scalars: tuple[str, ...] = ()


Epilogue: TypeAlias = tuple[Step, ...]

_FORMULAS: dict[str, Callable[..., Value]] = {
    **BINARY,
    "prelu": prelu,
    "sum": lambda math, value, old, scale, zero_point: math.fma(old - zero_point, scale, value),
    "unscale": lambda math, value, scale: value * (1.0 / scale),  # one division a kernel, not one an element
}


def epilogue_of(attr: Attr, output: str, output_type: DataType) -> tuple[Epilogue, dict[str, float]]:
    """The steps for `attr`, and the numbers that it fixes. The scales' values come with each call."""
    steps, numbers = [], dict[str, float]()
    for place, op in enumerate(attr.post_ops):
        if isinstance(op, SumOp) and op.scale == 0:
            continue  # so that NaN in the old output cannot leak
        formula, scalars = _formula_and_scalars(op)
        tensors = [(parameter_name(place, role), desc.dtype) for role, desc in tensors_of(op).items()]
        if isinstance(op, SumOp):
            tensors.append((output, op.dtype or output_type))
        named = {parameter_name(place, role): number for role, number in scalars.items()}
        steps.append(Step(formula, tuple(tensors), tuple(named)))
        numbers |= named
    if "src" in attr.scales:
        steps.insert(0, Step("mul", scalars=("src_scale",)))
    if "dst" in attr.scales:
        steps.append(Step("unscale", scalars=("dst_scale",)))
    return tuple(steps), numbers


def _formula_and_scalars(op: PostOp) -> tuple[str, dict[str, float]]:
    match op:
        case EltwiseOp():
            return op.alg, {name: getattr(op, name) or 0.0 for name in ELTWISE[op.alg].parameters}
        case SumOp():
            return "sum", {"scale": op.scale, "zero_point": op.zero_point}
        case BinaryOp():
            return op.alg, {}
        case PreluOp():
            return "prelu", {}


def apply_epilogue(math: Math, epilogue: Epilogue, values: Sequence[Value], call: Call, read: Reader) -> list[Value]:
    for step in epilogue:
        formula = _FORMULAS.get(step.formula) or ELTWISE[step.formula].forward
        scalars = [call[name] for name in step.scalars]
        tensors = [read(name, dtype) for name, dtype in step.tensors]
        values = [formula(math, *operands, *scalars) for operands in zip(values, *tensors, strict=True)]
    return list(values)
