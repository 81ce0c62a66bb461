"""Tensors beside pages that no access may touch."""

import ctypes
import mmap
from contextlib import contextmanager

import numpy as np

import primlet as pl
from primlet.engines.engine import runtime_of

_NO_ACCESS = 0
_SLOTS, _ROOM = 8, 2 * mmap.PAGESIZE
_PITCH = _ROOM + mmap.PAGESIZE


def between_guard_pages(array, *, at_end):
    """A copy whose last byte is the last that may be touched, or else whose first is the first."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    _protect(block, (0, mmap.PAGESIZE + room), _NO_ACCESS)
    copy = np.ndarray(array.shape, array.dtype, block, mmap.PAGESIZE + at_end * (room - array.nbytes))
    copy[...] = array
    return copy


@contextmanager
def fenced_slots(engine):
    """Gives `place(slot, desc, at_end)`, which makes a `Memory` that touches a guard page.

    It serves the SYCL CPU device too, whose USM is plain host memory.
    """
    size = _SLOTS * _PITCH + mmap.PAGESIZE
    if engine.device.engine == "sycl":
        from dpctl.memory import MemoryUSMHost

        buffer = MemoryUSMHost(size, alignment=mmap.PAGESIZE, queue=runtime_of(engine).queue)
    else:
        buffer = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    block, guards = np.frombuffer(buffer, np.uint8), range(0, size, _PITCH)
    whole = pl.Memory(pl.MemoryDesc((size,), "u8"), engine, buffer=buffer)

    def place(slot, desc, at_end, overhang=0):
        assert desc.size <= _ROOM
        start = slot * _PITCH + mmap.PAGESIZE + at_end * (_ROOM - desc.size) + overhang
        window = pl.Memory(pl.MemoryDesc((desc.size,), "u8", offset0=start), engine, buffer=whole)
        return pl.Memory(desc, engine, buffer=window)

    _protect(block, guards, _NO_ACCESS)
    try:
        yield place
    finally:
        engine.wait()
        _protect(block, guards, mmap.PROT_READ | mmap.PROT_WRITE)


def _protect(block, offsets, access):
    for offset in offsets:
        address, size = ctypes.c_void_p(block.ctypes.data + offset), ctypes.c_size_t(mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, size, access) == 0
