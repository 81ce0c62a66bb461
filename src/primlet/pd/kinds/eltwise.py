"""An activation function, or its gradient, for each element."""

from collections.abc import Mapping
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.kernels.formulas.epilogue import activation
from primlet.kernels.formulas.steps import Recipe
from primlet.pd import checks
from primlet.pd.checks import require
from primlet.pd.elementwise import ActivationProblem
from primlet.pd.problem import Operand
from primlet.pd.validation import FLOAT_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason

_INTEGER_FUNCTIONS = ("relu", "linear", "clip", "clip_v2")


class EltwiseForward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_device_types()
        yield self.expect_attributes(AttrMask.POST_OPS | AttrMask.DROPOUT)


class EltwiseBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("src", FLOAT_TYPES)
        yield self.expect_type("dst", FLOAT_TYPES)
        yield self.expect_type("diff_dst", FLOAT_TYPES)
        yield self.expect_type("diff_src", FLOAT_TYPES)
        yield self.expect_device_types()
        yield self.expect_attributes(AttrMask.POST_OPS)


def data_name(function: EltwiseOp) -> str:
    """Which forward tensor a function's gradient reads."""
    return "dst" if function.alg in ELTWISE and ELTWISE[function.alg].uses_dst else "src"


@dataclass(frozen=True)
class EltwiseProblem(ActivationProblem):
    kind = "eltwise"
    validations = EltwiseForward, EltwiseBackward
    forward_operands = (Operand("src", may_be_output=True), Operand("dst", is_output=True))
    backward_operands = (
        Operand("src", is_optional=True, may_be_output=True),  # it has one of these two: see `data_name`
        Operand("dst", is_optional=True, may_be_output=True),
        Operand("diff_dst", may_be_output=True),
        Operand("diff_src", is_output=True),
    )

    def check(self) -> None:
        kind, alg, (_, data) = self.kind, self.function.alg, self.given[0]
        if not self.is_forward:
            require(kind, alg not in ELTWISE or ELTWISE[alg].backward, Reason.PROP_KIND, f"{alg} has no gradient")
            checks.check_descriptors(kind, {(name := data_name(self.function)): dict(self.given).get(name)})
        checks.check_eltwise(kind, self.function)
        detail = f"round takes f32 and f64, and the data is {data.dtype}; cast it first"
        require(kind, alg != "round" or data.dtype in (DataType.F32, DataType.F64), Reason.DATA_TYPE, detail)
        detail = f"the data is {data.dtype}, which only {', '.join(_INTEGER_FUNCTIONS)} take; cast it to a float first"
        takes_type = data.dtype.is_float or alg in _INTEGER_FUNCTIONS or ELTWISE[alg].uses_dst
        require(kind, takes_type, Reason.DATA_TYPE, detail)
        super().check()

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return {self.given[0][0]: "data"} | ({} if self.is_forward else {"diff_src": "diff"})

    @property
    def _formula(self) -> Recipe:
        return activation(self.function, gradient=None if self.is_forward else "diff_dst")

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        data = self.given[0][1]
        return desc.packed(like=data) if data.may_overlap_itself else data.with_dtype(desc.dtype)
