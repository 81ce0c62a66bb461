"""Several vectors traced as one wide vector, which the compiler splits again.

A formula's instructions then alternate between the vectors. One long chain after another would fill the processor's
scheduler with instructions that only wait. There is also less to trace and to optimise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from primlet.core.ops import Value
from primlet.core.vector_ops import VectorOps
from primlet.kernels.formulas.rows import Numbers, Row

_MOST_VECTORS = 4


def _sizes(count: int) -> Iterator[int]:
    while count:
        yield (size := min(_MOST_VECTORS, 1 << (count.bit_length() - 1)))
        count -= size


def bundle(ops: VectorOps, vectors: Sequence[Value]) -> list[Value]:
    remaining = iter(vectors)
    return [ops.join(list(islice(remaining, size))) for size in _sizes(len(vectors))]


def unbundle(ops: VectorOps, bundles: Sequence[Value], count: int) -> list[Value]:
    return [vector for each, size in zip(bundles, _sizes(count), strict=True) for vector in ops.split(each, size)]


def bundled(
    ops: VectorOps, formula: Callable[..., Numbers], rows: Sequence[Row], inputs: Sequence[Numbers]
) -> list[Numbers]:
    """`formula(row, *vectors)` for each row and its inputs."""
    results: list[Numbers] = []

    def joined(parts: Iterable[Numbers]) -> Numbers:
        return tuple(map(ops.join, zip(*parts)))

    for size in _sizes(len(rows)):
        own = slice(len(results), len(results) + size)
        pivot, factors = joined(row.pivot for row in rows[own]), joined(row.factors for row in rows[own])
        wide = formula(rows[0]._replace(pivot=pivot, factors=factors), *joined(inputs[own]))
        results += zip(*(ops.split(each, size) for each in wide))
    return results
