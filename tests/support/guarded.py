"""NumPy views rebuilt on any engine, between guard bytes."""

import re
from math import prod
from typing import NamedTuple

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


class Tagged(NamedTuple):
    """An array to be laid out under a tag in letters, such as "aBcd16b", which no NumPy view can be."""

    values: np.ndarray
    tag: str

    def offsets(self):
        """Of each element, and the length of the buffer. This is the definition, and uses nothing of primlet's."""
        blocks = [(ord(letter) - ord("a"), int(size)) for size, letter in re.findall(r"(\d+)(\w)", self.tag)]
        outer = [ord(letter) - ord("a") for letter in self.tag[: self.values.ndim].lower()]
        counts = [-(-self.values.shape[dim] // prod(size for each, size in blocks if each == dim)) for dim in outer]
        indices, offsets, length = list(np.indices(self.values.shape)), 0, 1
        for dim, size in reversed([*zip(outer, counts), *blocks]):
            indices[dim], digit = np.divmod(indices[dim], size)
            offsets, length = offsets + digit * length, length * size
        return offsets, length


class GuardedBlocks(Guarded):
    """The same for a `Tagged`. An output's padding starts as guard bytes, and must end as zeros."""

    def __init__(self, tagged, engine, values=None, guard=NAN_BYTE):
        (self._offsets, length), (own_values, tag) = tagged.offsets(), tagged
        buffer = np.full(length * own_values.itemsize, 0 if guard == NAN_BYTE else guard, np.uint8)
        buffer = buffer.view(own_values.dtype)
        buffer[self._offsets] = own_values if values is None else values
        super().__init__(buffer, engine, guard=guard)
        self.desc = pl.MemoryDesc(own_values.shape, own_values.dtype, tag, offset0=self.desc.offset0)
        self.memory = pl.Memory(self.desc, engine, buffer=self._bytes)

    def result(self):
        buffer = super().result()
        assert not np.delete(buffer, self._offsets.ravel()).view(np.uint8).any(), "the padding is not zero"
        return buffer[self._offsets]


def guarded(tensor, engine, values=None, guard=NAN_BYTE):
    return (GuardedBlocks if isinstance(tensor, Tagged) else Guarded)(tensor, engine, values, guard)
