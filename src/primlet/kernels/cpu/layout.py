"""How a kernel's vectors lie over its tensors. Extents and strides are run-time arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.ops import Value
from primlet.core.vector_ops import STREAM_BYTES

PREFETCH_BYTES = 2048
"""Far enough ahead to cover the latency of memory, and near enough for the lines to stay in the first cache."""


def suits_streaming(output: Value, inputs: Iterable[Value]) -> Value:
    """Whether an output at this address may go past the caches. In place, its lines have been read anyway."""
    is_suited = output % STREAM_BYTES == 0
    for address in inputs:
        is_suited &= output != address
    return is_suited


class Tiling(NamedTuple):
    """A vector holds `segment` neighbouring elements from each of `rows` neighbouring rows.

    A unit of work is `groups` such sets of rows, whose instructions interleave to hide each other's latency.
    """

    segment: int
    rows: int
    groups: int
    across: bool = False
    """Whether a vector's *runs* cross the rows. If not, each of its segments is a run."""

    @property
    def lanes(self) -> int:
        return self.segment * self.rows

    @property
    def run(self) -> int:
        return self.rows if self.across else self.segment


class Access(StrEnum):
    """How the elements of one run lie in an operand."""

    PACKED = "packed"  # side by side
    BLOCKED = "blocked"  # side by side, in blocks that are a stride apart
    DENSE = "dense"  # in short rows with no gaps, which move as whole vectors and are sorted in registers
    UNIFORM = "uniform"  # all in one place
    STRIDED = "strided"


class Operand(NamedTuple):
    name: str
    dtype: DataType
    access: Access


def extent_name(dim: int) -> str:
    return f"batch[{dim}]"


def stride_name(operand: str, dim: int | None) -> str:
    """The bytes from one index to the next in a batch dimension, or for None, along the axis."""
    return f"{operand}.{'axis' if dim is None else extent_name(dim)}"


@dataclass(frozen=True)
class Layout:
    tiling: Tiling
    inputs: tuple[Operand, ...]
    others: tuple[Operand, ...]
    """What the steps read and write."""
    output: Operand
    batch_rank: int
    """A unit's rows are neighbours in the last batch dimension."""
    block: int = 0
    """The elements in a block of a `BLOCKED` operand."""
    is_padded: bool = False
    """Whether the runs' dimension ends in padding, from the argument `unpadded` on."""
    streams: bool = False
    """Whether the output may go past the caches. The argument `is_aligned` then says whether its strides allow that."""

    def __iter__(self) -> Iterator[Operand]:
        return iter((*self.inputs, *self.others, self.output))

    def __getitem__(self, name: str) -> Operand:
        return next(operand for operand in self if operand.name == name)
