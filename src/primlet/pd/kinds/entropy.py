"""The entropy of each row's softmax."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.kernels.formulas.entropy import Entropy, LogitGradient
from primlet.kernels.formulas.steps import Recipe
from primlet.pd.distributions import PolicyProblem, expect_pre_ops, statistics
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand
from primlet.pd.validation import GRADIENT_TYPES, Checks, Kernels, Validation

_STATISTICS = "peak", "log_total", "entropy"


class EntropyForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature", "softcap", "mask")


class EntropyBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature", "softcap", "mask")


@dataclass(frozen=True)
class EntropyProblem(PolicyProblem):
    kind = "entropy"
    validations = EntropyForward, EntropyBackward
    forward_operands = (
        Operand("src"),
        *statistics("peak", "log_total", is_output=True),
        Operand("dst", Extents.PER_ROW, is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("diff_dst", Extents.PER_ROW),
        *statistics(*_STATISTICS),
        Operand("diff_src", is_output=True),
    )

    @property
    def _needed(self) -> tuple[str, ...]:
        return () if self.is_forward else _STATISTICS

    def _passes(self) -> Iterator[Pass]:
        src, parts = self._named("src"), self._row_numbers("peak", "log_total")
        if self.is_forward or self.workspace:
            entropy = self._row_numbers("dst", "entropy")
            yield self._rows(Entropy(), src, entropy, before=self._logits, row_outputs=parts)
        if not self.is_forward:
            step, used = (
                LogitGradient(has_slope=False, d_entropy="diff_dst"),
                self._row_numbers(*_STATISTICS, "diff_dst"),
            )
            yield self._map(src, self._named("diff_src"), self._logits + Recipe((step,), used) + self._gradient)
