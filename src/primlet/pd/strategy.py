"""The base of the strategies."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from primlet.core.once import cached_property
from primlet.core.plan import Plan
from primlet.pd.geometry import Geometry
from primlet.pd.passes import Pass
from primlet.pd.validation import CheckList, Checks, Fault, expect
from primlet.verbose.reasons import Reason


class Strategy(CheckList):
    """One family of kernels, for any primitive. It checks the layouts, and plans the launches."""

    is_reference: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    def checks(self) -> Checks:
        yield from ()

    @abstractmethod
    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        """Called only if every check holds. Unless `aligned`, any address must do."""

    def plans(self, *, aligned: bool) -> list[Plan]:
        return [plan for work in self.passes for plan in self.plans_for(work, aligned=aligned)]

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        summing = self.problem.summing_passes
        return summing if summing and self.can_sum(summing[-1]) else self.problem.passes

    def can_sum(self, work: Pass) -> bool:
        """Whether its kernels can form this pass's `summed` outputs."""
        return False

    @cached_property
    def work(self) -> Pass:
        """The pass that does most of the work, which is the one that a strategy is named for."""
        return max(self.passes, key=lambda each: (not each.is_minor, each.output == self.problem.output))

    @property
    def geometry(self) -> Geometry:
        """Valid once the checks have found every tensor plain."""
        return self.work.geometry

    @property
    def first_input(self) -> str:
        return self.work.inputs[0]

    def expect_layout(self, holds: object, detail: str) -> Fault | None:
        return expect(holds, Reason.LAYOUT.format(self.first_input), detail)

    def expect_contiguous_axis(self) -> Fault | None:
        stride = self.geometry.axis[-1].strides[self.first_input]
        return self.expect_layout(stride == 1, f"axis stride is {stride} but must be 1")

    def expect_contiguous_batch(self) -> Fault | None:
        stride = self.geometry.batch[-1].strides[self.first_input]
        return self.expect_layout(stride == 1, "no other dimension has stride 1")
