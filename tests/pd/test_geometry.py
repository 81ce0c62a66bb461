"""Folding a problem's dimensions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primlet import MemoryDesc
from primlet.pd.geometry import fold


@pytest.mark.parametrize(
    ("dims", "axes", "strides", "batch", "axis"),
    [
        ((2, 3, 4), (2,), (12, 4, 1), [(6, 4)], [(4, 1)]),
        ((2, 3, 4), (0,), (12, 4, 1), [(12, 1)], [(2, 12)]),
        ((2, 3, 4), (1,), (12, 4, 1), [(2, 12), (4, 1)], [(3, 4)]),
        ((2, 3, 4), (1,), (12, 1, 3), [(8, 3)], [(3, 1)]),
        ((2, 3, 4), (1, 2), (12, 1, 3), [(2, 12)], [(12, 1)]),
        ((2, 3, 4), (0, 2), (12, 4, 1), [(3, 4)], [(2, 12), (4, 1)]),
        ((2, 3, 4), (2,), (16, 4, 1), [(2, 16), (3, 4)], [(4, 1)]),
        ((2, 3, 4), (2,), (-12, -4, 1), [(6, -4)], [(4, 1)]),
        ((2, 3, 4), (2,), (0, 0, 1), [(6, 0)], [(4, 1)]),
        ((2, 1, 3, 4), (3,), (12, 99, 4, 1), [(6, 4)], [(4, 1)]),
        ((5,), (0,), (1,), [(1, 0)], [(5, 1)]),
        ((5, 1), (1,), (1, 7), [(5, 1)], [(1, 1)]),
    ],
)
def test_dimensions_merge_where_the_strides_allow(dims, axes, strides, batch, axis):
    geometry = fold(dims, axes, {"src": MemoryDesc(dims, "f32", strides=strides)})
    assert [[(dim.extent, dim.strides["src"]) for dim in side] for side in geometry] == [batch, axis]
    assert geometry.rows * geometry.length == np.prod(dims)


def test_one_broadcast_operand_keeps_dimensions_apart():
    tensors = {"src": MemoryDesc((2, 3, 4), "f32"), "bias": MemoryDesc((1, 3, 4), "f32")}
    assert fold((2, 3, 4), (2,), tensors).batch == ((2, {"src": 12, "bias": 0}), (3, {"src": 4, "bias": 4}))


def rows_of(batch, axis):
    """Each row as its elements' offsets in every operand. A dimension is its extent and the operands' strides."""

    def offsets(dims):
        steps = ([index * np.array(strides) for index in range(extent)] for extent, strides in dims)
        return [sum(each, np.zeros(2, int)) for each in itertools.product(*steps)]

    return sorted(sorted(tuple(start + step) for step in offsets(axis)) for start in offsets(batch))


STRIDES = st.sampled_from([-2, -1, 0, 1, 2, 3, 4, 6])


@given(st.lists(st.tuples(st.integers(1, 3), STRIDES, st.integers(0, 1), st.booleans()), min_size=1, max_size=4))
def test_folding_keeps_every_row_and_pairs_the_same_elements(dimensions):
    dims, strides, gaps, on_axis = zip(*dimensions)
    others = tuple(stride + gap for stride, gap in zip(strides, gaps))
    tensors = {"src": MemoryDesc(dims, "f32", strides=strides), "dst": MemoryDesc(dims, "f32", strides=others)}
    geometry = fold(dims, tuple(np.flatnonzero(on_axis)), tensors)
    folded = [[(dim.extent, (dim.strides["src"], dim.strides["dst"])) for dim in side] for side in geometry]
    unfolded = list(zip(dims, zip(strides, others)))
    sides = [[dim for dim, flag in zip(unfolded, on_axis) if flag == side] for side in (False, True)]
    assert rows_of(*folded) == rows_of(*sides)
