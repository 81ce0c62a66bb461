"""What the losses share whose backward pass is a map, from a few statistics for each row.

The statistics are optional operands. `primlet.torch` takes them from the forward call and gives them to the backward
one, which then reads the logits once. Without them, the backward call first finds them again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from primlet.core.fused_options import PreOps, pre_ops_besides
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.kernels.formulas import pre_ops
from primlet.kernels.formulas.steps import Recipe
from primlet.pd.problem import Extents, Operand
from primlet.pd.rows import RowProblem
from primlet.pd.validation import Fault, expect
from primlet.verbose.reasons import Reason


def statistics(*names: str, is_output: bool = False) -> tuple[Operand, ...]:
    """Their lines of an operand table."""
    return tuple(Operand(name, Extents.PER_ROW, is_output, is_optional=True) for name in names)


def expect_pre_ops(given: PreOps, *allowed: str) -> Fault | None:
    others = pre_ops_besides(given, *allowed)
    return expect(not others, Reason.ATTR, f"{', '.join(others)} is set, but the pre-ops are {', '.join(allowed)}")


@dataclass(frozen=True)
class DistributionProblem(RowProblem):
    @property
    def _needed(self) -> tuple[str, ...]:
        """The numbers for each row that one pass leaves for another, unless they are operands."""
        return ()

    @cached_property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        return {name: self._number_per_row for name in self._needed if name not in self.tensors}

    def _row_numbers(self, *names: str) -> dict[str, MemoryDesc]:
        """Those that there are, among the operands or in the workspace."""
        given = {name: self._per_row(name)[name] for name in names if name in self.tensors}
        return given | {name: self.workspace[name] for name in names if name in self.workspace}


@dataclass(frozen=True)
class PolicyProblem(DistributionProblem):
    """As in a sampler, the temperature comes after the cap."""

    @property
    def _logits(self) -> Recipe:
        cap, rest = self._cap_and_rest
        return pre_ops.logits(cap, self.dims) + pre_ops.logits(rest, self.dims)

    @property
    def _gradient(self) -> Recipe:
        cap, rest = (pre_ops.gradient(each, self.dims, "src", self.tensors["src"]) for each in self._cap_and_rest)
        return cap + rest

    @property
    def _cap_and_rest(self) -> tuple[PreOps, PreOps]:
        given = self.resolved_attr.pre_ops
        return PreOps(softcap=given.softcap), replace(given, softcap=False)
