"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arguments import is_one_of
from primlet.core.attr import AttrMask, attr_tensors
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.post_ops import chain_tensors
from primlet.kernels.formulas.pre_ops import hiding
from primlet.kernels.formulas.rows import Sum
from primlet.kernels.formulas.softmax import (
    FastSoftmax,
    GradientTotal,
    LogitGradient,
    LogSoftmax,
    Softmax,
    SoftmaxGradient,
)
from primlet.kernels.formulas.steps import Recipe, Save
from primlet.pd.checks import check_extents, refusal, require
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, Operand
from primlet.pd.rows import RowProblem
from primlet.pd.validation import (
    ALL_TYPES,
    GRADIENT_TYPES,
    RESULT_TYPES,
    Checks,
    Fault,
    Kernels,
    Validation,
    expect,
    first_of,
)
from primlet.verbose.reasons import Reason

BACKWARD_ATTRIBUTES = AttrMask.SCALES | AttrMask.POST_OPS | AttrMask.PRE_OPS
FORWARD_ATTRIBUTES = BACKWARD_ATTRIBUTES | AttrMask.DROPOUT
_FORMULAS = {
    SoftmaxAlg.ACCURATE: Softmax(),
    SoftmaxAlg.INF_AS_ZERO: Softmax(inf_as_zero=True),
    SoftmaxAlg.FAST: FastSoftmax(),
    SoftmaxAlg.LOG: LogSoftmax(),
}


class GpuSoftmaxForward(Validation):
    """The checks of oneDNN's generic SYCL softmax, in their order."""

    serves_cpu = False

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("src", ALL_TYPES)
        yield self.expect_type("dst", RESULT_TYPES)
        yield self.expect_plain("src")
        yield self.expect_attributes(FORWARD_ATTRIBUTES)
        yield expect_attribute_operands(self)
        yield self.expect_plain("dst", reason=Reason.TAG.format("src,dst"))
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("src"))


class GpuSoftmaxBackward(Validation):
    serves_cpu = False

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_type("diff_bias", GRADIENT_TYPES)
        yield self.expect_type("src", ALL_TYPES)
        yield self.expect_plain("dst")
        yield expect_matching_gradient(self)
        yield self.expect_attributes(BACKWARD_ATTRIBUTES)
        yield expect_attribute_operands(self)
        yield self.expect_plain("diff_src", reason=Reason.LAYOUT)
        yield self.expect_plain("diff_dst", "src", "diff_bias", reason=Reason.LAYOUT)
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("diff_dst"))


class GpuBlockedSoftmaxForward(Validation):
    """The same without the checks for plain formats, which the reference keeps."""

    kernels, serves_cpu = Kernels.BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("src", ALL_TYPES)
        yield self.expect_type("dst", RESULT_TYPES)
        yield self.expect_attributes(FORWARD_ATTRIBUTES)
        yield self.expect_device_types()
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("src"))


class GpuBlockedSoftmaxBackward(Validation):
    kernels, serves_cpu = Kernels.BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_type("diff_bias", GRADIENT_TYPES)
        yield expect_matching_gradient(self)
        yield self.expect_attributes(BACKWARD_ATTRIBUTES)
        yield self.expect_device_types()
        yield self.expect_32_bit_extents(Reason.OUT_OF_RANGE.format("diff_dst"))


class CpuSoftmaxForward(Validation):
    kernels, serves_gpus = Kernels.ROWS_AND_BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", RESULT_TYPES)
        yield self.expect_attributes(FORWARD_ATTRIBUTES)


class CpuSoftmaxBackward(Validation):
    kernels, serves_gpus = Kernels.ROWS_AND_BLOCKS, False

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_type("diff_bias", GRADIENT_TYPES)
        yield expect_matching_gradient(self)
        yield self.expect_attributes(BACKWARD_ATTRIBUTES)


def expect_matching_gradient(pd: Validation) -> Fault | None:
    dst, diff_dst = pd.tensors["dst"].dtype, pd.tensors["diff_dst"].dtype
    is_held = diff_dst is dst or (diff_dst is DataType.F32 and dst.size < diff_dst.size)  # as a Python number is
    return expect(is_held, Reason.DATA_TYPES.format("dst", "diff_dst"), f"they are {dst} and {diff_dst}; cast one")


def expect_attribute_operands(pd: Validation) -> Fault | None:
    """They are plain, and of types that the device has. An `any` one follows the output, whose check comes later."""

    def fault(name: str, desc: MemoryDesc) -> Fault | None:
        reason = Reason.POST_OPS if name in chain_tensors(pd.attr.post_ops) else Reason.ATTR
        return pd.expect_device_type(name, reason) or (pd.expect_plain(name, reason=reason) if desc.blocks else None)

    return first_of(fault(name, desc) for name, desc in attr_tensors(pd.attr).items())


@dataclass(frozen=True)
class SoftmaxProblem(RowProblem):
    kind = "softmax"
    validations = (
        GpuSoftmaxForward,
        GpuSoftmaxBackward,
        GpuBlockedSoftmaxForward,
        GpuBlockedSoftmaxBackward,
        CpuSoftmaxForward,
        CpuSoftmaxBackward,
    )
    forward_operands = (Operand("src", may_be_output=True), Operand("dst", is_output=True))
    backward_operands = (
        Operand("dst"),
        Operand("diff_dst", may_be_output=True),
        Operand("src", is_optional=True, may_be_unused=True),
        Operand("diff_bias", Extents.OWN, is_output=True, is_optional=True),
        Operand("diff_src", is_output=True),
    )

    alg: SoftmaxAlg

    def check(self) -> None:
        """In oneDNN's order."""
        given, pre_ops = dict(self.given), self.attr.pre_ops
        if not is_one_of(self.alg, _FORMULAS):
            raise refusal(self.kind, Reason.ALGORITHM, f"{self.alg!r} is not one of {', '.join(SoftmaxAlg)}")
        vars(self)["alg"] = SoftmaxAlg(self.alg)
        super().check()
        detail = "the slope of softcap depends on the forward input, so pass it: x= to a function, src= to a pd"
        require(self.kind, "src" in given or not pre_ops.softcap, Reason.MISSING_ARGUMENT, detail)
        if "diff_bias" in given:
            model = ("bias", pre_ops.bias) if pre_ops.bias else ("dst", given["dst"])
            check_extents(self.kind, model, ("diff_bias", given["diff_bias"]), broadcasts=not pre_ops.bias)

    @property
    def title(self) -> str:
        return "log_softmax" if self.alg is SoftmaxAlg.LOG else self.kind

    @property
    def options(self) -> dict[str, object]:
        return {"alg": self.alg} | super().options

    @property
    def notable_options(self) -> dict[str, object]:
        return super().options | ({} if self.alg in (SoftmaxAlg.ACCURATE, SoftmaxAlg.LOG) else {"alg": self.alg})

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return super().verbose_names if self.is_forward else {"diff_src": "src", "dst": "dst", "diff_dst": "diff_dst"}

    @property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        return {"total": self._number_per_row} if self._sums_bias else {}

    @cached_property
    def summing_passes(self) -> tuple[Pass, ...]:
        is_possible = self._sums_bias and all(self.dims) and not self.attr.batch_invariant
        return (replace(self._gradient_pass(), summed=("diff_bias",)),) if is_possible else ()

    def _passes(self) -> Iterator[Pass]:
        if self.is_forward:
            src, dst = self._named("src"), self._named("dst")
            yield self._rows(_FORMULAS[self.alg], src, dst, before=self._logits, after=self._epilogue)
        elif self._sums_bias:
            yield from self._shared_bias_passes()
        else:
            yield self._gradient_pass()

    def _gradient_pass(self) -> Pass:
        formula, after = SoftmaxGradient(self.alg is SoftmaxAlg.LOG), self._gradient + self._epilogue
        if "diff_bias" in self.tensors:
            after = self._hidden + Recipe((Save("diff_bias"),), self._named("diff_bias")) + after
        before = NOTHING if formula.is_log else self._hidden
        return self._rows(formula, self._named("dst", "diff_dst"), self._named("diff_src"), before=before, after=after)

    def _shared_bias_passes(self) -> Iterator[Pass]:
        formula, after = SoftmaxGradient(self.alg is SoftmaxAlg.LOG), self._gradient + self._epilogue
        y, dy, dx, total = map(self._named, ("dst", "diff_dst", "diff_src", "total"))
        if formula.is_log:  # a log-softmax sums all of dy
            yield self._rows(Sum(), dy, total)
        else:
            yield self._rows(GradientTotal(is_log=False), y | dy, total, before=self._hidden)
        # The pass that sums the logits' gradients over the batch also finishes each, so dy may be overwritten.
        finish = Recipe((Save("diff_src", after.steps),), {**after.tensors, **dx}, after.numbers)
        prologues = Recipe((LogitGradient(formula),)) + self._hidden + finish, NOTHING, NOTHING
        yield self._rows(Sum(), dy | y | total, self._named("diff_bias"), axes=self._bias_axes, before=prologues)

    @cached_property
    def _hidden(self) -> Recipe:
        """Puts 0 wherever a mask hid the logit."""
        return hiding(self.resolved_attr.pre_ops, self.dims, 0.0)

    @property
    def _sums_bias(self) -> bool:
        """A batch of one hides whether the bias is shared, so to be batch-invariant every bias takes two passes."""
        return "diff_bias" in self.tensors and (self.attr.batch_invariant or bool(self._bias_axes))

    @property
    def _bias_axes(self) -> tuple[int, ...]:
        """The dimensions that the bias's gradient is summed over."""
        own = self.tensors.get("diff_bias", self.given[0][1]).dims
        return tuple(dim for dim, extent in enumerate(self.dims) if own[dim] != extent)
