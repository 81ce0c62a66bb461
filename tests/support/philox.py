"""The dropout mask from Philox4x32-10 as Salmon and others define it. Nothing here comes from primlet's formulas."""

from math import prod

import numpy as np

_WORD = 2**32


def philox(counter, key):
    """Four words from four and two. Each is a Python integer, or an array of uint64."""
    for bumps in range(10):
        keys = (key[0] + bumps * 0x9E3779B9) % _WORD, (key[1] + bumps * 0xBB67AE85) % _WORD
        left, right = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = (right >> 32) ^ counter[1] ^ keys[0], right % _WORD, (left >> 32) ^ counter[3] ^ keys[1], left % _WORD
    return counter


def keep_mask(shape, dropout, first_index=0):
    index = np.arange(first_index, first_index + prod(shape), dtype=np.uint64)
    block, offset, seed = index - index % 4, dropout.offset % _WORD**2, dropout.seed % _WORD**2
    words = philox((offset % _WORD, offset >> 32, block % _WORD, block >> 32), (seed % _WORD, seed >> 32))
    draws = np.choose((index % 4).astype(int), words)
    return (draws > (_WORD - 1) * float(np.float32(dropout.p))).reshape(shape)
