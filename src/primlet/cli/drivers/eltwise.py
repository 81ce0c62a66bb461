"""Activations and their gradients."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import USE_DST, Tensor, operands
from primlet.cli.checking.activations import activation, derivative
from primlet.cli.checking.filling import Rows, signs
from primlet.cli.checking.rounding import Array, epsilon, rounded
from primlet.cli.drivers import common_options as common
from primlet.cli.drivers.base import Arrays, BenchdnnCase, Descs
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line

_LESS_EXACT = ("gelu_tanh", "elu", "swish", "tanh", "soft_relu", "mish", "log")
_LESS_EXACT_FORWARD = ("elu" + USE_DST, "tanh" + USE_DST)


@dataclass(frozen=True, kw_only=True)
class EltwiseCase(BenchdnnCase):
    kind = driver = "eltwise"
    options = (
        common.DIRECTION,
        Option("dt", fields.data_type, "f32", "the type of every tensor"),
        Option("tag", fields.tag, "abx", "the layout of every tensor"),
        Option("alg", fields.eltwise_alg, "relu", "the function; NAME_dst takes its gradient from dst"),
        Option("alpha", fields.single, "0", "the function's first parameter"),
        Option("beta", fields.single, "0", "its second"),
        *(common.MINIBATCH, *common.ATTRIBUTES, common.IN_PLACE),
    )

    alg: str
    alpha: float
    beta: float

    @classmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self:
        data, other = Tensor(values["dt"], values["tag"]), Tensor(values["dt"])
        is_forward = values["dir"] != "backward_data"
        return cls(
            dims=common.with_minibatch(values, *shapes),
            operands=operands(src=data, dst=other)
            if is_forward
            else operands(data=data, diff_dst=other, diff_src=other),
            prop_kind=values["dir"],
            in_place=values["inplace"],
            attr=common.attributes_of(values),
            **{name: values[name] for name in ("alg", "alpha", "beta")},
        )

    @classmethod
    def from_line(cls, line: Line) -> Self:
        """The output is not logged. It is like the last input, but cannot repeat elements as an input can."""
        prop_kind, alg = line.prop_kind(common.DIRECTIONS.values()), line.alg().removeprefix("eltwise_")
        if prop_kind == "backward_data":
            data, diff = line.tensors("data", "diff")
            tensors = operands(data=data, diff_dst=diff, diff_src=diff._replace(strides=()))
        else:
            (data,) = line.tensors("data")
            tensors = operands(src=data, dst=data._replace(strides=()))
        alpha, beta = line.number("alpha"), line.number("beta")
        return cls(
            dims=line.dims, operands=tensors, prop_kind=prop_kind, attr=line.attr, alg=alg, alpha=alpha, beta=beta
        )

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        options: dict[str, Any] = {"alg": self.alg, "alpha": self.alpha, "beta": self.beta, "attr": attr}
        if self.is_forward:
            return pl.EltwiseForward.pd(engine, **descs, **options, prop_kind=self.prop_kind)
        return pl.EltwiseBackward.pd(engine, **descs, **options)

    def call_for(self, pd: pl.PrimitiveDesc) -> pl.EltwiseForward | pl.EltwiseBackward:
        return pl.EltwiseForward(pd) if self.is_forward else pl.EltwiseBackward(pd)

    def layout_of(self, name: str, pd: pl.PrimitiveDesc) -> pl.MemoryDesc:
        return pd.tensor(("dst" if self._uses_dst else "src") if name == "data" else name)

    @property
    def remarks(self) -> list[str]:
        return [f"{name}:{value:g}" for name, value in (("alpha", self.alpha), ("beta", self.beta)) if value]

    def _own_skip_reason(self, values: Values) -> str | None:
        alg, dtype = self.alg, self.output.dtype
        if alg == "round" and (dtype != "f32" or not self.is_forward):
            return "round is forward and f32 only"
        if alg.startswith("clip") and self.beta < self.alpha:
            return "a clip needs alpha <= beta"
        if alg in ("relu" + USE_DST, "elu" + USE_DST) and self.alpha < 0:
            return "this gradient from dst needs alpha >= 0"
        if dtype in ("s32", "s8", "u8") and alg not in ("relu", "linear", "clip") and not self._uses_dst:
            return "integers take only relu, linear and clip"
        if self.in_place and not self.is_forward and not self._uses_dst:
            return "in place backward from src"
        return None

    def row_inputs(self, rows: Rows, random: Generator) -> Arrays:
        """Small and large values of both signs, those where e^4s, e^2s and e^s overflow f32, and the two parameters."""
        shape, sign = rows.shape, signs(rows.shape, random)
        whole, part = sign * random.integers(0, 11, shape), random.random(shape)
        near_overflow = random.choice((22, 44, 88), shape) + part
        parameter = np.clip(np.where(sign < 0, self.alpha, self.beta), -100, 100)
        kinds = whole, whole / 2, 10 * whole, sign * part / 2, sign * part / 16, near_overflow, parameter
        chosen = np.choose(random.integers(0, len(kinds), shape), kinds)
        source = rounded(chosen, self.input.dtype) + 0.0  # which turns -0 into 0
        if self.is_forward:
            return {"src": source}
        data = activation(self.alg, source, self.alpha, self.beta) if self._uses_dst else source
        return {"data": data, "diff_dst": signs(shape, random) * random.integers(8, 17, shape) / 8}

    def reference(self, inputs: Arrays) -> Arrays:
        if self.is_forward:
            return {"dst": activation(self.alg, inputs["src"], self.alpha, self.beta)}
        return {"diff_src": inputs["diff_dst"] * derivative(self.alg, inputs["data"], self.alpha, self.beta)}

    def threshold(self, name: str) -> float:
        if self.output.dtype not in ("f32", "f64"):
            return epsilon(self.output.dtype)
        return 4e-5 if self.alg in _LESS_EXACT or (self.is_forward and self.alg in _LESS_EXACT_FORWARD) else 4e-6

    def _excuses(self, inputs: Arrays, expected: Array, error: Array) -> Any:
        has_operand = any(step.tensors for step in self.attr.post_ops)
        cancels = self._cancels(inputs["src" if self.is_forward else "data"])
        return (error <= self.threshold(self.output_name)) & (has_operand | cancels)

    def _cancels(self, data: Array) -> Any:
        """Where the textbook formula subtracts nearly equal numbers."""
        match self.alg.removesuffix(USE_DST), self.is_forward:
            case "elu", True:
                return (data < 0) & (data > -0.01)
            case "gelu_erf" | "gelu_tanh" | "mish", _:
                return data < -2
            case "soft_relu", _:
                return self.alpha * data < -2
            case "tanh" | "logistic", False:
                return np.abs(data) > (0.99 if self._uses_dst else 4)
            case "swish", False:
                return np.abs(self.alpha * data) > 4
        return False

    def most_zeros(self, count: int) -> int:
        return count * 65 // 100

    @property
    def _uses_dst(self) -> bool:
        return self.alg.endswith(USE_DST)
