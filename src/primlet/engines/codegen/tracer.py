"""`primlet.core.ops.GpuOps` without numba: the kernel's Python runs, and leaves one LLVM function behind."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np
from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.core.ops import Function, Value
from primlet.core.plan import KernelSpec
from primlet.engines.codegen.device_math import DeviceTracedMath
from primlet.engines.codegen.memory import WORD, TracedSlots, local_array
from primlet.engines.codegen.scopes import (
    require_plain_for,
    require_same_turns,
    require_values_in_scope,
    variables_unchanged,
)
from primlet.engines.codegen.values import Traced, TracingError, llvm_type

S64 = DataType.S64


def trace_kernel(
    spec: KernelSpec, math: DeviceTracedMath, arguments: Sequence[ir.Value], group: ir.Value, item: ir.Value
) -> ir.Function:
    """Finish the function that `math` is building, which has the kernel's arguments at hand."""
    call = {name: math.argument(node, dtype) for (name, dtype), node in zip(spec.parameters, arguments, strict=True)}
    ops = _TracingOps(math)
    spec.builder(ops, spec.constants)(call, _Integer(math, group, S64), _Integer(math, item, DataType.S32))
    if ops.open_loops:
        raise TracingError("a device loop cannot be left by `break` or `return`")
    math.builder.ret_void()
    require_values_in_scope(math.builder.function)
    return math.builder.function


class _TracingOps:
    def __init__(self, math: DeviceTracedMath) -> None:
        self._math, self._builder, self.open_loops = math, math.builder, 0

    def function(self, function: Function) -> Function:
        return function

    def traced(self, formula: Callable[..., Value], returns: DataType | None = None) -> Callable[..., Value]:
        def step(*arguments: Any) -> Value:
            result = formula(self._math, *map(self._as_argument, arguments))
            if returns is None:
                return None
            kind = _Integer if returns.is_integer else Traced
            return kind(self._math, self._math.convert(result, returns).node, returns)

        return step

    def private_array(self, count: int) -> Callable[[], TracedSlots]:
        def allocate() -> TracedSlots:
            with self._builder.goto_entry_block():
                array = self._builder.alloca(ir.ArrayType(llvm_type(self._math.real), count))
            return TracedSlots(self._math, self._builder.gep(array, [WORD(0), WORD(0)]), count)

        return allocate

    def local_array(self, count: int) -> Callable[[], TracedSlots]:
        return lambda: TracedSlots(self._math, local_array(self._builder, self._math.real, count), count)

    def range(self, start: Value, stop: Value, step: int = 1) -> Iterator[Traced]:
        if not isinstance(step, int) or step == 0:
            raise TracingError(f"a device loop's step is {step!r} but must be a constant other than 0")
        if any(isinstance(bound, Traced) and bound.dtype.is_float for bound in (start, stop)):
            raise TracingError("a device loop's bounds must be integers")
        require_plain_for(caller := sys._getframe(1))
        return self._loop(self._math.convert(start, S64), self._math.convert(stop, S64), step, caller)

    def _loop(self, start: Traced, stop: Traced, step: int, caller: FrameType) -> Iterator[Traced]:
        """The body is traced twice. The second trace only shows that all turns are alike, and is dropped."""
        builder, blocks = self._builder, self._builder.function.blocks
        goes_on = operator.lt if step > 0 else operator.gt
        self.open_loops += 1
        before, is_entered, head = builder.block, goes_on(start, stop), builder.append_basic_block()
        builder.position_at_end(head)
        index = _Integer(self._math, builder.phi(start.node.type), S64)

        turns, ends = [], []
        with variables_unchanged(caller, index) as check_now:
            for _ in range(2):
                first = len(blocks)
                builder.position_at_end(builder.append_basic_block())
                yield index
                check_now()  # the second turn might undo the first's change
                turns.append(blocks[first:])
                ends.append(builder.block)
        require_same_turns(*turns)
        del blocks[first:]

        after = builder.append_basic_block()
        builder.position_at_end(before)
        builder.cbranch(is_entered.node, head, after)
        builder.position_at_end(head)
        builder.branch(turns[0][0])
        builder.position_at_end(ends[0])
        following = index + step
        builder.cbranch(goes_on(following, stop).node, head, after)
        index.node.add_incoming(start.node, before)
        index.node.add_incoming(following.node, ends[0])
        builder.position_at_end(after)
        self.open_loops -= 1

    def _as_argument(self, value: Any) -> Any:
        """What a formula would get from numba, where even a constant is a run-time value."""
        if isinstance(value, _Integer):
            return Traced(self._math, value.node, value.dtype)
        if isinstance(value, bool):
            return self._math.constant(value, DataType.BOOLEAN)
        if isinstance(value, int | np.integer):
            return self._math.constant(int(value), S64)
        if isinstance(value, float | np.floating):
            return self._math.constant(float(value), self._math.real)
        return value


def _in_64_bits(name: str) -> Callable[..., Traced]:
    def apply(self: _Integer, *others: Value) -> Traced:
        result = getattr(Traced, name)(self.math.convert(self, S64), *others)
        return _Integer(self.math, result.node, S64) if result.dtype.is_integer else result

    return apply


class _Integer(Traced):
    """An integer in a kernel's own code. It computes as numba's do, in 64 bits with a sign."""

    __add__, __radd__, __sub__, __rsub__ = map(_in_64_bits, ("__add__", "__radd__", "__sub__", "__rsub__"))
    __mul__, __rmul__, __neg__, __invert__ = map(_in_64_bits, ("__mul__", "__rmul__", "__neg__", "__invert__"))
    __and__, __or__, __xor__ = map(_in_64_bits, ("__and__", "__or__", "__xor__"))
    __lshift__, __rshift__ = map(_in_64_bits, ("__lshift__", "__rshift__"))
    __lt__, __le__, __gt__, __ge__ = map(_in_64_bits, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = map(_in_64_bits, ("__eq__", "__ne__"))

    def __floordiv__(self, divisor: Value) -> Traced:
        raise TracingError("`//` and `%` are for formulas, whose operands are not negative; use `ops.traced`")

    __mod__ = __floordiv__
