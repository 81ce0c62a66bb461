"""Seeded inputs for each algorithm and direction."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tests.support.number_types import is_integer, numpy_type
from tests.support.oracle import ACCURATE, INF_AS_ZERO, LOG


def noise(shape, dtype="f32", seed=0, spread=3.0):
    """Normal values, or small integers."""
    random, dtype = np.random.default_rng(seed), numpy_type(dtype)
    if is_integer(dtype):
        return random.integers(-8 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 9, shape).astype(dtype)
    return (spread * random.standard_normal(shape)).astype(dtype)


class Mode(NamedTuple):
    alg: str
    is_forward: bool

    def __str__(self):
        return f"{self.alg.removeprefix('softmax_')}-{'forward' if self.is_forward else 'backward'}"

    @property
    def input_count(self):
        return 1 if self.is_forward else 2

    def inputs(self, shape, axis=-1, dtype="f32", seed=0):
        """(x,), or (y, dy) with y a true softmax."""
        if self.is_forward:
            return (noise(shape, dtype, seed),)
        y = (special.log_softmax if self.alg == LOG else special.softmax)(noise(shape, "f64", seed), axis)
        return y.astype(numpy_type(dtype)), noise(shape, dtype, seed + 1)


MODES = tuple(Mode(alg, is_forward) for is_forward in (True, False) for alg in (ACCURATE, LOG, INF_AS_ZERO))
FORWARD, LOG_FORWARD, ZEROING_FORWARD, BACKWARD, LOG_BACKWARD, ZEROING_BACKWARD = MODES
