"""How a kernel's vectors lie over its tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primlet.core.ops import Value
from primlet.core.vector_ops import STREAM_BYTES
from primlet.kernels.operands import Operand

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
    columns: int = 1
    """With several, a unit also spans a short dimension beyond the line, and each group is in one column of it."""
    unroll: int = 4
    """The segments in one turn of a loop along a row. Each has its own accumulator, to cover an addition's latency."""

    @property
    def unit_rows(self) -> int:
        """How much of its line a unit takes."""
        return self.rows * self.groups // self.columns

    @property
    def lanes(self) -> int:
        return self.segment * self.rows

    @property
    def run(self) -> int:
        return self.rows if self.across else self.segment


@dataclass(frozen=True)
class Layout:
    tiling: Tiling
    inputs: tuple[Operand, ...]
    others: tuple[Operand, ...]
    """What the steps read and write."""
    output: Operand
    batch_rank: int
    """A unit's rows are neighbours in the last batch dimension."""
    axis_rank: int
    """A row is a *slice* along the last of these dimensions, for each index in the others."""
    block: int = 0
    """The elements in a block of a `BLOCKED` operand."""
    is_padded: bool = False
    """Whether the runs' dimension ends in padding, from the argument `unpadded` on."""
    streams: bool = False
    """Whether the output may go past the caches. The argument `is_aligned` then says whether its strides allow that."""
    summed: tuple[str, ...] = ()
    """The outputs that get partial sums over the rows."""

    @property
    def column_dim(self) -> int:
        """If the tiling has columns, their dimension comes after all others."""
        return self.batch_rank + self.axis_rank

    def __iter__(self) -> Iterator[Operand]:
        return iter((*self.inputs, *self.others, self.output))

    def __getitem__(self, name: str) -> Operand:
        return next(operand for operand in self if operand.name == name)
