"""Arrays beside pages that no access may touch."""

import ctypes
import mmap

import numpy as np

_NO_ACCESS = 0


def between_guard_pages(array, *, at_end):
    """A copy whose last byte is the last that may be touched, or else whose first is the first."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        address, size = ctypes.c_void_p(block.ctypes.data + guard), ctypes.c_size_t(mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, size, _NO_ACCESS) == 0
    copy = np.ndarray(array.shape, array.dtype, block, mmap.PAGESIZE + at_end * (room - array.nbytes))
    copy[...] = array
    return copy
