"""NumPy views rebuilt on any engine, between guard bytes."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

import primlet as pl

_GUARD_BYTES = 256
_LINE_BYTES = 64
NAN_BYTE, OTHER_BYTE = 0xFF, 0xA5
"""Guards around an input are NaN in every float type, so that a stray read shows. Those of an output are not."""


def shifted(array, elements):
    """A copy of `array` that starts so many elements into its buffer."""
    view = np.empty(array.size + elements, array.dtype)[elements:].reshape(array.shape)
    view[...] = array
    return view


class Guarded:
    """`memory` holds `values`, or else those of `view`, with the strides of `view` and its offset in its base array."""

    def __init__(self, view, engine, values=None, guard=NAN_BYTE):
        base = view.base if isinstance(view.base, np.ndarray) else view
        low, high = byte_bounds(view)
        start = _GUARD_BYTES + (low - byte_bounds(base)[0]) % _LINE_BYTES
        self._view, self._first = view, start + view.ctypes.data - low
        self._image = np.full(start + high - low + _GUARD_BYTES, guard, np.uint8)
        self._within(self._image)[...] = view if values is None else values

        self._bytes = pl.Memory(pl.MemoryDesc(self._image.shape, "u8"), engine)
        self._bytes.copy_from(self._image)
        strides = [stride // view.itemsize for stride in view.strides]
        self.desc = pl.MemoryDesc(view.shape, view.dtype, strides=strides, offset0=start // view.itemsize)
        self.memory = pl.Memory(self.desc, engine, buffer=self._bytes)

    def assert_unchanged(self):
        assert np.array_equal(self._bytes.numpy(), self._image), "an input was written"

    def result(self):
        """The elements, after a check that no guard and no gap was written."""
        image = self._bytes.numpy()
        values = self._within(image).copy()
        self._within(image)[...] = self._within(self._image)
        strays = np.flatnonzero(image != self._image) - self._first
        assert not strays.size, f"bytes outside the output were written, at {strays[:8]} from its first element"
        return values

    def _within(self, image):
        return np.ndarray(self._view.shape, self._view.dtype, image, self._first, self._view.strides)
