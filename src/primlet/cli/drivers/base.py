"""What a driver provides. It is a subclass of `Case`, and an instance is one problem of its primitive."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import Case, Tensor, tag_at_rank
from primlet.cli.checking.comparison import is_excused, within
from primlet.cli.checking.filling import Rows
from primlet.cli.checking.rounding import Array, rounded
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line
from primlet.verbose.formats import format_dims

Arrays: TypeAlias = dict[str, Array]
Descs: TypeAlias = Mapping[str, Any]
"""`MemoryDesc`s, which go to a `pd` as keywords."""


class ReplayCase(Case, ABC):
    """A problem that a verbose line can name, and that can run."""

    kind: ClassVar[str]
    """The primitive's name in a verbose line."""
    alg: str

    @classmethod
    @abstractmethod
    def from_line(cls, line: Line) -> Self: ...

    @abstractmethod
    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        """The first that accepts. `descs` describes the operands."""

    @abstractmethod
    def call_for(self, pd: pl.PrimitiveDesc) -> Callable[..., Any]:
        """What runs it, given the operands by name."""

    def dims_of(self, name: str) -> tuple[int, ...]:
        """For an operand's descriptor."""
        return self.tensors[name].dims(self.dims)

    def layout_of(self, name: str, pd: pl.PrimitiveDesc) -> pl.MemoryDesc:
        return pd.tensor(name)

    def engine_of(self, name: str, engine: pl.Engine) -> pl.Engine:
        """Where an operand lies if the primitive runs on `engine`."""
        return engine

    @property
    def overwritten(self) -> str:
        """The input that the output is, in place."""
        return self.operands[0][0] if self.is_forward else "diff_dst"

    @property
    def shape_text(self) -> str:
        return format_dims(self.dims)

    @property
    def remarks(self) -> list[str]:
        """What else sets it apart, in the table of a replay."""
        return []

    def described(self) -> str:
        attr = self.attr
        steps = [
            *(step.name for step in attr.pre_ops),
            *(f"{scale.argument}_scale" for scale in attr.scales),
            *["dropout"] * bool(attr.dropout),
            *(step.name for step in attr.post_ops),
            *["batch_invariant"] * attr.batch_invariant,
        ]
        direction = self.prop_kind.removeprefix("forward_").removesuffix("_data")
        ends = (f"{each.dtype}:{format_dims(each.strides) or each.tag}" for each in (self.input, self.output))
        words = self.alg, *[direction] * (direction != "undef"), self.shape_text, ">".join(dict.fromkeys(ends))
        return " ".join([*words, *self.remarks, *(f"+{name}" for name in steps)])


class BenchdnnCase(ReplayCase):
    """One that benchdnn's options can name too, and whose results can be judged.

    Unless a method says otherwise, its arrays are float64 in the shape (outer, axis, inner), and hold some whole rows.
    """

    driver: ClassVar[str]
    options: ClassVar[tuple[Option, ...]]
    """Each takes a comma list. A problem runs over their product, with the last one innermost."""
    takes_sum: ClassVar[bool] = False
    least_operand: ClassVar[int] = 0
    """The operands of binary post-ops are integers from this to 16."""

    @classmethod
    def shapes_of(cls, problem: str) -> list[tuple[int, ...]]:
        return [fields.extents(problem)]

    @classmethod
    @abstractmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self: ...

    def skip_reason(self, values: Values) -> str | None:
        """Why benchdnn skips it. That is decided here and not by asking the library, which could then hide a gap."""
        absent = fields.ABSENT_TYPES if values["engine"].device.has_f64 else (*fields.ABSENT_TYPES, "f64")
        for tensor in self.every_tensor:
            if tensor.dtype in absent:
                return f"the engine has no {tensor.dtype}"
        skipped = ("prelu",) if self.takes_sum else ("sum", "prelu")
        if any(step.name in skipped for step in self.attr.post_ops):
            return f"{' or '.join(skipped)} post-op"
        return self._own_skip_reason(values)

    @abstractmethod
    def _own_skip_reason(self, values: Values) -> str | None: ...

    def _in_place_reason(self, src: Tensor, dst: Tensor) -> str | None:
        src_tag, dst_tag = (tag_at_rank(each.tag, len(self.dims)) for each in (src, dst))
        if self.in_place and src.dtype != dst.dtype:
            return "in place with two types"
        if self.in_place and (dst_tag not in ("any", src_tag) or src.strides != dst.strides):
            return "in place with two layouts"
        return None

    @property
    def outputs(self) -> tuple[str, ...]:
        """With the main one last."""
        return (self.output_name,)

    def row_inputs(self, rows: Rows, random: Generator) -> Arrays:
        """The inputs of which each row has its own part."""
        return {}

    def shared_inputs(self, random: Generator) -> Arrays:
        """The other inputs, whole, with the problem's rank."""
        return {}

    def old_output(self, random: Generator) -> Array:
        """What a sum post-op finds there, whole."""
        return random.integers(-8, 9, self.output_dims)

    @property
    def avoids_ties(self) -> bool:
        """Whether to draw a row again if one of its results lies beside a rounding tie."""
        return False

    @abstractmethod
    def reference(self, inputs: Arrays) -> Arrays:
        """Each output, before the scales and post-ops. For one that rows share, these rows' part of its sum."""

    @abstractmethod
    def threshold(self, name: str) -> float:
        """The relative error that an output may have."""

    def passes(self, name: str, inputs: Arrays, reference: Array, got: Array) -> Array:
        """For each point of an output. `reference` is not yet rounded to its type."""
        expected = rounded(reference, self.tensors[name].dtype)
        right = within(self.threshold(name), expected, got)
        if name == self.output_name:
            right |= is_excused(self, self.alg, reference, got)
            right |= self._excuses(inputs, expected, np.abs(expected - got))
        return right

    def _excuses(self, inputs: Arrays, expected: Array, error: Array) -> Any:
        """The points of the main output that this driver passes besides."""
        return False

    @property
    def may_pass_by_norm(self) -> bool:
        """Whether an output with wrong points still passes if its relative L2 error is within the threshold."""
        return False

    def most_zeros(self, count: int) -> int:
        """With more zeros among the `count` elements of the main output, a pass shows too little."""
        return count * 30 // 100
