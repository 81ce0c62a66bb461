"""Softmax and log-softmax."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import Tensor, operands
from primlet.cli.checking.filling import Rows
from primlet.cli.checking.reference import row_sums
from primlet.cli.checking.rounding import F32_EPSILON, Array, epsilon, is_float, limits, numpy_type, rounded
from primlet.cli.drivers import common_options as common
from primlet.cli.drivers.base import Arrays, BenchdnnCase, Descs
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line

SOFTMAX_NAMES = {
    "softmax": "softmax_accurate",
    "logsoftmax": "softmax_log",
    "softmax_inf_as_zero": "softmax_accurate_inf_as_zero",
}
_alg = fields.named(SOFTMAX_NAMES | {alg: alg for alg in SOFTMAX_NAMES.values()}, str.lower)

_CENTRE = 88
"""exp overflows f32 just above it, so a kernel that does not subtract the maximum fails."""
_OUTER_PERIOD = 64


@dataclass(frozen=True, kw_only=True)
class SoftmaxCase(BenchdnnCase):
    kind = driver = "softmax"
    options = (
        common.DIRECTION,
        Option("sdt", fields.data_type, "f32", "the type of src and diff_src"),
        Option("ddt", fields.data_type, "f32", "the type of dst and diff_dst"),
        Option("stag", fields.tag, "abx", "the layout of src"),
        Option("dtag", fields.tag, "any", "the layout of dst"),
        Option("alg", _alg, "SOFTMAX", "SOFTMAX, LOGSOFTMAX or SOFTMAX_INF_AS_ZERO"),
        Option("axis", fields.whole, "1", "the dimension that rows lie along"),
        *(common.MINIBATCH, *common.ATTRIBUTES, common.IN_PLACE),
    )

    alg: str

    @classmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self:
        src, dst = _src_and_dst(values)
        tensors = operands(src=src, dst=dst)
        if values["dir"] == "backward_data":
            result = Tensor(dst.dtype, src.tag) if dst.tag == "any" else dst
            tensors = operands(dst=result, diff_dst=Tensor(dst.dtype), diff_src=Tensor(src.dtype))
        return cls(
            dims=common.with_minibatch(values, *shapes),
            operands=tensors,
            prop_kind=values["dir"],
            axes=(values["axis"],),
            in_place=values["inplace"],
            attr=common.attributes_of(values),
            alg=values["alg"],
        )

    @classmethod
    def from_line(cls, line: Line) -> Self:
        prop_kind, alg = line.prop_kind(common.DIRECTIONS.values()), line.alg(needs_axis=True)
        if prop_kind == "backward_data":
            dst, diff_dst, diff_src = line.tensors("dst", "diff_dst", "src")
            has_softcap = any(step.name == "softcap" for step in line.attr.pre_ops)  # whose slope needs x
            tensors = operands(dst=dst, src=dst if has_softcap else None, diff_dst=diff_dst, diff_src=diff_src)
        else:
            src, dst = line.tensors("src", "dst")
            tensors = operands(src=src, dst=dst)
        return cls(dims=line.dims, operands=tensors, prop_kind=prop_kind, axes=line.axes, attr=line.attr, alg=alg)

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        options: dict[str, Any] = {"axis": self.axes[0] if len(self.axes) == 1 else self.axes, "alg": self.alg}
        if self.is_forward:
            return pl.SoftmaxForward.pd(engine, **descs, **options, prop_kind=self.prop_kind, attr=attr)
        return pl.SoftmaxBackward.pd(engine, **descs, **options, attr=attr)

    def call_for(self, pd: pl.PrimitiveDesc) -> pl.SoftmaxForward | pl.SoftmaxBackward:
        return pl.SoftmaxForward(pd) if self.is_forward else pl.SoftmaxBackward(pd)

    @property
    def remarks(self) -> list[str]:
        return [f"axis:{'+'.join(map(str, self.axes))}"]

    def _own_skip_reason(self, values: Values) -> str | None:
        return self._in_place_reason(*_src_and_dst(values))

    def row_inputs(self, rows: Rows, random: Generator) -> Arrays:
        return {"src": self._source(rows, random)} if self.is_forward else self._result_and_gradient(rows, random)

    def _source(self, rows: Rows, random: Generator) -> Array:
        """Each row is as low as can be, but for one run of values c + 2, c + 1 and c."""
        (outer, length, inner), src, dst = rows.shape, self.input.dtype, self.output.dtype
        counts = ((1, 1), (1, 1), (0, 4)) if numpy_type(dst).itemsize == 1 else ((1, 2), (2, 5), (5, 8))
        ends = np.cumsum([random.integers(least, most + 1, (outer, 1, inner)) for least, most in counts], axis=0)
        place = np.arange(length)[:, None] - random.integers(0, np.maximum(length - ends[-1], 0) + 1)
        is_negative = (rows.outer_indices // _OUTER_PERIOD % 2 == 1) & (src != "u8")
        run = np.where(is_negative, -_CENTRE, _CENTRE) + (place < ends[0]) + (place < ends[1])
        return np.where((place >= 0) & (place < ends[-1]), run, _lowest_of_both(src, dst))

    def _result_and_gradient(self, rows: Rows, random: Generator) -> Arrays:
        """Opposite signs keep the two terms of the formula from cancelling. A row has eight distinct pairs."""
        shape, sign = rows.shape, 1 if self._is_log else -1
        steps = 8 if self._is_log or "f16" in (self.input.dtype, self.output.dtype) else 128
        gradient = random.integers(1, 9, shape)
        result = (1 + (13 * gradient + random.integers(0, steps, (shape[0], 1, shape[2]))) % steps) / steps
        return {"dst": sign * result, "diff_dst": -sign * gradient}

    @property
    def avoids_ties(self) -> bool:
        """A threshold of 0 asks for the very same rounding, which f32 arithmetic cannot promise beside a tie.

        Plain softmax's gradient is exact on this data, and keeps its ties.
        """
        return not self.threshold(self.output_name) and (self.is_forward or self._is_log)

    def reference(self, inputs: Arrays) -> Arrays:
        if self.is_forward:
            shifted = inputs["src"] - inputs["src"].max(axis=1, keepdims=True)
            powers = np.exp(shifted)
            return {"dst": shifted - np.log(row_sums(powers)) if self._is_log else powers / row_sums(powers)}
        y, dy = inputs["dst"], inputs["diff_dst"]
        return {"diff_src": dy - np.exp(y) * row_sums(dy) if self._is_log else y * (dy - row_sums(dy * y))}

    def threshold(self, name: str) -> float:
        dtype, factor = self.output.dtype, (5 if self._is_log else 1) * (1 if self.is_forward else 4)
        if dtype in ("f32", "f64"):
            return 10 * factor * epsilon(dtype)
        is_loose = dtype in ("f16", "bf16") and self.attr.accumulation_mode in ("relaxed", "any")
        return factor * epsilon(dtype) if is_loose else 0.0

    def _excuses(self, inputs: Arrays, expected: Array, error: Array) -> Any:
        return error < F32_EPSILON

    def most_zeros(self, count: int) -> int:
        if not self.is_forward:
            return super().most_zeros(count)
        length = self.dims[self.axes[0]]
        return count // length * max(length - (1 if self.output.dtype in ("s8", "u8") else 8), 0)

    @property
    def _is_log(self) -> bool:
        return self.alg == "softmax_log"


def _src_and_dst(values: Values) -> tuple[Tensor, Tensor]:
    return Tensor(values["sdt"], values["stag"]), Tensor(values["ddt"], values["dtag"])


def _lowest_of_both(first: str, second: str) -> float:
    lowest = float(max(limits(first)[0], limits(second)[0]))
    for dtype in filter(is_float, (first, second)):
        if rounded(lowest, dtype) < lowest:
            lowest = float(rounded(lowest * (1 - epsilon(dtype) / 2), dtype))
    return lowest
