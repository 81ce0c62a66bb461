"""An activation of one tensor times another, as in SwiGLU and GeGLU."""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.kernels.formulas.epilogue import Combine, activation
from primlet.kernels.formulas.steps import Recipe, Save
from primlet.pd import checks
from primlet.pd.checks import require
from primlet.pd.elementwise import ActivationProblem
from primlet.pd.problem import Operand
from primlet.pd.validation import FLOAT_TYPES, RESULT_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason

_TIMES_UP, _TIMES_DIFF_DST = Combine("mul", ("up",)), Combine("mul", ("diff_dst",))


class GatedForward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("gate", FLOAT_TYPES)
        yield self.expect_type("up", FLOAT_TYPES)
        yield self.expect_type("dst", RESULT_TYPES)
        yield self.expect_device_types()
        yield self.expect_attributes(AttrMask.SCALES | AttrMask.POST_OPS)


class GatedBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("gate", FLOAT_TYPES)
        yield self.expect_type("up", FLOAT_TYPES)
        yield self.expect_type("diff_dst", FLOAT_TYPES)
        yield self.expect_type("diff_gate", FLOAT_TYPES)
        yield self.expect_type("diff_up", FLOAT_TYPES)
        yield self.expect_attributes(AttrMask.NONE)


@dataclass(frozen=True)
class GatedProblem(ActivationProblem):
    kind = "gated"
    validations = GatedForward, GatedBackward
    forward_operands = (
        Operand("gate", may_be_output=True),
        Operand("up", may_be_output=True),
        Operand("dst", is_output=True),
    )
    backward_operands = (
        Operand("gate", may_be_output=True),
        Operand("up", may_be_output=True),
        Operand("diff_dst", may_be_output=True),
        Operand("diff_up", is_output=True, is_optional=True),
        Operand("diff_gate", is_output=True),
    )

    def check(self) -> None:
        kind, alg = self.kind, self.function.alg
        checks.check_eltwise(kind, self.function)
        detail = f"{alg} needs the activation's result, which is never stored; use {alg.partition('_use_dst')[0]}"
        require(kind, not ELTWISE[alg].uses_dst, Reason.ALGORITHM, detail)
        require(kind, self.is_forward or ELTWISE[alg].backward, Reason.PROP_KIND, f"{alg} has no gradient")
        super().check()

    @property
    def _formula(self) -> Recipe:
        """The activation and its derivative spell out the same exponential, so the compiler keeps only one."""
        activated = activation(self.function)
        if self.is_forward:
            return activated + Recipe((_TIMES_UP,))
        by_gate = activation(self.function, gradient="diff_dst") + Recipe((_TIMES_UP,))
        if "diff_up" not in self.tensors:
            return by_gate
        return Recipe((Save("diff_up", (*activated.steps, _TIMES_DIFF_DST)),), self._named("diff_up")) + by_gate

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        """Dense, since the gate is often half of a wider tensor."""
        return desc.packed(like=self.given[0][1])
