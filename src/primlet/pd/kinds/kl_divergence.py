"""KL(p || q) for each row, from the logits of both."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.arguments import is_one_of
from primlet.core.attr import AttrMask
from primlet.core.errors import shown
from primlet.kernels.formulas.kl_divergence import STATISTICS, Difference, Divergence, Gradient
from primlet.kernels.formulas.steps import Recipe, Save
from primlet.pd.checks import require
from primlet.pd.distributions import DistributionProblem, expect_pre_ops, statistics
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand
from primlet.pd.validation import GRADIENT_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason


class KlDivergenceForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature")


class KlDivergenceBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_p", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature")


@dataclass(frozen=True)
class KlDivergenceProblem(DistributionProblem):
    kind = "kl_divergence"
    validations = KlDivergenceForward, KlDivergenceBackward
    forward_operands = (
        Operand("src_p"),
        Operand("src_q"),
        *statistics(*STATISTICS[:-1], is_output=True),
        Operand("dst", Extents.PER_ROW, is_output=True),
    )
    backward_operands = (
        Operand("src_p", may_be_output=True),
        Operand("src_q", may_be_output=True),
        Operand("diff_dst", Extents.PER_ROW),
        *statistics(*STATISTICS),
        Operand("diff_p", is_output=True, is_optional=True),
        Operand("diff_src", is_output=True),
    )

    by: str = "q"
    """Backward: whose logits `diff_src` is the gradient by."""

    def check(self) -> None:
        detail = f"it is {shown(self.by)} but must be 'p' or 'q'"
        require(self.kind, is_one_of(self.by, ("p", "q")), Reason.PARAMETER.format("by"), detail)
        detail = "with by='p' the result is the gradient by p; for both gradients, leave by at 'q'"
        require(
            self.kind, self.by == "q" or "diff_p" not in dict(self.given), Reason.PARAMETER.format("diff_p"), detail
        )
        super().check()

    @property
    def options(self) -> dict[str, object]:
        return super().options | ({} if self.is_forward else {"by": self.by})

    @property
    def _needed(self) -> tuple[str, ...]:
        return () if self.is_forward else STATISTICS

    def _passes(self) -> Iterator[Pass]:
        both, scaling = self._named("src_p", "src_q"), self._logits
        if self.is_forward or self.workspace:
            before = [scaling, scaling] + [Recipe((Difference(),)) + scaling] * bool(scaling.steps)
            result, others = self._row_numbers("dst", "divergence"), self._row_numbers(*STATISTICS[:-1])
            yield self._rows(Divergence(), both, result, before=before, row_outputs=others)
        if not self.is_forward:
            used = self._row_numbers(*STATISTICS, "diff_dst") | self._present("diff_p")
            by_p = Save("diff_p", (Gradient(True, scaling.steps), *scaling.steps))
            steps = (by_p,) * ("diff_p" in used) + (Gradient(self.by == "p", scaling.steps),)
            yield self._map(both, self._named("diff_src"), Recipe(steps, used) + scaling)
