"""A blocked tensor as a plain one, with a dimension for each digit. Kernels that reduce it need not know of blocks."""

from dataclasses import dataclass
from math import prod

from primlet.core.format_tags import Format
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.ops import Math, Value
from primlet.kernels.formulas.steps import Element, Recipe, counter


@dataclass(frozen=True)
class FillPadding:
    past_end: str
    """A counter that is negative at the tensor's own elements."""
    fill: float

    def __call__(self, math: Math, at: Element, value: Value) -> Value:
        return math.where(at.integer(self.past_end) < 0, value, self.fill)


@dataclass(frozen=True)
class DigitView:
    """Of `source`, which is reduced over `source_axes`. Its padding makes further rows, and further elements."""

    source: MemoryDesc
    source_axes: tuple[int, ...]

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """For each of the view's dimensions, the source's and which of its digits. Those of extent 1 are left out."""
        digits = enumerate(self.source.digits)
        return [(dim, place) for dim, own in digits for place, each in enumerate(own) if each.extent > 1] or [(0, 0)]

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(index for index, (dim, _) in enumerate(self.places) if dim in self.source_axes)

    @property
    def row_tag(self) -> str:
        """For one number a row, the rows of padding among them."""
        blocks = tuple(block for block in self.source.blocks if block.dim not in self.source_axes)
        return str(Format(self.source.order, blocks))

    def of(self, desc: MemoryDesc) -> MemoryDesc:
        """The source, or a tensor with `row_tag`."""
        digits = desc.digits
        dims, strides = zip(*(digits[dim][place] if digits[dim][place:] else (1, 0) for dim, place in self.places))
        return MemoryDesc(dims, desc.dtype, strides=strides)

    def filling(self, fill: float) -> Recipe:
        """Puts `fill` in place of whatever the padding of the axes holds."""
        source, recipe = self.source, Recipe()
        for axis in self.source_axes:
            if source.dims[axis] < source.padded_dims[axis]:
                name, extents = f"#past-end[{axis}]", [digit.extent for digit in source.digits[axis]]
                strides = [prod(extents[place + 1 :]) * (dim == axis) for dim, place in self.places]
                indices = counter(self.of(source).dims, strides)
                recipe += Recipe((FillPadding(name, fill),), {name: indices}, {name: -source.dims[axis]})
        return recipe
