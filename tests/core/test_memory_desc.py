"""Strides, blocks, padding, sizes, and what cannot be described."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlet as pl
from primlet import MemoryDesc


def f32(dims, layout=None, **options):
    if isinstance(layout, tuple):
        return MemoryDesc(dims, "f32", strides=layout, **options)
    return MemoryDesc(dims, "f32", layout, **options)


@pytest.mark.parametrize(
    ("dims", "tag", "padded", "strides", "blocks"),
    [
        ((2, 3, 4), None, (2, 3, 4), (12, 4, 1), ()),
        ((2, 19, 4, 3), "nhwc", (2, 19, 4, 3), (228, 1, 57, 19), ()),
        ((2, 19, 4, 3), "aBcd16b", (2, 32, 4, 3), (384, 192, 48, 16), ((16, 1),)),
        ((17, 3, 2, 2), "ABcd16a16b", (32, 16, 2, 2), (1024, 1024, 512, 256), ((16, 0), (16, 1))),
        ((5, 17), "AB4b2a2b", (6, 24), (48, 16), ((4, 1), (2, 0), (2, 1))),
        ((2, 0, 4), "abc", (2, 0, 4), (4, 4, 1), ()),
    ],
)
def test_a_tag_gives_padding_strides_and_blocks(dims, tag, padded, strides, blocks):
    desc = f32(dims, tag)
    assert (desc.dims, desc.padded_dims, desc.strides, desc.blocks) == (dims, padded, strides, blocks)
    assert (desc.format_kind, desc.rank, desc.element_count) == ("blocked", len(dims), np.prod(dims))


@pytest.mark.parametrize(
    ("dims", "layout", "size", "plain", "dense", "dense_with_padding"),
    [
        ((2, 3), "ab", 24, True, True, True),
        ((2, 3), "ba", 24, True, True, True),
        ((1, 1), "ab", 4, True, True, True),
        ((2, 3), (8, 1), 64, True, False, False),
        ((1, 3), (100, 1), 12, True, True, True),
        ((2, 3), (0, 1), 12, True, False, False),
        ((1, 3), (0, 1), 12, True, False, False),
        ((2, 3), (0, 0), 4, True, False, False),
        ((2, 3), (-3, -1), 24, True, True, True),
        ((4, 3), (1, 1), 24, True, False, False),
        ((2, 2), (2, 2), 20, True, False, False),
        ((2, 19, 4, 3), "aBcd16b", 3072, False, False, True),
        ((2, 32, 4, 3), "aBcd16b", 3072, False, True, True),
        ((1, 3), "aB16b", 64, False, False, True),
        ((2, 0), "ab", 0, True, True, True),
        ((2, 3), "any", 0, False, False, False),
        ((2, 3), "undef", 0, False, False, False),
    ],
)
def test_size_plainness_and_density(dims, layout, size, plain, dense, dense_with_padding):
    desc = f32(dims, layout)
    assert (desc.size, desc.is_plain) == (size, plain)
    assert (desc.is_dense(), desc.is_dense(with_padding=True)) == (dense, dense_with_padding)


def test_size_excludes_offset0():
    desc = f32((2, 3), offset0=5)
    assert (desc.offset0, desc.size) == (5, 24)
    assert desc != f32((2, 3))


def test_any_has_extents_and_a_type_but_no_layout():
    desc = f32((2, 3), "any")
    assert (desc.format_kind, desc.tag, desc.dims, desc.dtype, desc.strides) == ("any", "any", (2, 3), "f32", ())
    assert not desc.may_overlap_itself
    assert not desc.same_layout(f32((2, 3)))
    assert not f32((2, 3)).same_layout(desc)


@pytest.mark.parametrize(("dims", "tag"), [((), None), ((), "any"), ((2, 3), "undef")])
def test_rank_0_and_undef_give_the_zero_descriptor_and_not_a_scalar(dims, tag):
    desc = f32(dims, tag)
    assert desc == f32(())
    assert (desc.format_kind, desc.dims, desc.element_count, desc.size) == ("undef", (), 0, 0)


@pytest.mark.parametrize(
    ("strides", "overlaps"),
    [((3, 1), False), ((-3, 1), False), ((1, -2), False), ((5, 2), False), ((0, 1), True), ((2, 1), True)],
)
def test_negative_and_overlapping_strides_are_legal_and_told_apart(strides, overlaps):
    desc = f32((2, 3), strides)
    assert (desc.strides, desc.may_overlap_itself) == (strides, overlaps)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), min_size=1, max_size=3))
def test_span_size_and_overlap_agree_with_the_offsets_themselves(dimensions):
    dims, strides = zip(*dimensions)
    desc, offsets = f32(dims, strides), [int(np.dot(index, strides)) for index in np.ndindex(dims)]
    assert desc.span == (range(min(offsets), max(offsets) + 1) if offsets else range(0))
    assert desc.size >= 4 * len(desc.span)
    assert desc.may_overlap_itself or len(set(offsets)) == len(offsets)
    assert not desc.is_dense() or sorted(offsets) == list(desc.span)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"dims": (1,) * 13}, "tensor has a bad number of dimensions 13"),
        ({"dims": (2, -1)}, "bad dimension dims:1"),
        ({"dims": (2**32, 2**31, 2)}, "dimension dims:1 triggers integral overflow"),
        ({"dims": (0, 2**63)}, "dimension dims:1 triggers integral overflow"),
        ({"dims": (2**62,)}, "dimension strides:0 triggers integral overflow"),
        ({"strides": (1, 2**62)}, "dimension strides:1 triggers integral overflow"),
        ({"dims": 6}, "bad parameter dims"),
        ({"dims": (2.0, 3)}, "bad parameter dims"),
        ({"dtype": "undef"}, "unsupported datatype"),
        ({"tag": "abc"}, "unsupported format tag"),
        ({"tag": np.ones(2)}, "unsupported format tag"),
        ({"tag": "ab", "strides": (3, 1)}, "unsupported format tag"),
        ({"strides": (1,)}, "bad parameter strides"),
        ({"strides": (3, 0.5)}, "bad parameter strides"),
        ({"offset0": -1}, "bad parameter offset0"),
        ({"offset0": 2**63}, "bad parameter offset0"),
        ({"offset0": None}, "bad parameter offset0"),
    ],
)
def test_creation_errors(arguments, reason):
    with pytest.raises(pl.InvalidArgumentError, match=f"^{re.escape(reason)}: ."):
        MemoryDesc(**{"dims": (2, 3), "dtype": "f32"} | arguments)


@pytest.mark.parametrize(
    ("array", "dims", "strides"),
    [
        (np.empty((4, 6), np.float32), (4, 6), (6, 1)),
        (np.empty((4, 6), np.float32).T, (6, 4), (1, 6)),
        (np.empty((4, 6), np.float32)[::-1, ::2], (4, 3), (-6, 2)),
        (np.broadcast_to(np.empty(6, np.float32), (4, 6)), (4, 6), (0, 1)),
        (np.empty((), np.float32), (1,), (1,)),
    ],
)
def test_an_array_is_described_in_elements(array, dims, strides):
    assert MemoryDesc.of(array) == f32(dims, strides)


@pytest.mark.parametrize(
    ("dims", "target", "strides"),
    [((3,), (2, 3), (0, 1)), ((2, 1), (4, 2, 3), (0, 1, 0)), ((2,), (2, 3), None), ((1, 3), (3,), None)],
)
def test_broadcasting_follows_numpy(dims, target, strides):
    assert f32(dims).broadcast_to(target) == (strides and f32(target, strides))


def test_the_stride_of_an_extent_of_1_is_no_part_of_the_layout():
    assert f32((1, 3), (7, 1)).same_layout(f32((1, 3)))
    assert not f32((2, 3), (7, 1)).same_layout(f32((2, 3)))
    assert not f32((2, 3)).with_dtype("s32").same_layout(f32((2, 3)))


@pytest.mark.parametrize(
    ("desc", "text"),
    [
        (f32((2, 3), "cn"), "MemoryDesc((2, 3), 'f32', 'ba')"),
        (f32((2, 3), "any"), "MemoryDesc((2, 3), 'f32', 'any')"),
        (f32((2, 3), "aB8b"), "MemoryDesc((2, 3), 'f32', 'aB8b')"),
        (f32((2, 3), (8, 1), offset0=2), "MemoryDesc((2, 3), 'f32', strides=(8, 1), offset0=2)"),
        (f32((2**62,), (0,)), f"MemoryDesc(({2**62},), 'f32', strides=(0,))"),
    ],
)
def test_a_descriptor_is_an_immutable_value(desc, text):
    assert repr(desc) == text
    assert len({desc, eval(text), pickle.loads(pickle.dumps(desc))}) == 1
    with pytest.raises(AttributeError):
        desc.offset0 = 1
