"""Philox4x32-10, and the elements that dropout keeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primlet.cli.case import Dropout
from primlet.cli.checking.rounding import Array

_LOW = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[Array]:
    """Four words from four and two. Each is 32 bits, held in 64 so that a product keeps its high half."""
    words: list[Array] = [np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter)]
    for done in range(_ROUNDS):
        keys = [(word + done * step) & _LOW for word, step in zip(key, _KEY_STEPS)]
        first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
        words = [(second >> 32) ^ words[1] ^ keys[0], second & _LOW, (first >> 32) ^ words[3] ^ keys[1], first & _LOW]
    return words


def kept(dropout: Dropout, indices: Array) -> Array:
    """`indices` count elements in row-major order."""
    words = philox((*_halves(dropout.offset), *_halves(indices - indices % 4)), _halves(dropout.seed))
    return np.asarray(np.choose(indices % 4, words) > _LOW * dropout.p)


def _halves(value: Any) -> tuple[Any, Any]:
    return value & _LOW, (value >> 32) & _LOW
