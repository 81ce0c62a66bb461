"""Logsumexp. The result has extent 1 on the axes, or lacks them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.kernels.formulas.logsumexp import Logsumexp, ShareOut, Weigh
from primlet.kernels.formulas.softmax import Softmax
from primlet.kernels.formulas.steps import Recipe
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand
from primlet.pd.rows import RowProblem
from primlet.pd.validation import FLOAT_TYPES, GRADIENT_TYPES, Checks, Kernels, Validation, expect
from primlet.verbose.reasons import Reason


class LogsumexpForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", FLOAT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)


class LogsumexpBackward(Validation):
    """The gradient as one softmax pass."""

    problem: LogsumexpProblem

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield from self.layout_checks(Reason.LAYOUT.format("src"))

    def layout_checks(self, reason: str) -> Checks:
        yield expect(not self.problem.is_shard, reason, "it does not hold whole rows")


class LogsumexpBackwardOfShard(LogsumexpBackward):
    """The gradient as a map, for rows that go on elsewhere."""

    kernels = Kernels.ELEMENTWISE

    def layout_checks(self, reason: str) -> Checks:
        yield expect(self.problem.is_shard, reason, "a softmax kernel takes its rows in one pass")


@dataclass(frozen=True)
class LogsumexpProblem(RowProblem):
    kind = "logsumexp"
    validations = LogsumexpForward, LogsumexpBackward, LogsumexpBackwardOfShard
    forward_operands = (
        Operand("src"),
        Operand("peak_dst", Extents.PER_ROW, is_output=True, is_optional=True),  # then `dst` gets only the rest
        Operand("dst", Extents.PER_ROW, is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("dst", Extents.PER_ROW),
        Operand("diff_dst", Extents.PER_ROW),
        Operand("diff_src", is_output=True),
    )

    is_shard: bool = False
    """Backward: whether the rows go on elsewhere, so that `dst` holds their peaks and `diff_dst` their slopes."""

    def _passes(self) -> Iterator[Pass]:
        src = self._named("src")
        if self.is_forward:
            peak = self._per_row("peak_dst") if "peak_dst" in self.tensors else {}
            formula = Logsumexp(peak_output=next(iter(peak), None))
            yield self._rows(formula, src, self._per_row("dst"), before=self._logits, row_outputs=peak)
            return
        per_row, diff_src = self._per_row("dst") | self._per_row("diff_dst"), self._named("diff_src")
        if self.is_shard:
            yield self._map(src, diff_src, self._logits + Recipe((ShareOut(),), per_row) + self._gradient)
        else:  # the totals are found again, since beside a large peak `dst` has rounded them away
            softmax = Softmax(inf_as_zero=True, keeps_infinity=True)
            after = Recipe((Weigh(),), per_row) + self._gradient
            yield self._rows(softmax, src, diff_src, before=self._logits, after=after)
