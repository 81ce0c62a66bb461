"""Layer norm and RMS norm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

from primlet.core.arguments import real_number
from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.format_tags import Format
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.kernels.formulas import norms
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.floats import float_format
from primlet.kernels.formulas.moments import AboutMean, AboutZero, Given, Moments, moment_numbers
from primlet.kernels.formulas.rows import Totals
from primlet.kernels.formulas.steps import Recipe, Take
from primlet.pd.checks import require
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, Operand
from primlet.pd.rows import RowProblem
from primlet.pd.validation import ALL_TYPES, FLOAT_TYPES, RESULT_TYPES, Checks, Fault, Kernels, Validation, expect
from primlet.verbose.formats import NO_MD, Info, format_md
from primlet.verbose.reasons import Reason

OUTPUT_TYPES = (*RESULT_TYPES, DataType.S32)
STATISTIC_TYPES = (DataType.F32, DataType.F64)
ATTRIBUTES = AttrMask.SCALES | AttrMask.POST_OPS
_STATISTICS, _WEIGHTS, _WEIGHT_GRADIENTS = ("mean", "variance"), ("weight", "bias"), ("diff_weight", "diff_bias")


class GpuLayerNormForward(Validation):
    """The checks of oneDNN's generic SYCL layer norm, in their order. It declines RMS norm last; this takes it."""

    serves_cpu = False

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_plain("src")
        yield self.expect_type("src", ALL_TYPES)
        yield self.expect_type("dst", OUTPUT_TYPES)
        yield self.expect_types(_STATISTICS, STATISTIC_TYPES)
        yield self.expect_types(_WEIGHTS, FLOAT_TYPES)
        yield self.expect_attributes(ATTRIBUTES)
        yield self.expect_device_types()
        yield self.expect_plain(reason=Reason.TAG)
        yield self.expect_32_bit_extents(Reason.DATA_TYPE)  # which is oneDNN's text here
        yield expect_suitable_kernels(self)


class GpuLayerNormBackward(Validation):
    serves_cpu = False

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_plain("src")
        yield self.expect_plain("diff_dst")
        yield self.expect_type("src", ALL_TYPES)
        yield self.expect_type("diff_dst", ALL_TYPES)
        yield self.expect_type("diff_src", OUTPUT_TYPES)
        yield self.expect_types(_STATISTICS, STATISTIC_TYPES)
        yield self.expect_types(("weight", *_WEIGHT_GRADIENTS), FLOAT_TYPES)
        yield self.expect_attributes(AttrMask.NONE)
        yield self.expect_device_types()
        yield self.expect_plain(reason=Reason.TAG)
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("diff_dst"))


class CpuLayerNormForward(Validation):
    """Only the statistics and the weights must be plain."""

    kernels, serves_gpus = Kernels.ROWS_AND_BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield expect_suitable_kernels(self)
        yield self.expect_type("dst", OUTPUT_TYPES)
        yield self.expect_types(_STATISTICS, STATISTIC_TYPES)
        yield self.expect_types(_WEIGHTS, FLOAT_TYPES)
        yield self.expect_attributes(ATTRIBUTES)
        yield self.expect_device_types()
        yield self.expect_plain(*_STATISTICS, *_WEIGHTS, reason=Reason.TAG)


class CpuLayerNormBackward(Validation):
    kernels, serves_gpus = Kernels.ROWS_AND_BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("diff_src", OUTPUT_TYPES)
        yield self.expect_types(_STATISTICS, STATISTIC_TYPES)
        yield self.expect_types(("weight", *_WEIGHT_GRADIENTS), FLOAT_TYPES)
        yield self.expect_attributes(AttrMask.NONE)
        yield self.expect_device_types()
        yield self.expect_plain(*_STATISTICS, "weight", *_WEIGHT_GRADIENTS, reason=Reason.TAG)


class GpuBlockedLayerNormForward(CpuLayerNormForward):
    kernels, serves_cpu, serves_gpus = Kernels.BLOCKS, False, True

    def checks(self) -> Checks:
        yield from super().checks()
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("src"))


class GpuBlockedLayerNormBackward(CpuLayerNormBackward):
    kernels, serves_cpu, serves_gpus = Kernels.BLOCKS, False, True

    def checks(self) -> Checks:
        yield from super().checks()
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("diff_dst"))


class LayerNormForwardOfGivenStats(CpuLayerNormForward):
    """A map, on every engine."""

    kernels, serves_gpus = Kernels.ELEMENTWISE, True


def expect_suitable_kernels(pd: Validation) -> Fault | None:
    """Given statistics count as a propagation kind, so that errors leave out the other kernels' refusals."""
    is_map = "variance" in pd.problem.inputs
    detail = "given statistics leave nothing to reduce" if is_map else "a map needs given statistics"
    return expect(is_map == (pd.kernels is Kernels.ELEMENTWISE), Reason.PROP_KIND, detail)


@dataclass(frozen=True)
class LayerNormProblem(RowProblem):
    kind = "layer_normalization"
    validations = (
        GpuLayerNormForward,
        GpuLayerNormBackward,
        GpuBlockedLayerNormForward,
        GpuBlockedLayerNormBackward,
        CpuLayerNormForward,
        CpuLayerNormBackward,
        LayerNormForwardOfGivenStats,
    )
    forward_operands = (
        Operand("src", may_be_output=True),
        Operand("residual", is_optional=True, may_be_output=True),
        Operand("weight", Extents.PER_POSITION, is_optional=True),
        Operand("bias", Extents.PER_POSITION, is_optional=True),
        Operand("mean", Extents.PER_ROW, is_output=True, is_optional=True),  # inputs with `uses_global_stats`
        Operand("variance", Extents.PER_ROW, is_output=True, is_optional=True),
        Operand("residual_out", is_output=True, is_optional=True, may_be_input=True),
        Operand("dst", is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("diff_dst", may_be_output=True),
        Operand("diff_residual", is_optional=True, may_be_output=True),
        Operand("weight", Extents.PER_POSITION, is_optional=True),
        Operand("mean", Extents.PER_ROW, is_optional=True),
        Operand("variance", Extents.PER_ROW, is_optional=True),  # without it, the statistics are found again
        Operand("diff_weight", Extents.PER_POSITION, is_output=True, is_optional=True),
        Operand("diff_bias", Extents.PER_POSITION, is_output=True, is_optional=True),
        Operand("diff_src", is_output=True),
    )

    eps: float
    weight_offset: float = 0.0
    is_rms: bool = False
    uses_global_stats: bool = False

    def check(self) -> None:
        super().check()
        given, largest = dict(self.given), float_format(self.real).largest
        for name, least in ("eps", 0.0), ("weight_offset", -largest):
            vars(self)[name] = number = float(real_number(name, getattr(self, name))) + 0.0
            detail = f"it is {number} but must be finite in {self.real}" + " and not negative" * (not least)
            require(self.kind, least <= number <= largest, Reason.PARAMETER.format(name), detail)
        detail = "weight_offset is added to the weight, so pass weight="
        require(self.kind, "weight" in given or not self.weight_offset, Reason.MISSING_ARGUMENT, detail)
        if residual_out := given.get("residual_out"):
            detail = "residual_out receives x + residual, so pass residual="
            require(self.kind, "residual" in given, Reason.MISSING_ARGUMENT, detail)
            dtype = given["src"].dtype
            detail = f"they are {dtype} and {residual_out.dtype}, but the sum is rounded to the first"
            require(self.kind, residual_out.dtype is dtype, Reason.DATA_TYPES.format("src", "residual_out"), detail)

    @cached_property
    def table(self) -> dict[str, Operand]:
        table, names = super().table, _STATISTICS * self.uses_global_stats
        return table | {name: table[name]._replace(is_output=False) for name in names}

    @cached_property
    def real(self) -> DataType:
        """f32 would round a wide integer before its mean is taken off, or its residual added."""
        src = self.given[0][1].dtype
        return DataType.F64 if self.needs_f64 or (src.is_integer and src.size >= 4) else DataType.F32

    @property
    def needs_f64(self) -> bool:
        return any(desc.dtype is DataType.F64 for _, desc in self.given)

    @property
    def title(self) -> str:
        return "rms_norm" if self.is_rms else "layer_norm"

    @property
    def options(self) -> dict[str, object]:
        has = {"C": "weight" in self.tensors or "diff_weight" in self.tensors}
        has["H"] = "bias" in self.tensors or "diff_bias" in self.tensors
        flags = {"G": self.uses_global_stats, **has, "M": self.is_rms}
        options: dict[str, object] = {"flags": "".join(filter(flags.get, flags))}
        options |= {} if self.axes == (len(self.dims) - 1,) else super().options
        return options | ({"weight_offset": self.weight_offset} if self.weight_offset else {})

    @property
    def notable_options(self) -> dict[str, object]:
        others = {"weight_offset": self.weight_offset, "flags": "G" * self.uses_global_stats}
        return super().options | {"eps": self.eps} | {name: each for name, each in others.items() if each}

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        """oneDNN lists the statistics even where there are none, never as `any`, and the shift beside its gradient."""
        given, names = dict(self.given), {"src": "src", "dst": "dst", "diff_dst": "dst", "variance": "stats"}
        names |= {"weight": "scale", "bias": "shift", "diff_src": "diff_src"}
        names |= {"diff_weight": "diff_scale", "diff_bias": "diff_shift"}
        names |= {name: name for name in ("residual", "residual_out", "diff_residual")}
        chosen = dict(self.tensors if resolved else given)
        if "variance" in given:
            given["variance"] = chosen["variance"]
        if "diff_bias" in given:
            given["bias"], chosen["bias"] = given["diff_bias"], chosen["diff_bias"]
        mds = (
            format_md(shown, given[name], chosen[name]) if name in given else f"{shown}:{NO_MD}"
            for name, shown in names.items()
            if name in given or name == "variance"
        )
        return super().info(device, impl_name, resolved=resolved)._replace(memory_descriptors=" ".join(mds))

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        """Everything follows src."""
        order = [self._batch_axes.index(dim) for dim in self.given[0][1].order if dim not in self.axes]
        if name in _STATISTICS and desc.rank == len(order):
            return MemoryDesc(desc.dims, desc.dtype, str(Format(tuple(order))))
        return super()._layout_for(name, desc, {})

    @cached_property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        if self._has_given_stats:
            return {"inverse": self._number_per_row}
        names = ("scale", "inverse") if self.is_rms else ("scale", "shift", "residue", "inverse")
        return dict.fromkeys(names if "diff_weight" in self.tensors else (), self._number_per_row)

    @cached_property
    def summing_passes(self) -> tuple[Pass, ...]:
        if not (self._weight_gradients and all(self.dims)):
            return ()
        work = self._gradient_pass(self._weight_gradients)
        return *self._inverse_of_given(), replace(work, summed=tuple(self._weight_gradients))

    def _passes(self) -> Iterator[Pass]:
        yield from self._inverse_of_given()
        if self.is_forward:
            yield from self._forward_passes()
            return
        if "diff_weight" in self.tensors and not self._has_given_stats:
            yield self._factor_pass()
        if self._weight_gradients:  # before dx, which may overwrite what it reads
            yield self._weight_pass()
        yield self._gradient_pass({})

    def _inverse_of_given(self) -> Iterator[Pass]:
        if self._has_given_stats:
            steps = Recipe((norms.InverseDeviation(),), numbers={"eps": self.eps})
            yield self._map(self._per_row("variance"), self._named("inverse"), steps, is_minor=True)

    def _forward_passes(self) -> Iterator[Pass]:
        total = Recipe((norms.AddResidual(self.tensors["src"].dtype),) * ("residual" in self.tensors))
        if "weight" in self.tensors:
            after = replace(self._weight, steps=(norms.Affine(norms.Weight(bool(self.weight_offset)), self._has_bias),))
        else:
            after = Recipe((Combine("add", ("bias",)),) * self._has_bias)
        after += Recipe((), self._per_position("bias") if self._has_bias else {}, self._numbers) + self._epilogue
        inputs, dst, saved = self._present("src", "residual"), self._named("dst"), self._present("residual_out")
        if not self._has_given_stats:
            norm, by_row = norms.Norm(self._moments(is_backward=False)), self._statistics
            yield self._rows(norm, inputs, dst, before=[total], after=after, element_outputs=saved, row_outputs=by_row)
        elif saved:  # of a map's outputs, only the main one may be an input
            yield self._map(inputs, saved, total)
            yield self._map(saved, dst, self._normalise + after)
        else:
            yield self._map(inputs, dst, total + self._normalise + after)

    def _gradient_pass(self, summed: Mapping[str, MemoryDesc]) -> Pass:
        has_residual, after = "diff_residual" in self.tensors, Recipe(numbers=self._numbers)
        before = [self._normalise if self._has_given_stats else NOTHING, NOTHING]
        before += [self._weight] if "weight" in self.tensors else []
        before += [Recipe((Take("diff_residual"),))] * has_residual
        after += Recipe((Combine("mul", ("inverse",)),) * self._has_given_stats)
        formula = norms.NormGradient(self._moments(is_backward=True), has_residual)
        inputs, output = self._present("src", "diff_dst", "diff_residual"), self._named("diff_src")
        return self._rows(formula, inputs, output, before=before, after=after, element_outputs=summed)

    def _factor_pass(self) -> Pass:
        others = [name for name in self.workspace if name != "inverse"]
        formula, after = norms.NormFactors(self._moments(is_backward=False)), Recipe(numbers=self._numbers)
        src, output = self._named("src"), self._named("inverse")
        return self._rows(formula, src, output, after=after, row_outputs=self._named(*others))

    def _weight_pass(self) -> Pass:
        """For kernels that cannot sum these gradients on the way."""
        terms = [Recipe((Take("diff_dst"),))] * ("diff_bias" in self.tensors)
        if "diff_weight" in self.tensors:
            terms.insert(0, self._normalise + Recipe((Combine("mul", ("diff_dst",)),)))
        inputs = self._named("src", "diff_dst") if "diff_weight" in self.tensors else self._named("diff_dst")
        *others, last = self._weight_gradients.items()
        formula, axes = Totals(tuple(self._weight_gradients)), self._batch_axes
        return self._rows(formula, inputs, dict([last]), axes=axes, before=terms, row_outputs=dict(others))

    def _moments(self, *, is_backward: bool) -> Moments:
        is_weighted = is_backward and "weight" in self.tensors
        if self._has_given_stats:
            return Given(is_backward, is_weighted, self.is_rms, self.uses_global_stats)
        if not self.is_rms:
            return AboutMean(is_backward, is_weighted)
        real = float_format(self.real)
        return AboutZero(is_backward, is_weighted, self.eps < real.smallest_normal * 2.0 ** (real.mantissa_bits + 3))

    @property
    def _normalise(self) -> Recipe:
        """From x to n, by the numbers that the caller or an earlier pass has left for each row."""
        tensors = {**(self._per_row("mean") if self._has_given_stats and not self.is_rms else {}), **self.workspace}
        algs = {"scale": "mul", "shift": "add", "residue": "sub", "mean": "sub", "inverse": "mul"}
        return Recipe(tuple(Combine(alg, (name,)) for name, alg in algs.items() if name in tensors), tensors)

    @property
    def _weight(self) -> Recipe:
        numbers = {"weight_offset": self.weight_offset} if self.weight_offset else {}
        return Recipe((norms.Weight(bool(numbers)),), self._per_position("weight"), numbers)

    @property
    def _numbers(self) -> dict[str, float]:
        length = prod(self.dims[axis] for axis in self.axes)
        return moment_numbers(length, self.eps, DataType.F64 if self.needs_f64 else DataType.F32)

    @property
    def _has_bias(self) -> bool:
        return "bias" in self.tensors

    @property
    def _has_given_stats(self) -> bool:
        return "variance" in self.inputs

    @property
    def _statistics(self) -> dict[str, MemoryDesc]:
        return {name: self._per_row(name)[name] for name in self._present(*_STATISTICS)}

    @cached_property
    def _weight_gradients(self) -> dict[str, MemoryDesc]:
        return {name: self._per_position(name)[name] for name in self._present(*_WEIGHT_GRADIENTS)}
