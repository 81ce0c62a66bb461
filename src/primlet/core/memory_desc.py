"""How a tensor lies in memory."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from primlet.core.data_types import DataType
from primlet.core.errors import bad_descriptor, shown
from primlet.core.format_tags import MAX_RANK, Block, Format, parse_tag
from primlet.core.once import cached_property

INT64_MAX = 2**63 - 1

_kind_of_layout = operator.attrgetter("dims", "dtype", "format_kind", "blocks")


class Digit(NamedTuple):
    """One factor of a dimension's index. A plain dimension has one, and each block adds another."""

    extent: int
    stride: int


@dataclass(frozen=True, init=False, repr=False)
class MemoryDesc:
    """A tensor's extents, element type and layout.

    The layout is a format `tag` ("acdb", "nhwc", "aBcd16b"), or `strides` in elements, or row-major if neither is
    given. The tag "any" leaves it to the primitive. `offset0` counts the elements of a buffer that precede the tensor.
    """

    dims: tuple[int, ...]
    dtype: DataType
    format_kind: Literal["undef", "any", "blocked"]
    strides: tuple[int, ...]
    blocks: tuple[Block, ...]
    offset0: int
    _span: range = field(compare=False)
    _room: int = field(compare=False)

    def __init__(
        self,
        dims: Iterable[int],
        dtype: Any,
        tag: str | None = None,
        *,
        strides: Iterable[int] | None = None,
        offset0: int = 0,
    ) -> None:
        dims, (offset0,) = _checked_dims(dims), _integers("offset0", [offset0])
        if not 0 <= offset0 <= INT64_MAX:
            raise bad_descriptor("bad parameter offset0", f"it is {offset0} but must be from 0 to 2^63 - 1")
        if tag is not None and strides is not None:
            raise bad_descriptor("unsupported format tag", f"give the tag {tag!r} or strides, not both")
        fields, name = vars(self), tag if isinstance(tag, str) else None
        fields.update(dims=dims, dtype=DataType.of(dtype), offset0=offset0)
        fields.update(format_kind="blocked", strides=(), blocks=())
        if not dims or name == "undef":
            fields.update(dims=(), format_kind="undef")
        elif name == "any":
            fields["format_kind"] = "any"
        elif strides is None:
            order, fields["blocks"] = (range(len(dims)), ()) if tag is None else parse_tag(tag, len(dims))
            fields["strides"] = self._packed_strides(order)
        else:
            fields["strides"] = _integers("strides", strides)
            if len(self.strides) != len(dims):
                raise bad_descriptor("bad parameter strides", f"{self.strides} must have one entry for each of {dims}")
        self._measure()
        if self.size > INT64_MAX:
            dim = max(range(self.rank), key=lambda dim: self._outer_dims[dim] * abs(self.strides[dim]))
            raise bad_descriptor(f"dimension strides:{dim} triggers integral overflow", f"{self} spans over 2^63 bytes")

    @staticmethod
    def of(array: Any) -> MemoryDesc:
        """The descriptor of any supported array. A 0-d array counts as one element."""
        from primlet.core.arrays.registry import describe  # that package builds on this module

        return describe(array).desc

    def __repr__(self) -> str:
        packed = self.format_kind != "blocked" or self.strides == self._packed_strides(self.order)
        layout = repr(self.tag) if packed else f"strides={self.strides}"
        offset = f", offset0={self.offset0}" if self.offset0 else ""
        return f"MemoryDesc({self.dims}, {self.dtype!r}, {layout}{offset})"

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.dims)

    @property
    def element_count(self) -> int:
        """The number of elements, without padding."""
        return math.prod(self.dims) if self.dims else 0

    @property
    def padded_dims(self) -> tuple[int, ...]:
        """The extents, rounded up to whole blocks."""
        return tuple(extent + -extent % self._block_size(dim) for dim, extent in enumerate(self.dims))

    @property
    def tag(self) -> str:
        """The tag that the strides spell, never an alias; or "any", or "undef"."""
        return str(Format(self.order, self.blocks)) if self.format_kind == "blocked" else self.format_kind

    @property
    def order(self) -> tuple[int, ...]:
        """The dimensions from the outermost in memory to the innermost, blocks aside."""
        steps = zip(self.strides, self._outer_dims, range(len(self.dims)))
        ranked = sorted([(-(abs(stride) or math.inf), -extent, dim) for stride, extent, dim in steps])
        return tuple([dim for *_, dim in ranked])

    @property
    def is_plain(self) -> bool:
        """Whether strides alone describe the layout."""
        return self.format_kind == "blocked" and not self.blocks

    def is_dense(self, with_padding: bool = False) -> bool:
        """Whether the elements, and the padding if asked, fill the tensor's bytes exactly."""
        if self.format_kind != "blocked" or 0 in self.strides or self.may_overlap_itself:
            return False
        return math.prod(self.padded_dims if with_padding else self.dims) * self.dtype.size == self.size

    @property
    def size(self) -> int:
        """The bytes that a buffer needs after `offset0`. As in oneDNN, the gap after the last row counts."""
        return self._room * self.dtype.size

    @cached_property
    def digits(self) -> tuple[tuple[Digit, ...], ...]:
        """For each dimension, the factors of its padded extent, most significant first. `any` has none."""
        digits = [[Digit(extent, stride)] for extent, stride in zip(self._outer_dims, self.strides)]
        for index, block in enumerate(self.blocks):
            digits[block.dim].append(Digit(block.size, math.prod(inner.size for inner in self.blocks[index + 1 :])))
        return tuple(map(tuple, digits))

    @property
    def span(self) -> range:
        """The element offsets that the tensor reaches, counted from its first element."""
        return self._span

    @property
    def may_overlap_itself(self) -> bool:
        """False if each stride steps past all that the smaller ones reach, as in any slice or transpose."""
        reach = 0
        for stride, extent in sorted([(abs(stride), extent) for extent, stride in self._all_digits]):
            if extent > 1 and stride <= reach and self._span:
                return True
            reach += (extent - 1) * stride
        return False

    def packed(self, like: MemoryDesc | None = None) -> MemoryDesc:
        """A dense tensor of these extents and type, with the dimension order and blocks of `like`, or its own."""
        return MemoryDesc(self.dims, self.dtype, (like or self).tag)

    def with_dtype(self, dtype: Any) -> MemoryDesc:
        """The same layout for another element type."""
        result = copy.copy(self)
        vars(result)["dtype"] = DataType.of(dtype)
        return result

    def broadcast_to(self, dims: tuple[int, ...]) -> MemoryDesc | None:
        """This tensor repeated to fill `dims` by NumPy's rule, or None if it cannot be."""
        if self.dims == dims:
            return self
        missing = len(dims) - self.rank
        extents = (1,) * missing + self.dims
        if missing < 0 or not self.is_plain or any(own not in (1, other) for own, other in zip(extents, dims)):
            return None
        strides = (stride if extent != 1 else 0 for extent, stride in zip(extents, (0,) * missing + self.strides))
        return MemoryDesc(dims, self.dtype, strides=strides, offset0=self.offset0)

    def same_layout(self, other: MemoryDesc) -> bool:
        """Whether both put every element in the same place, counted from their first."""
        if _kind_of_layout(self) != _kind_of_layout(other):
            return False
        if self.strides == other.strides or not self.element_count:
            return True
        pairs = zip(self._outer_dims, self.strides, other.strides)
        return all(extent == 1 or own == theirs for extent, own, theirs in pairs)

    @property
    def _outer_dims(self) -> tuple[int, ...]:
        if not self.blocks:
            return self.dims
        return tuple(extent // self._block_size(dim) for dim, extent in enumerate(self.padded_dims))

    @property
    def _all_digits(self) -> Iterable[tuple[int, int]]:
        return sum(self.digits, ()) if self.blocks else zip(self.dims, self.strides)

    def _measure(self) -> None:
        """In one pass, since every new shape of a call pays for it several times."""
        low = high = room = 0
        for extent, stride in self._all_digits:
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        for extent, stride in zip(self._outer_dims, self.strides):
            if extent > 1 and extent * abs(stride) > room:
                room = extent * abs(stride)
        span = range(low, high + 1) if self.strides and 0 not in self.dims else range(0)
        vars(self).update(_span=span, _room=max(room, high + 1 - low) if span else 0)

    def _block_size(self, dim: int) -> int:
        return math.prod(block.size for block in self.blocks if block.dim == dim)

    def _packed_strides(self, order: Sequence[int]) -> tuple[int, ...]:
        strides, extents = [0] * len(self.dims), self._outer_dims
        stride = math.prod([block.size for block in self.blocks])
        for dim in reversed(order):
            strides[dim] = stride
            stride *= extents[dim] or 1
        return tuple(strides)


def _integers(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise bad_descriptor(f"bad parameter {name}", f"{shown(values)} must hold integers") from None


def _checked_dims(dims: Iterable[int]) -> tuple[int, ...]:
    dims = _integers("dims", dims)
    if len(dims) > MAX_RANK:
        raise bad_descriptor(f"tensor has a bad number of dimensions {len(dims)}", f"the limit is {MAX_RANK}")
    for dim, extent in enumerate(() if 0 < math.prod(dims) <= INT64_MAX and min(dims, default=0) > 0 else dims):
        if extent < 0:
            raise bad_descriptor(f"bad dimension dims:{dim}", f"the extents {dims} cannot be negative")
        if max(extent, math.prod(dims[: dim + 1])) > INT64_MAX:
            raise bad_descriptor(f"dimension dims:{dim} triggers integral overflow", f"{dims} is over 2^63 elements")
    return dims
