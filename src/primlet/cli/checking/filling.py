"""What benchdnn's data is made of. Its thresholds are too tight for any other."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from primlet.cli.case import Case
from primlet.cli.checking.rounding import Array, numpy_type


class Rows(NamedTuple):
    """Some rows of a case, whose tensors are folded to (outer, axis, inner)."""

    shape: tuple[int, ...]
    first_outer: int = 0

    @property
    def outer_indices(self) -> Array:
        """In the whole case, with the shape (outer, 1, 1)."""
        return self.first_outer + np.arange(self.shape[0])[:, None, None]


def signs(shape: tuple[int, ...], random: Generator) -> Array:
    return random.choice((-1, 1), shape)


def post_op_operands(case: Case, least: int, random: Generator) -> dict[int, list[Array]]:
    """Integers from `least` to 16, and for a condition 0 or 1, by place in the chain."""
    return {
        place: [
            random.integers(low, high + 1, tensor.dims(case.output_dims), np.uint8).astype(numpy_type(tensor.dtype))
            for tensor, (low, high) in zip(step.tensors, ((least, 16), (0, 1)))
        ]
        for place, step in enumerate(case.attr.post_ops)
        if step.tensors and step.name != "sum"
    }
