"""What happens between a primitive's own result and the store: source scale, dropout, post-ops, destination scale."""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.memory_desc import MemoryDesc
from primlet.core.ops import Math, Value
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp, SumOp, parameter_name, tensors_of
from primlet.kernels.formulas.binary import BINARY, prelu
from primlet.kernels.formulas.dropout import dropout
from primlet.kernels.formulas.eltwise import ELTWISE, Eltwise
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.steps import Element, Recipe, Scale


@dataclass(frozen=True)
class Activate:
    alg: str
    parameters: tuple[str | float, ...]
    """Each is an argument's name, or a number that is compiled in."""
    gradient: str | None = None
    """With this operand, the step is the backward formula."""
    outside: Eltwise | None = None
    """A function from another package. Its `repr` stands for its source."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        function = self.outside or ELTWISE[self.alg]
        parameters = [at.call[each] if isinstance(each, str) else each for each in self.parameters]
        if self.gradient and function.backward:
            return function.backward(math, at.read(self.gradient), value, *parameters)
        return function.forward(math, value, *parameters)


@dataclass(frozen=True)
class Combine:
    alg: str
    operands: tuple[str, ...]
    scale: str | None = None
    """It multiplies the first operand."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        first, *others = map(at.read, self.operands)
        formula = prelu if self.alg == "prelu" else BINARY[self.alg]
        return formula(math, value, first * at.call[self.scale] if self.scale else first, *others)


@dataclass(frozen=True)
class AddOld:
    output: str
    dtype: DataType | None
    scale: str
    zero_point: str

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return math.fma(at.read(self.output, self.dtype) - at.call[self.zero_point], at.call[self.scale], value)


@dataclass(frozen=True)
class Quantise:
    """Divides by `dst_scale`. A quotient that is a tie between two results must be exact, which a product with the
    rounded reciprocal is not. Two products, with the reciprocal in two parts, cost far less than a division."""

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        scale = at.call["dst_scale"]
        if not math.has_fma:
            return value / scale
        # `high` falls short, so that both parts have one sign, and an infinite value gives no NaN.
        high = (1.0 / scale) * (1.0 - 2.0 ** (3 - float_format(math.real).mantissa_bits))
        return math.fma(value, high, value * (math.fma(-high, scale, 1.0) / scale))


def activation(op: EltwiseOp, prefix: str = "", gradient: str | None = None) -> Recipe:
    function = ELTWISE[op.alg]
    given = {name: 0.0 if value is None else value for name, value in (("alpha", op.alpha), ("beta", op.beta))}
    fixed = function.fixes(*given.values())
    numbers = {prefix + name: given[name] for name in function.parameters if name not in fixed}
    parameters = tuple(fixed.get(name, prefix + name) for name in function.parameters)
    outside = None if type(function) is Eltwise else function
    return Recipe((Activate(op.alg, parameters, gradient, outside),), numbers=numbers)


def epilogue_of(attr: Attr, tensors: Mapping[str, MemoryDesc], output: str) -> Recipe:
    recipe = Recipe((Scale("src_scale"),) * ("src" in attr.scales))
    if attr.dropout:
        is_plain = not any(desc.blocks for desc in tensors.values())
        recipe += dropout(tensors[output].dims, tensors.get(DROPOUT_MASK), is_plain=is_plain)
    for place, op in enumerate(attr.post_ops):
        recipe += _post_op(op, place, tensors, output)
    return recipe + Recipe((Quantise(),) * ("dst" in attr.scales))


def _post_op(op: PostOp, place: int, tensors: Mapping[str, MemoryDesc], output: str) -> Recipe:
    match op:
        case EltwiseOp():
            return activation(op, parameter_name(place, ""))
        case SumOp(scale=0):
            return Recipe()  # so that NaN in the old output cannot leak
        case SumOp():
            scale, zero_point = parameter_name(place, "scale"), parameter_name(place, "zero_point")
            numbers = {scale: op.scale, zero_point: float(op.zero_point)}
            return Recipe((AddOld(output, op.dtype, *numbers),), numbers=numbers)
        case BinaryOp() | PreluOp():
            names = tuple(parameter_name(place, role) for role in tensors_of(op))
            step = Combine(op.alg if isinstance(op, BinaryOp) else "prelu", names)
            return Recipe((step,), {name: tensors[name] for name in names})
