"""Traced values: Python operators on them emit LLVM instructions. No fast-math flag is ever set."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value

_FLOAT_TYPES = {DataType.F16: ir.HalfType(), DataType.F32: ir.FloatType(), DataType.F64: ir.DoubleType()}


class TracingError(TypeError):
    """Code that a trace would get wrong."""


def llvm_type(dtype: DataType) -> ir.Type:
    """In a register, a boolean is one bit."""
    return _FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype is DataType.BOOLEAN else dtype.bits)


def _require_within(value: Value, allowed: range, what: str) -> None:
    """For a constant that the instruction would read as another number."""
    if not isinstance(value, Traced) and int(value) not in allowed:
        raise TracingError(f"{what} must be from {allowed[0]} to {allowed[-1]}, not {value}")


def _arithmetic(
    for_floats: str, for_signed: str, for_unsigned: str = "", *, reflected: bool = False
) -> Callable[..., Traced]:
    def apply(self: Traced, other: Value) -> Traced:
        left, right = self.math.unify(*((other, self) if reflected else (self, other)))
        dtype = left.dtype
        for_integers = for_signed if dtype.is_signed_integer else for_unsigned or for_signed
        instruction = for_floats if dtype.is_float else for_integers
        if not instruction or (dtype is DataType.BOOLEAN and instruction not in ("and_", "or_", "xor")):
            raise TracingError(f"traced code has no such operator for {dtype}; use math.convert")
        if instruction in ("udiv", "urem"):
            _require_within(other, range(1, 1 << dtype.bits), f"a divisor of {dtype}")
        elif instruction in ("shl", "ashr", "lshr"):
            _require_within(other, range(dtype.bits), f"a shift of {dtype}")
        return Traced(self.math, getattr(self.math.builder, instruction)(left.node, right.node), dtype)

    return apply


def _comparison(symbol: str) -> Callable[..., Traced]:
    def apply(self: Traced, other: Value) -> Traced:
        left, right = self.math.unify(self, other)
        builder = self.math.builder
        if left.dtype.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            count = 1 << llvm_type(left.dtype).width
            least = -count // 2 if left.dtype.is_signed_integer else 0
            _require_within(other, range(least, least + count), f"a number that is compared with {left.dtype}")
            compare = builder.icmp_signed if left.dtype.is_signed_integer else builder.icmp_unsigned
        return Traced(self.math, compare(symbol, left.node, right.node), DataType.BOOLEAN)

    return apply


class Traced:
    """A value that exists only when the kernel runs."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to this class

    def __init__(self, math: TracedMath, node: ir.Value, dtype: DataType) -> None:
        self.math, self.node, self.dtype = math, node, dtype

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __neg__(self) -> Traced:
        return self.math.zero_for_negation - self if self.dtype.is_float else 0 - self

    def __invert__(self) -> Traced:
        return Traced(self.math, self.math.builder.not_(self.node), self.dtype)

    def __bool__(self) -> bool:
        raise TracingError("traced code cannot branch on a value; use math.where or math.when")


class _Variable:
    def __init__(self, math: TracedMath, initial: Traced) -> None:
        self._math, self._dtype = math, initial.dtype
        with math.builder.goto_entry_block():
            self._slot = math.builder.alloca(initial.node.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Traced(self._math, self._math.builder.load(self._slot), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        self._math.builder.store(self._math.convert(value, self._dtype).node, self._slot)


class TracedMath(Math):
    """Formulas over an LLVM function under construction. A compiler's target supplies the rest."""

    has_fma = True
    zero_for_negation = -0.0
    """A negation is a subtraction from this, since older SPIR-V translators lack `fneg`."""

    def __init__(self, builder: ir.IRBuilder, real: DataType) -> None:
        self.builder, self.real = builder, real

    @abstractmethod
    def float_function(self, name: str, *arguments: Traced) -> Traced:
        """C's fabs, sqrt, rint or fma."""

    def type_like(self, value: Traced, dtype: DataType) -> ir.Type:
        """The type of `value` once its elements are `dtype`."""
        return llvm_type(dtype)

    def constant(self, number: float, dtype: DataType) -> Traced:
        if dtype.is_float:
            with np.errstate(over="ignore"):  # a number beyond f32's range is infinite
                return Traced(self, llvm_type(dtype)(float(dtype.numpy.type(float(number)))), dtype)
        bits = llvm_type(dtype).width
        if not (float(number).is_integer() and -(1 << bits - 1) <= int(number) < 1 << bits):
            raise TracingError(f"traced code takes {number} as {dtype}, which cannot hold it; use math.convert")
        return Traced(self, llvm_type(dtype)(int(number)), dtype)

    def unify(self, *values: Value) -> list[Traced]:
        """The values in one type: the widest among the traced ones, or `real` if all are Python numbers."""
        dtypes = [value.dtype for value in values if isinstance(value, Traced)] or [self.real]
        if len({dtype.is_float for dtype in dtypes}) > 1:
            raise TracingError(f"traced code mixes {dtypes}; use math.convert")
        widest = max(dtypes, key=lambda dtype: dtype.size)
        return [self.convert(value, widest) for value in values]

    def where(self, condition: Traced, if_true: Value, if_false: Value) -> Traced:
        chosen, other = self.unify(if_true, if_false)
        if chosen.node is other.node:
            return chosen
        return Traced(self, self.builder.select(condition.node, chosen.node, other.node), chosen.dtype)

    def minimum(self, value: Value, limit: Value) -> Traced:
        return self.extreme("min", *self.unify(value, limit))

    def maximum(self, value: Value, limit: Value) -> Traced:
        return self.extreme("max", *self.unify(value, limit))

    def extreme(self, name: str, value: Traced, limit: Traced) -> Traced:
        """On x86 a comparison and a choice make one instruction, and C's fmin and fmax make three."""
        return self.where(value < limit if name == "min" else value > limit, value, limit)

    def when(self, condition: Traced) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.node)  # type: ignore[no-any-return]

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Traced]:
        counter = self.variable(self.convert(start, stop.dtype if isinstance(stop, Traced) else DataType.S64))
        with self.loop_while(lambda: counter.value < stop):
            yield (index := counter.value)
            counter.value = index + step

    @contextmanager
    def loop_while(self, goes_on: Callable[[], Traced]) -> Iterator[None]:
        builder = self.builder
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(goes_on().node, body, done)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(done)

    def variable(self, initial: Value) -> _Variable:
        return _Variable(self, self.unify(initial)[0])

    def abs(self, value: Value) -> Traced:
        return self.float_function("fabs", *self.unify(value))

    def sqrt(self, value: Value) -> Traced:
        return self.float_function("sqrt", *self.unify(value))

    def rint(self, value: Value) -> Traced:
        return self.float_function("rint", *self.unify(value))

    def fma(self, left: Value, right: Value, addend: Value) -> Traced:
        return self.float_function("fma", *self.unify(left, right, addend))

    def ldexp(self, value: Traced, exponent: Traced) -> Traced:
        """In two steps, so that the result can overflow and underflow."""
        real = np.finfo(self.real.numpy)
        biases = self.bitcast(exponent + (1.5 * 2.0**real.nmant + 2 * (real.maxexp - 1)), self.real.unsigned)
        for biased in (biases >> 1, biases - (biases >> 1)):  # each in the low bits
            value = value * self.bitcast(biased << real.nmant, self.real)
        return value

    def convert(self, value: Value, dtype: DataType) -> Traced:
        if not isinstance(value, Traced):
            return self.constant(value, dtype)
        source = value.dtype
        if source.is_float and dtype.is_float:
            instruction = "fpext" if dtype.size > source.size else "fptrunc"
        elif source.is_float:
            instruction = "fptosi" if dtype.is_signed_integer else "fptoui"
        elif dtype.is_float:
            instruction = "sitofp" if source.is_signed_integer else "uitofp"
        else:
            instruction = "trunc" if dtype.size < source.size else "sext" if source.is_signed_integer else "zext"
        return Traced(self, getattr(self.builder, instruction)(value.node, self.type_like(value, dtype)), dtype)

    def bitcast(self, value: Traced, dtype: DataType) -> Traced:
        return Traced(self, self.builder.bitcast(value.node, self.type_like(value, dtype)), dtype)

    def convert_natively(self, values: Sequence[Traced], source: DataType, target: DataType) -> list[Traced] | None:
        """LLVM itself converts f16."""
        if {source, target} != {DataType.F16, DataType.F32}:
            return None
        return [self.bitcast(self.convert(self.bitcast(value, source), target), target.carrier) for value in values]
