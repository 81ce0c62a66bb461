"""An operation on each pair of elements."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import BINARY_ALGS, Attributes, Tensor, operands
from primlet.cli.checking.reference import BINARY_FUNCTIONS, arithmetic_type
from primlet.cli.checking.rounding import Array, epsilon, rounded
from primlet.cli.drivers import common_options as common
from primlet.cli.drivers.base import Arrays, BenchdnnCase, Descs
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line
from primlet.verbose.formats import format_dims

_COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
_alg = fields.one_of(BINARY_ALGS, lambda text: text.lower().removeprefix("binary_"))


def _strides(text: str) -> list[tuple[int, ...]]:
    return [fields.extents(part) if part else () for part in fields.parts(text or "::", "A:B:DST", None, None, None)]


@dataclass(frozen=True, kw_only=True)
class BinaryCase(BenchdnnCase):
    kind = driver = "binary"
    options = (
        Option("sdt", common.type_pair, "f32:f32", "the types of the two sources"),
        Option("ddt", fields.data_type, "f32", "the type of dst"),
        Option("stag", common.tag_pair, "abx:any", "the layouts of the two sources"),
        Option("dtag", fields.tag, "any", "the layout of dst"),
        Option("strides", _strides, "", "A:B:DST, such as 8x1::; they win over the tags"),
        Option("alg", _alg, "ADD", "ADD, SUB, MUL, DIV, MAX, MIN, GE, GT, LE, LT, EQ, NE or SELECT"),
        *(*common.ATTRIBUTES, common.IN_PLACE),
    )
    takes_sum = True

    alg: str

    @classmethod
    def shapes_of(cls, problem: str) -> list[tuple[int, ...]]:
        return fields.shapes(problem, "SHAPE:SHAPE")

    @classmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self:
        types, tags = (*values["sdt"], values["ddt"]), (*values["stag"], values["dtag"])
        *sources, dst = (Tensor(dtype, tag, strides=steps) for dtype, tag, steps in zip(types, tags, values["strides"]))
        sources += [Tensor("s8")] * (values["alg"] == "select")
        return cls._of(values["alg"], sources, shapes, dst, common.attributes_of(values), in_place=values["inplace"])

    @classmethod
    def from_line(cls, line: Line) -> Self:
        alg = line.alg().removeprefix("binary_")
        *sources, dst = line.tensors(*["src"] * (3 if alg == "select" else 2), "dst")
        shapes = fields.parts(line.info.problem_desc, "SHAPE:SHAPE", None, None, *[""] * (alg == "select"))
        return cls._of(
            alg, sources, tuple(map(fields.extents, [*shapes[:2], *filter(None, shapes[2:])])), dst, line.attr
        )

    @classmethod
    def _of(
        cls,
        alg: str,
        sources: list[Tensor],
        shapes: tuple[tuple[int, ...], ...],
        dst: Tensor,
        attr: Attributes,
        *,
        in_place: bool = False,
    ) -> Self:
        """A condition without a shape has that of dst."""
        named = {
            f"src{place}": each._replace(extents=own) for place, (each, own) in enumerate(zip(sources, (*shapes, ())))
        }
        scales = tuple(each._replace(argument="src0") if each.argument == "src" else each for each in attr.scales)
        return cls(
            dims=tuple(second if first == 1 else first for first, second in zip(*shapes[:2])),
            operands=operands(**named, dst=dst),
            in_place=in_place,
            attr=attr._replace(scales=scales),
            alg=f"binary_{alg}",
        )

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        return pl.Binary.pd(
            engine, descs["src0"], descs["src1"], descs["dst"], self.alg, src2=descs.get("src2"), attr=attr
        )

    def call_for(self, pd: pl.PrimitiveDesc) -> pl.Binary:
        return pl.Binary(pd)

    @property
    def shape_text(self) -> str:
        return ":".join(format_dims(self.dims_of(name)) for name in ("src0", "src1"))

    def _own_skip_reason(self, values: Values) -> str | None:
        has_sum = any(step.name == "sum" for step in self.attr.post_ops)
        if self.input.extents != self.dims and (self.in_place or has_sum):
            return "a broadcast first source, in place or with a sum post-op"
        if self.in_place and has_sum:
            return "in place with a sum post-op"
        return self._in_place_reason(self.input, self.output)

    def shared_inputs(self, random: Generator) -> Arrays:
        """Integers from -8 to 8. Those of the first source are halved, and the second has no zeros to divide by."""
        inputs: Arrays = {}
        for name, tensor in self.operands[:-1]:
            least = 0 if tensor.dtype == "u8" or name == "src2" else -8
            inputs[name] = random.integers(least, 9, self.dims_of(name), np.int8)
        return inputs | {"src0": inputs["src0"] / 2, "src1": np.where(inputs["src1"] == 0, 1, inputs["src1"])}

    def reference(self, inputs: Arrays) -> Arrays:
        sources = [
            inputs[name]
            if (scale := self.attr.scale(name)) is None
            else rounded(inputs[name] * scale, arithmetic_type(self))
            for name, _ in self.operands[:-1]
        ]
        return {"dst": BINARY_FUNCTIONS[self.alg.removeprefix("binary_")](*sources)}

    def threshold(self, name: str) -> float:
        return epsilon(self.output.dtype)

    def _excuses(self, inputs: Arrays, expected: Array, error: Array) -> Any:
        return self.alg == "binary_div" and error < epsilon(self.output.dtype)

    def most_zeros(self, count: int) -> int:
        return count * 99 // 100 if self.alg.removeprefix("binary_") in _COMPARISONS else super().most_zeros(count)
