"""Layer norm and RMS norm."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator

import primlet as pl
from primlet.cli.case import Tensor, operands
from primlet.cli.checking.filling import Rows, signs
from primlet.cli.checking.rounding import Array, is_float, significand_bits
from primlet.cli.drivers import common_options as common
from primlet.cli.drivers.base import Arrays, BenchdnnCase, Descs
from primlet.cli.drivers.common_options import Option, Values
from primlet.cli.drivers.function_problems import GradientFromInput
from primlet.cli.grammar import fields
from primlet.cli.grammar.lines import Line

_DIRECTIONS = common.DIRECTIONS | {"BWD_DW": "backward"}
_EPS = 1 / 16
"""benchdnn's. A log has none."""
_STATISTICS, _WEIGHT_GRADIENTS = ("mean", "variance"), ("diff_weight", "diff_bias")
_LOGGED_NAMES = {"weight": "scale", "bias": "shift", "diff_weight": "diff_scale", "diff_bias": "diff_shift"}
_F32_BITS = 24
_ROW_SHIFT = 478
"""Each row begins this much further on in the pattern. It is even, so pairs stay whole."""


def _flags(text: str) -> str:
    if not re.fullmatch("[GCHM]*", text):
        raise fields.refusal(text, "made of the letters G, C, H and M")
    return "".join(letter for letter in "GCHM" if letter in text)


def _stat_tag(text: str) -> str:
    return text if text == "undef" else fields.tag(text)


@dataclass(frozen=True, kw_only=True)
class LayerNormCase(BenchdnnCase):
    kind, driver = "layer_normalization", "lnorm"
    options = (
        Option("dir", fields.named(_DIRECTIONS), "FWD_D", "FWD_D, FWD_I, BWD_D, or with the weights BWD_DW"),
        Option("dt", common.type_pair, "f32", "SRC[:DST], the types; also those of their gradients"),
        Option("tag", common.tag_pair, "abx:any", "SRC[:DST], the layouts"),
        Option("stat_tag", _stat_tag, "any", "the layout of the statistics, or undef to pass none"),
        Option("ss_dt", fields.data_type, "f32", "the type of the scale and the shift"),
        Option("flags", _flags, "", "G given statistics, C scale, H shift, M RMS norm"),
        *(*common.ATTRIBUTES, common.IN_PLACE),
    )
    least_operand = 4  # smaller ones would cancel with the result

    alg: str
    flags: str
    weight_offset: float = 0.0

    @classmethod
    def from_options(cls, values: Values, *shapes: tuple[int, ...]) -> Self:
        (dims,), flags, prop_kind = shapes, values["flags"], values["dir"]
        src, dst = map(Tensor, values["dt"], values["tag"])
        last = 1 << (len(dims) - 1)
        stats_type = "f64" if (values["stat_tag"], src.dtype) == ("undef", "f64") else "f32"  # primlet's default
        stats, vector = Tensor(stats_type, values["stat_tag"], last - 1), Tensor(values["ss_dt"], "abx", last)
        others = _others(prop_kind, flags, stats, vector)
        if prop_kind.startswith("forward"):
            tensors = operands(src=src, **others, dst=dst)
        else:
            tensors = operands(src=src, diff_dst=dst, **others, diff_src=src)
        return cls(
            dims=dims,
            operands=tensors,
            prop_kind=prop_kind,
            axes=(len(dims) - 1,),
            in_place=values["inplace"],
            attr=common.attributes_of(values),
            alg=_title(flags),
            flags=flags,
        )

    @classmethod
    def from_line(cls, line: Line) -> Self:
        prop_kind, dims = line.prop_kind(_DIRECTIONS.values()), line.dims
        if "flags" not in line.auxiliary:
            raise fields.refusal(line.info.auxiliary, "of the form flags:LETTERS")
        flags, axes = _flags(line.auxiliary["flags"]), line.axes or (len(dims) - 1,)
        along = sum(1 << dim for dim in range(len(dims)) if dim in axes)

        def partial(name: str, mask: int) -> Tensor | None:
            """It may lack the dimensions that it does not span, or have extents of 1 there."""
            if tensor := line.optional(name):
                tensor = tensor._replace(mask=mask)
                return tensor._replace(extents=tensor.dims(dims)) if len(tensor.tag) == len(dims) else tensor
            return None

        stats, is_forward = partial("stats", ~along), prop_kind.startswith("forward")
        others = {name: partial(shown, along) for name, shown in _LOGGED_NAMES.items()}
        if not is_forward:
            del others["bias"]  # a line lists it, though no gradient depends on it
        if is_forward or stats:  # older versions of oneDNN log only the flags of the scale and the shift
            implied = _others(prop_kind, flags, stats or Tensor("f32", mask=~along), Tensor("f32", "abx", along))
            others = {name: others.get(name) or tensor for name, tensor in implied.items() if tensor}
        others |= {name: line.optional(name) for name in ("residual", "residual_out", "diff_residual")}
        src, dst = line.tensors("src", "dst")
        if is_forward:
            tensors = operands(src=src, **others, dst=dst)
        else:
            tensors = operands(src=src, diff_dst=dst, **others, diff_src=line.tensors("diff_src")[0])
        return cls(
            dims=dims,
            operands=tensors,
            prop_kind=prop_kind,
            axes=axes,
            attr=line.attr,
            alg=_title(flags),
            flags=flags,
            weight_offset=line.number("weight_offset"),
        )

    def dims_of(self, name: str) -> tuple[int, ...]:
        tensor = self.tensors[name]
        return tensor.extents or tuple(each for dim, each in enumerate(self.dims) if tensor.mask >> dim & 1) or (1,)

    def pd(self, engine: pl.Engine, descs: Descs, attr: pl.Attr) -> pl.PrimitiveDesc:
        options: dict[str, Any] = {"eps": _EPS, "weight_offset": self.weight_offset, "prop_kind": self.prop_kind}
        if self._finds_statistics_again:
            return GradientFromInput.pd(engine, descs, attr, axes=self.axes, is_rms="M" in self.flags, **options)
        stats = descs.get("variance")
        options |= {"axis": self.axes, "flags": self.flags, "attr": attr}
        options["stats"] = stats if stats and stats.format_kind != "undef" else None
        given = {name: desc for name, desc in descs.items() if name not in _STATISTICS + _WEIGHT_GRADIENTS}
        if self.is_forward:
            return pl.LayerNormForward.pd(engine, **given, **options)
        return pl.LayerNormBackward.pd(engine, **given, bias=descs.get("diff_bias"), **options)

    def call_for(self, pd: pl.PrimitiveDesc) -> Callable[..., None]:
        if self.is_forward:
            return pl.LayerNormForward(pd)
        return GradientFromInput(pd) if self._finds_statistics_again else pl.LayerNormBackward(pd)

    @property
    def remarks(self) -> list[str]:
        values = {
            "flags": self.flags.replace("M", ""),
            "axis": "" if self.axes == (len(self.dims) - 1,) else "+".join(map(str, self.axes)),
            "weight_offset": f"{self.weight_offset:g}" if self.weight_offset else "",
        }
        extras = [name for name in self.tensors if "residual" in name or name in _WEIGHT_GRADIENTS]
        return [*(f"{name}:{value}" for name, value in values.items() if value), *(f"+{name}" for name in extras)]

    def _own_skip_reason(self, values: Values) -> str | None:
        if not self.is_forward and not all(map(is_float, values["dt"])):
            return "integers have no gradient"
        return self._in_place_reason(*map(Tensor, values["dt"], values["tag"]))

    @property
    def outputs(self) -> tuple[str, ...]:
        others = _WEIGHT_GRADIENTS if self._reads_statistics else _STATISTICS
        return (*(name for name in others if name in self.tensors), self.output_name)

    def shared_inputs(self, random: Generator) -> Arrays:
        column = np.arange(self.dims[-1]).reshape((1,) * (len(self.dims) - 1) + (-1,))
        power, (weight_divisor, bias_divisor) = 2.0 ** (column % 7), (1, 1) if "G" in self.flags else (8, 512)
        inputs = {"weight": power / weight_divisor, "bias": (column % 3 - 1) * power / bias_divisor}
        return {name: values for name, values in inputs.items() if name in self.tensors}

    def row_inputs(self, rows: Rows, random: Generator) -> Arrays:
        index, (_, length, _) = rows.outer_indices, rows.shape
        mean = self._centres(index, length)
        if self.is_forward:
            inputs = {"src": self._source(rows, mean, random)}
            inputs |= {"mean": mean, "variance": 2.0 * (index % 7)} if self._reads_statistics else {}
        else:  # the variance is not that of x. It makes 1 / sqrt(variance + eps) a power of two, so sums are exact
            gradient = signs(rows.shape, random) * 2.0 ** random.integers(-4, 3, rows.shape)
            source = mean * ("M" not in self.flags) - (-1) ** np.arange(length)[:, None]
            inputs = {"src": source, "diff_dst": gradient, "mean": mean, "variance": 4.0 ** (index % 3 - 1) - _EPS}
        return {name: values for name, values in inputs.items() if name in self.tensors}

    def _centres(self, index: Array, length: int) -> Array:
        """Powers of two by row, as high as leaves the neighbours exact in src's type and a row's sums exact in f32."""
        dtype, power = self.input.dtype, 2 if "M" in self.flags else 1
        fitting = [each for each in range(significand_bits(dtype)) if (2**each + 4) ** power * length <= 2**_F32_BITS]
        highest = 6 if self._is_wide else max(fitting, default=0)
        return np.asarray(self._unit * 2.0 ** np.maximum(np.minimum(index % 7, highest), 2 if dtype == "u8" else 0))

    def _source(self, rows: Rows, mean: Array, random: Generator) -> Array:
        """Neighbours are mean + d and mean - d, with so few bits in d that the statistics are exact in any order."""
        (outer, length, _), dtype = rows.shape, self.input.dtype
        column = np.arange(length)[:, None]
        place = column + _ROW_SHIFT * rows.outer_indices
        free_bits = (min(significand_bits(dtype), _F32_BITS) - (length - 1).bit_length()) // 2 - 1
        has_bits = free_bits >= 3 and is_float(dtype)
        chance = random.random((outer, length // 2 + 1, 1)).repeat(2, axis=1)[:, :length]  # one for each pair
        if self._reads_statistics and (has_bits or self._is_wide):
            source = place % 65 - 32
        elif has_bits:
            source = mean + (-1) ** column * mean * _fractions(place // 2, free_bits)
        elif self._is_wide:  # a long row is mostly zeros, about a mean of 0
            mean, source = 0 * mean, (-1) ** column * _fractions(place // 2, 6) * (chance < 4096 / length)
        else:
            source = mean + (-1) ** column * self._unit * np.where(chance < 0.5, 1, 4)
        return np.where((column == length - 1) & (length % 2 == 1), mean, source)

    def reference(self, inputs: Arrays) -> Arrays:
        x, weight = inputs["src"], inputs.get("weight", 1.0)
        if self._reads_statistics:
            mean, variance = inputs.get("mean", 0.0), inputs["variance"]
        else:
            mean = 0.0 if "M" in self.flags else _row_means(x)
            variance = _row_means((x - mean) ** 2)
        deviation = np.sqrt(variance + _EPS)
        normalised = (x - mean) / deviation
        if self.is_forward:
            return {"mean": np.asarray(mean), "variance": variance, "dst": weight * normalised + inputs.get("bias", 0)}
        dy = inputs["diff_dst"]
        direct = weight * dy
        # RMS norm has no mean for a gradient to pass through. oneDNN's own reference keeps that term, wrongly.
        through_mean = 0.0 if "M" in self.flags else _row_means(direct)
        through_statistics = 0.0 if "G" in self.flags else through_mean + normalised * _row_means(direct * normalised)
        return {
            "diff_weight": (dy * normalised).sum(axis=(0, 2), keepdims=True),
            "diff_bias": dy.sum(axis=(0, 2), keepdims=True),
            "diff_src": (direct - through_statistics) / deviation,
        }

    def threshold(self, name: str) -> float:
        coarseness = 2.0 ** max(_F32_BITS - significand_bits(self.output.dtype), 0)
        return 0.0 if name in _STATISTICS else coarseness * (5e-6 if name in _WEIGHT_GRADIENTS else 5e-7)

    def _excuses(self, inputs: Arrays, expected: Array, error: Array) -> Any:
        """Where the shift cancels much of the product, the error counts against the product."""
        return error <= self.threshold(self.output_name) * np.abs(expected - inputs.get("bias", expected))

    @property
    def may_pass_by_norm(self) -> bool:
        return not self.is_forward

    def most_zeros(self, count: int) -> int:
        return count * 60 // 100 if self.output.dtype == "u8" else super().most_zeros(count)

    @property
    def _reads_statistics(self) -> bool:
        return "G" in self.flags or not self.is_forward

    @property
    def _finds_statistics_again(self) -> bool:
        return not self.is_forward and "variance" not in self.tensors

    @property
    def _is_wide(self) -> bool:
        return self.input.dtype in ("f32", "f64")

    @property
    def _unit(self) -> float:
        return 0.25 if is_float(self.input.dtype) else 1.0


def _title(flags: str) -> str:
    return "rms_norm" if "M" in flags else "layer_norm"


def _others(prop_kind: str, flags: str, stats: Tensor, vector: Tensor) -> dict[str, Tensor | None]:
    """The operands that oneDNN's flags call for."""
    variance = stats if prop_kind != "forward_inference" or "G" in flags else None
    weight, bias = (vector if letter in flags else None for letter in "CH")
    others = {"mean": None if "M" in flags else variance, "variance": variance, "weight": weight}
    if prop_kind.startswith("forward"):
        return others | {"bias": bias}
    return others | ({"diff_weight": weight, "diff_bias": bias} if prop_kind == "backward" else {})


def _fractions(index: Array, bits: int) -> Array:
    return np.asarray(1637 * index % 2**bits / 2**bits)


def _row_means(values: Array) -> Any:
    return values.mean(axis=1, keepdims=True)
