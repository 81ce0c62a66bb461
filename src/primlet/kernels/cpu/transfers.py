"""How vectors that are sorted by row lie in memory, where that takes shuffles.

An *order* says, for each lane of some vectors, which lane of the vectors in memory it is.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from primlet.core.ops import Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.layout import Tiling


class Transfer(NamedTuple):
    """Vectors that move together."""

    members: Sequence[int]
    """Their places among those in hand."""
    pieces: Sequence[Sequence[Value]]
    """For each vector in memory, the addresses of its equal parts."""
    order: Sequence[int]

    def sorted(self, ops: VectorOps, loaded: Sequence[Value]) -> list[Value]:
        return _shuffled(ops, loaded, self.order)

    def unsorted(self, ops: VectorOps, vectors: Sequence[Value]) -> list[Value]:
        back = sorted(range(len(self.order)), key=self.order.__getitem__)
        return _shuffled(ops, [vectors[member] for member in self.members], back)


def dense_order(tiling: Tiling, vectors: int) -> list[int]:
    """Whole rows of so many vectors, or whole slabs of interleaved columns, lie end to end."""
    columns, rows, segment = tiling.columns, tiling.rows, tiling.segment
    places = product(range(columns), range(vectors), range(rows), range(segment))
    return [((row * vectors + vector) * segment + lane) * columns + column for column, vector, row, lane in places]


def interleaved_order(tiling: Tiling) -> list[int]:
    """One segment of all columns. Each vector in memory has a piece from each slab, so shuffles stay within those."""
    order = []
    for column, row, lane in product(range(tiling.columns), range(tiling.rows), range(tiling.segment)):
        vector, place = divmod(lane * tiling.columns + column, tiling.segment)
        order.append(vector * tiling.lanes + row * tiling.segment + place)
    return order


def crossed_order(tiling: Tiling) -> list[int]:
    """The vector in memory has a piece for each position, so it is the transpose."""
    return [lane * tiling.rows + row for row, lane in product(range(tiling.rows), range(tiling.segment))]


def _shuffled(ops: VectorOps, vectors: Sequence[Value], order: Sequence[int]) -> list[Value]:
    lanes = len(order) // len(vectors)
    return [ops.shuffle(vectors, order[start : start + lanes]) for start in range(0, len(order), lanes)]
