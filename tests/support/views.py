"""Views of every kind. Those in the tables are made from a matrix."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.guarded import shifted


def laid_out(random, values):
    """A copy of `values` with its dimensions in any order, each perhaps reversed, stepped or followed by a gap."""
    order = random.permutation(values.ndim) if random.random() < 0.4 else np.arange(values.ndim)
    steps, margins = random.choice([1, 1, 1, 1, -1, 2], values.ndim), random.choice([0, 0, 1], values.ndim)
    larger = np.zeros((abs(steps) * values.shape + margins)[order], values.dtype).transpose(np.argsort(order))
    view = larger[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(slice(-extent, None) for extent in values.shape)]
    view[...] = values
    return view


def within(array, margins, steps):
    """A copy of `array` that takes every so many elements of a larger array."""
    larger = np.zeros([abs(step) * extent + margin for extent, margin, step in zip(array.shape, margins, steps)])
    view = larger.astype(array.dtype)[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(slice(-extent, None) for extent in array.shape)]
    view[...] = array
    return view


VIEWS = {
    "dense": lambda array: array,
    "gaps between rows": lambda array: within(array, (1, 3), (1, 1)),
    "every third element": lambda array: within(array, (0, 0), (2, 3)),
    "rows reversed": lambda array: within(array, (0, 0), (-1, 1)),
    "axis reversed": lambda array: within(array, (0, 2), (1, -1)),
    "transposed": lambda array: array.T.copy().T,
    "misaligned": lambda array: shifted(array, 1),
}
OVERLAPPING = {
    "one row repeated": lambda array: np.broadcast_to(array[:1], array.shape),
    "one column repeated": lambda array: np.broadcast_to(array[:, :1], array.shape),
    "sliding windows": lambda array: sliding_window_view(array.ravel(), array.shape[1])[: len(array)],
}


def random_tag(random, rank):
    """Any order, with up to three blocks. One dimension may have several, and their sizes need not be powers of two."""
    letters = [chr(ord("a") + dim) for dim in random.permutation(rank)]
    blocked = random.choice(letters, random.integers(4))
    outer = "".join(letter.upper() if letter in blocked else letter for letter in letters)
    return outer + "".join(f"{random.choice([2, 3, 4, 5, 8, 16])}{letter}" for letter in blocked)
