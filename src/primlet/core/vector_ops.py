"""The interface between CPU kernels and the engine that compiles them.

A builder returns `kernel(call)`, which the engine traces once. A traced value is a scalar or a vector, and a scalar
beside a vector is repeated in every lane. An address is a 64-bit integer, of any alignment.
"""

from collections.abc import Sequence
from typing import Protocol

from primlet.core.data_types import DataType
from primlet.core.ops import FlowMath, Value

CACHE_LINE = 64
STREAM_BYTES = 16
"""NumPy aligns its arrays to no more, and wider streaming stores are barely faster."""

SHARE_FIELDS = ("first_unit", "stop_unit", "member", "members", "scratch", "team_scratch")
"""What a kernel's `call` holds besides its parameters, in the order of `Share` in native/team.h.

A thread runs the units from `first_unit` to `stop_unit`, with `scratch` to itself. If several `members` share those
units, each does its own part of each unit, and all see the first one's scratch as `team_scratch`.
"""


class VectorOps(FlowMath, Protocol):
    """What a CPU kernel builder sees."""

    @property
    def has_scaling(self) -> bool:
        """Whether `fraction` and `scaled` exist. They are for f32, and each is one instruction."""

    def fraction(self, value: Value) -> Value:
        """value - floor(value), or 0 for an infinity."""

    def scaled(self, value: Value, exponent: Value) -> Value:
        """value * 2^floor(exponent)"""

    def vector(self, numbers: Sequence[float], dtype: DataType) -> Value:
        """A constant. One number gives a scalar."""

    def join(self, parts: Sequence[Value]) -> Value:
        """One vector from a power of two of equal parts."""

    def split(self, vector: Value, count: int | None = None) -> list[Value]:
        """The opposite of `join`, by default into single lanes."""

    def any(self, conditions: Value) -> Value:
        """Whether it holds in any lane."""

    def lanes(self, vector: Value) -> int:
        """How many it has."""

    def shuffle(self, vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
        """The given lanes of equal vectors, numbered through all of them."""

    def load(self, address: Value, dtype: DataType, count: int) -> Value:
        """Adjacent elements, as `dtype.carrier`."""

    def store(self, address: Value, value: Value) -> None: ...

    def stream(self, address: Value, value: Value) -> None:
        """Store past the caches, without first reading the line. The address is a multiple of `STREAM_BYTES`, as is the
        value's size."""

    def prefetch(self, address: Value, level: int) -> None:
        """Ask for a line in the first or second cache. It is a hint, so any address will do."""

    def barrier(self) -> None:
        """Wait for the other members. A kernel whose units can be shared calls it once for each unit."""
