"""oneDNN's nine reductions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import Attributes, Tensor, operands
from primlet.cli.checking.filling import Rows, signs
from primlet.cli.checking.reference import row_sums
from primlet.cli.checking.rounding import Array, epsilon, is_float
from primlet.cli.drivers import common_options as common
from primlet.cli.drivers.base import Arrays, BenchdnnCase, Descs
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.drivers.function_problems import reduce_pd
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line
from primlet.verbose.formats import format_dims

_PREFIX = "reduction_"
_PLAIN: dict[str, Any] = {"max": np.max, "min": np.min, "sum": np.sum, "mul": np.prod, "mean": np.mean}
_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_alg = fields.one_of((*_PLAIN, *_NORMS), lambda text: text.lower().removeprefix(_PREFIX))

_LARGEST = 1000
_TERMS = {"integer": (10_000, 50), "f16": (1000, 8), "float": (10_000, 16)}
"""How many elements of a row are not 0, and the largest, so that a sum is exact in any order."""
_FACTORS = {"integer": (10, 3), "f16": (10, 1), "float": (30, 3)}
"""How many are not 1, and the largest, or for floats its exponent, so that a product is exact and in range."""


@dataclass(frozen=True, kw_only=True)
class ReductionCase(BenchdnnCase):
    kind = driver = "reduction"
    options = (
        Option("sdt", fields.data_type, "f32", "the type of src"),
        Option("ddt", fields.data_type, "f32", "the type of dst"),
        Option("stag", fields.tag, "abx", "the layout of src"),
        Option("dtag", fields.tag, "any", "the layout of dst"),
        Option("alg", _alg, "sum", "max, min, sum, mul, mean, or norm_lp_[power_p_]{max,sum}"),
        Option("p", fields.single, "1", "a norm's exponent"),
        Option("eps", fields.single, "0", "a norm's floor, or what it adds"),
        *common.ATTRIBUTES,
    )
    takes_sum = True

    alg: str
    p: float
    eps: float
    is_logged: bool = False
    """Then it may come from `reduce`, which takes more than oneDNN does."""

    @classmethod
    def shapes_of(cls, problem: str) -> list[tuple[int, ...]]:
        return fields.shapes(problem, "SRC_SHAPE:DST_SHAPE")

    @classmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self:
        src = Tensor(values["sdt"], values["stag"], extents=shapes[0])
        dst = Tensor(values["ddt"], values["dtag"], extents=shapes[1])
        return cls._of(src, dst, values["alg"], values["p"], values["eps"], common.attributes_of(values))

    @classmethod
    def from_line(cls, line: Line) -> Self:
        shapes = map(fields.extents, fields.parts(line.info.problem_desc, "SRC_SHAPE:DST_SHAPE", None, None))
        src, dst = (tensor._replace(extents=own) for tensor, own in zip(line.tensors("src", "dst"), shapes))
        case = cls._of(src, dst, line.alg().removeprefix(_PREFIX), line.number("p"), line.number("eps"), line.attr)
        return replace(case, is_logged=True)

    @classmethod
    def _of(cls, src: Tensor, dst: Tensor, alg: str, p: float, eps: float, attr: Attributes) -> Self:
        axes = tuple(dim for dim, (own, kept) in enumerate(zip(src.extents, dst.extents)) if own != kept)
        tensors = operands(src=src, dst=dst)
        return cls(dims=src.extents, operands=tensors, axes=axes, attr=attr, alg=_PREFIX + alg, p=p, eps=eps)

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        if self.is_logged:
            return reduce_pd(engine, descs, attr, axes=self.axes, alg=self.alg, p=self.p, eps=self.eps)
        return pl.Reduction.pd(engine, descs["src"], descs["dst"], self.alg, p=self.p, eps=self.eps, attr=attr)

    def call_for(self, pd: pl.PrimitiveDesc) -> pl.Reduction:
        return pl.Reduction(pd)

    @property
    def shape_text(self) -> str:
        return f"{format_dims(self.dims)}:{format_dims(self.output_dims)}"

    @property
    def remarks(self) -> list[str]:
        return [f"p:{self.p:g}", f"eps:{self.eps:g}"] if self._is_norm else []

    def _own_skip_reason(self, values: Values) -> str | None:
        if self._is_norm and not is_float(self.input.dtype):
            return "a norm of integers"
        return "a norm needs p >= 1" if self._is_norm and self.p < 1 else None

    def row_inputs(self, rows: Rows, random: Generator) -> Arrays:
        shape, dtype, is_product = rows.shape, self.input.dtype, self._name == "mul"
        kind = "f16" if dtype == "f16" else "float" if is_float(dtype) else "integer"
        count, largest = (_FACTORS if is_product else _TERMS)[kind]
        if self._name in ("max", "min"):
            count, largest = shape[1], _LARGEST
        values: Array
        if is_product and is_float(dtype):
            values = 2.0 ** random.integers(-largest, largest + 1, shape)
        else:
            values = random.integers(1, largest + 1, shape)
        values = values * signs(shape, random) if self._is_signed else values
        return {"src": np.where(random.random(shape) < count / shape[1], values, int(is_product)) + self._shift}

    def old_output(self, random: Generator) -> Array:
        """A norm is positive, and would cancel with negative values."""
        values = random.integers(1, _LARGEST + 1, self.output_dims)
        return (values * signs(values.shape, random) if self._is_signed and not self._is_norm else values) + self._shift

    def reference(self, inputs: Arrays) -> Arrays:
        if not self._is_norm:
            return {"dst": _PLAIN[self._name](inputs["src"], axis=1, keepdims=True)}
        total = row_sums(np.abs(inputs["src"]) ** self.p)
        total = np.maximum(total, self.eps) if self._name.endswith("max") else total + self.eps
        return {"dst": total if "power_p" in self._name else total ** (1 / self.p)}

    def threshold(self, name: str) -> float:
        return epsilon(self.output.dtype) * (5 if self._is_norm else 1)

    @property
    def _name(self) -> str:
        return self.alg.removeprefix(_PREFIX)

    @property
    def _is_norm(self) -> bool:
        return self._name in _NORMS

    @property
    def _is_signed(self) -> bool:
        return "u8" not in (self.input.dtype, self.output.dtype)

    @property
    def _shift(self) -> int:
        """It keeps these results away from 0."""
        return int(self._name == "mean" or (self._name == "min" and not self._is_signed))
