"""Tags and their aliases, and the addresses that they give."""

import itertools
import math
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlet as pl
from primlet.core.format_tags import ALIASES

PLAIN_ALIASES = """
    x=a nc=ab tn=ab oi=ab cn=ba nt=ba io=ba ncw=abc tnc=abc ntc=bac nwc=acb
    nchw=abcd oihw=abcd nhwc=acdb chwn=bcda hwio=cdba ncdhw=abcde ndhwc=acdeb
"""
ALIASES_OF_ONEDNN = {
    **dict(pair.split("=") for pair in PLAIN_ALIASES.split()),
    **{f"nCw{size}c": f"aBc{size}b" for size in (4, 8, 16, 32)},
    **{f"nChw{size}c": f"aBcd{size}b" for size in (4, 8, 16, 32)},
    **{f"nCdhw{size}c": f"aBcde{size}b" for size in (4, 8, 16, 32)},
    "NChw16n16c": "ABcd16a16b",
}


def address(desc, index):
    """oneDNN's rule, from the public fields alone."""
    index, inside, step = list(index), 0, 1
    for size, dim in reversed(desc.blocks):
        index[dim], position = divmod(index[dim], size)
        inside, step = inside + position * step, step * size
    return desc.offset0 + inside + sum(outer * stride for outer, stride in zip(index, desc.strides, strict=True))


@pytest.mark.parametrize(("alias", "tag"), ALIASES_OF_ONEDNN.items())
def test_an_alias_is_its_tag(alias, tag):
    dims = (33, 35, 2, 3, 5)[: len(set(tag.lower()) - set(string.digits))]
    desc = pl.MemoryDesc(dims, "f32", alias)
    assert desc == pl.MemoryDesc(dims, "f32", tag)
    assert (desc.tag, desc.dims) == (tag, dims)


def test_there_is_no_other_alias():
    assert ALIASES.keys() == ALIASES_OF_ONEDNN.keys()


@pytest.mark.parametrize("rank", range(1, 6))
def test_every_plain_tag_has_the_strides_of_a_numpy_transpose(rank):
    dims = (2, 3, 4, 5, 6)[:rank]
    for order in itertools.permutations(range(rank)):
        tag = "".join(string.ascii_lowercase[dim] for dim in order)
        array = np.empty([dims[dim] for dim in order], np.uint8).transpose(np.argsort(order))
        desc = pl.MemoryDesc(dims, "u8", tag)
        assert (desc.dims, desc.strides, desc.tag) == (dims, array.strides, tag)


def test_twelve_letters_name_twelve_dimensions():
    assert pl.MemoryDesc((2,) * 12, "f32", "lkjihgfedcba").strides == tuple(2**dim for dim in range(12))


def test_onednns_example_of_a_blocked_address():
    desc = pl.MemoryDesc((2, 19, 4, 3), "f32", "aBcd16b")
    for n, c, h, w in np.ndindex(desc.dims):
        assert address(desc, (n, c, h, w)) == 384 * n + 192 * (c // 16) + 48 * h + 16 * w + c % 16


@pytest.mark.parametrize(
    ("dims", "strides", "tag"),
    [
        ((2, 3), (8, 1), "ab"),
        ((2, 3), (1, 0), "ba"),
        ((2, 3, 4), (4, 0, 1), "bac"),
        ((1, 3), (1, 1), "ba"),
        ((3, 1), (1, 1), "ab"),
        ((1, 1, 1), (1, 1, 1), "abc"),
        ((2, 3), (-3, 1), "ab"),
    ],
)
def test_a_tag_is_rebuilt_by_stride_then_extent_then_letter_with_broadcasts_outermost(dims, strides, tag):
    assert pl.MemoryDesc(dims, "f32", strides=strides).tag == tag


@pytest.mark.parametrize(
    "tag", ["", "a", "abc", "nchw", "aa", "ac", "am", "aB", "ab4b", "aB4a", "aB0b", "aB4", "aB4c", "ab\n", 7, b"ab"]
)
def test_a_malformed_tag_or_one_of_another_rank_is_refused(tag):
    with pytest.raises(pl.InvalidArgumentError, match=r"^unsupported format tag: "):
        pl.MemoryDesc((2, 3), "f32", tag)


@st.composite
def tagged_tensors(draw):
    dims = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    order = draw(st.permutations(range(len(dims))))
    blocks = draw(st.lists(st.tuples(st.integers(2, 4), st.sampled_from(order)), max_size=3))
    blocked, letters = {dim for _, dim in blocks}, string.ascii_lowercase
    outer = "".join(letters[dim].upper() if dim in blocked else letters[dim] for dim in order)
    return tuple(dims), order, blocks, outer + "".join(f"{size}{letters[dim]}" for size, dim in blocks)


@given(tagged_tensors())
def test_any_tag_counts_through_its_letters_and_then_its_blocks(tensor):
    dims, order, blocks, tag = tensor
    desc = pl.MemoryDesc(dims, "f16", tag)
    block_of = [math.prod(size for size, dim in blocks if dim == each) for each in range(len(dims))]
    outer = [math.ceil(extent / block) for extent, block in zip(dims, block_of)]
    assert desc.padded_dims == tuple(count * block for count, block in zip(outer, block_of))

    counters = [*((outer[dim], dim) for dim in order), *blocks]
    for offset, counts in enumerate(itertools.product(*(range(size) for size, _ in counters))):
        index = [0] * len(dims)
        for count, (size, dim) in zip(counts, counters):
            index[dim] = index[dim] * size + count
        assert address(desc, index) == offset

    assert desc.size == 2 * math.prod(desc.padded_dims)
    assert desc.is_dense(with_padding=True)
    assert desc.is_dense() == (desc.padded_dims == dims)
    assert desc.same_layout(pl.MemoryDesc(dims, "f16", desc.tag))
    assert eval(repr(desc), {"MemoryDesc": pl.MemoryDesc}).same_layout(desc)
