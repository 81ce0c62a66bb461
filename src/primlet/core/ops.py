"""The interface between kernels and engines, which never import each other.

A *formula* is a Python function of a `Math` and `Value`s, without branches on those values. NumPy runs it as it
stands; a compiling engine *traces* it, so that each operation emits an instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

from primlet.core.data_types import DataType

Value: TypeAlias = Any
"""A NumPy array, a traced value or a number in a kernel. It has Python's arithmetic, comparison and bit
operators, and a Python number beside it takes its type. `//` and `%` are for values that are not negative."""

Slots: TypeAlias = Any
"""An indexable run of floats in registers or local memory."""

Call: TypeAlias = Mapping[str, Any]
"""A kernel's arguments by name, as traced code sees them. The kernel itself only passes it along."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Math(Protocol):
    """What formulas are made of, besides operators. An engine may override a body here with a quicker form."""

    real: DataType
    """The type of the arithmetic: f32 or f64."""
    factor_type: DataType = DataType.U64
    """What best holds a 32-bit factor of a 64-bit product. A CPU's vector product takes the low half of 64 bits."""

    @property
    def has_fma(self) -> bool:
        """Whether `fma` rounds once."""

    def where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """Two Python numbers give a value of type `real`."""

    def minimum(self, value: Value, limit: Value) -> Value:
        """Gives `limit` where `value` is NaN."""
        return self.where(value < limit, value, limit)

    def maximum(self, value: Value, limit: Value) -> Value:
        """Gives `limit` where `value` is NaN."""
        return self.where(value > limit, value, limit)

    def abs(self, value: Value) -> Value:
        """The magnitude."""

    def sqrt(self, value: Value) -> Value:
        """The square root."""

    def rint(self, value: Value) -> Value:
        """The nearest integer, ties to even."""

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        """left * right + addend"""

    def quotient(self, dividend: Value, divisor: Value) -> Value:
        """A division that may be 2.5 ulp off, and may take a divisor beyond 2^-126 or 2^126 as 0 or infinite."""
        return dividend / divisor

    def ldexp(self, value: Value, exponent: Value) -> Value:
        """value * 2^exponent, for a whole exponent of type `real`, up to 1.5 times that type's largest either way."""

    def exp2_natively(self, value: Value) -> Value | None:
        """2^value by an instruction that is at most 2 ulp off and keeps denormals, or None without one."""
        return None

    def convert(self, value: Value, dtype: DataType) -> Value:
        """A C cast between integers, f32 and f64. A float must be within an integer type's range."""

    def bitcast(self, value: Value, dtype: DataType) -> Value:
        """The same bits as another type of their width."""

    def convert_natively(self, values: Sequence[Value], source: DataType, target: DataType) -> list[Value] | None:
        """The values converted by an instruction that gives the formula's own result, or None without one."""
        return None


class Variable(Protocol):
    """A value that loops and branches change. It stays in a register."""

    value: Value


class FlowMath(Math, Protocol):
    """What traced code has beyond formulas, on a CPU and on a GPU. Each body is traced once, however often it runs."""

    def when(self, condition: Value) -> AbstractContextManager[None]:
        """Run the body only where `condition` holds. On a CPU that is a scalar."""

    def loop(self, start: Value, stop: Value, step: int = 1) -> AbstractContextManager[Value]:
        """Run the body for each index in `range(start, stop, step)`. The index has the type of `stop`."""

    def loop_while(self, goes_on: Callable[[], Value]) -> AbstractContextManager[None]:
        """Run the body for as long as the condition holds, which is tested before each turn."""

    def variable(self, initial: Value) -> Variable:
        """A Python number gives one of type `real`."""


class Pointer(Protocol):
    """An address in device memory. Values are of the element type's carrier."""

    def advanced(self, elements: Value, dtype: DataType) -> Pointer: ...

    def uncached(self) -> Pointer:
        """The same address, with a hint: what passes through it should push nothing out of the first cache."""

    def load(self, dtype: DataType, count: int, present: Value = None, fill: float = 0.0) -> list[Value]:
        """One aligned access of `count` elements. Where not `present`, each is `fill`.

        There an Intel GPU reads the operand's first `count` elements instead, so those must exist, and be aligned.
        """

    def request(self, dtype: DataType, count: int, present: Value = None, fill: float = 0.0) -> Iterable[Value]:
        """The same, but nothing waits for the access until the values are taken, which can be done once."""

    def store(self, dtype: DataType, values: Sequence[Value]) -> None:
        """One aligned access."""


class DeviceMath(FlowMath, Protocol):
    """What traced code can do on a GPU."""

    def exp2(self, value: Value) -> Value:
        """The device's f32 instruction: up to 3 ulp off, and denormals may flush."""

    def local_memory(self, byte_count: int) -> Pointer:
        """Memory that a work-group shares, aligned for any access."""

    def issue_loads(self, count: int) -> None:
        """Keep the compiler from moving the last `count` loads down to their uses. The whole sub-group must call it."""

    def shuffle_xor(self, value: Value, lane_mask: Value) -> Value:
        """The value of the item whose lane differs in `lane_mask`. The whole sub-group must call it."""

    def barrier(self) -> None:
        """The whole work-group must call it."""


class ClusterMath(DeviceMath, Protocol):
    """More, for a device whose work-groups can form a cluster. Each group has its own `board` of f32."""

    def open_board(self, board: Slots, counters: Sequence[int]) -> None:
        """Every item calls this first. Each counter takes an even slot of the board and the next."""

    def await_boards(self, condition: Value) -> None:
        """Wait until all boards are open. Every item does so once, with a true `condition`, before any exchange."""

    def exchange(
        self, board: Slots, counter: Value, use: Value, parts: int, slot: Value, numbers: Sequence[Value]
    ) -> None:
        """Put a sub-group's numbers at `slot` of every board, and wait until all `parts` have reached this one.

        The `counter` has served `use` exchanges before, and at least one with another counter has followed each.
        """


class PrefetchingMath(DeviceMath, Protocol):
    """More, for a device whose tuning asks for prefetches."""

    def prefetch(self, address: Value) -> None:
        """Ask for a cache line. It is a hint, so any address will do."""


class GpuOps(Protocol):
    """What a GPU kernel builder sees. It returns `kernel(call, group, item)`, which numba or the tracer compiles.

    A kernel and its functions branch only on constants, and leave choices among values to formulas. Only `Slots` and
    memory carry a value out of a loop or a `when`, or from one turn to the next. The tracer refuses anything else.
    """

    def function(self, function: Function) -> Function:
        """Make a Python function callable from the kernel."""

    def traced(self, formula: Callable[..., Value], returns: DataType | None = None) -> Callable[..., Value]:
        """Make `formula(math, *arguments)` callable from the kernel as `step(*arguments)`."""

    def private_array(self, count: int) -> Callable[[], Slots]:
        """Floats that stay in registers, provided that every index is a constant."""

    def local_array(self, count: int) -> Callable[[], Slots]:
        """Floats that a work-group shares."""

    def range(self, start: Value, stop: Value, step: int = 1) -> Iterable[Value]:
        """Inside a kernel: a loop that runs on the device. The `step` is a constant."""
