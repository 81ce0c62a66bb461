"""Cross-entropy whose labels are a probability for each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import nan, prod

from primlet.core.attr import AttrMask
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas import soft_cross_entropy as steps
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.rows import Sum
from primlet.kernels.formulas.soft_cross_entropy import STATISTICS
from primlet.kernels.formulas.steps import Recipe, Save, Scale
from primlet.pd.checks import require
from primlet.pd.distributions import DistributionProblem, expect_pre_ops, statistics
from primlet.pd.kinds.cross_entropy import Loss
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, Operand
from primlet.pd.validation import FLOAT_TYPES, GRADIENT_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason

_KIND = "soft_cross_entropy"


class SoftCrossEntropyForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("labels", FLOAT_TYPES)
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "scale", "temperature", "softcap")


class SoftCrossEntropyBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("labels", FLOAT_TYPES)
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_labels", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "scale", "temperature", "softcap")


@dataclass(frozen=True)
class SoftCrossEntropyProblem(DistributionProblem):
    kind = _KIND
    validations = SoftCrossEntropyForward, SoftCrossEntropyBackward
    forward_operands = (
        Operand("src"),
        Operand("labels"),
        Operand("weight", Extents.OWN, is_optional=True),
        *statistics(*STATISTICS, is_output=True),
        Operand("dst", Extents.OWN, is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("labels"),
        Operand("diff_dst", Extents.OWN),
        Operand("weight", Extents.OWN, is_optional=True),
        *statistics(*STATISTICS),
        Operand("diff_labels", is_output=True, is_optional=True),
        Operand("diff_src", is_output=True),
    )

    loss: Loss
    all_classes: int | None = None
    """How many the smoothing spreads over, if the rows go on elsewhere."""

    def _check_rows(self) -> None:
        self._check_one_axis()
        detail = f"it is {self.loss.ignore_index}, but probabilities name no class; give a row zeros to leave it out"
        require(_KIND, self.loss.ignore_index < 0, Reason.PARAMETER.format("ignore_index"), detail)
        super()._check_rows()
        self.loss.check_operands(self)

    @property
    def options(self) -> dict[str, object]:
        return {name: each for name, each in vars(self.loss).items() if name != "ignore_index"} | super().options

    @property
    def notable_options(self) -> dict[str, object]:
        return super().options | self.loss.notable_options

    @property
    def _needed(self) -> tuple[str, ...]:
        if self.is_forward:
            return ("losses",) * (self.loss.reduction != "none")
        return () if "peak" in self.tensors else (*STATISTICS, "losses")

    def _passes(self) -> Iterator[Pass]:
        if self.is_forward or self.workspace:
            formula, losses = steps.SoftLoss(self.loss.z_loss > 0), self._row_numbers("losses") or self._per_row("dst")
            inputs, before = self._named("src", "labels"), [self._logits, self._pull]
            yield self._rows(formula, inputs, losses, before=before, row_outputs=self._row_numbers(*STATISTICS))
        if not self.is_forward:
            yield self._backward_pass()
        elif self.loss.reduction != "none":
            losses, every_axis = self._named("losses"), tuple(range(len(self.dims)))
            yield self._rows(Sum(), losses, self._single("dst"), axes=every_axis, after=self._mean, is_minor=True)

    def _backward_pass(self) -> Pass:
        d_loss = self._per_row("diff_dst") if self.loss.reduction == "none" else self._single("diff_dst")
        times_d_loss, pull = Recipe((Combine("mul", ("diff_dst",)),), d_loss) + self._mean, self._pull
        by_target = Save("diff_labels", (steps.TargetGradient(), *self._weighting.steps, *times_d_loss.steps))
        own = (by_target,) * ("diff_labels" in self.tensors) + (steps.LogitGradient(pull.steps, self.loss.z_loss > 0),)
        used = {**pull.tensors, **self._row_numbers(*STATISTICS), **self._present("diff_labels")}
        recipe = self._logits + Recipe(own, used, pull.numbers) + times_d_loss + self._gradient
        return self._map(self._named("src", "labels"), self._named("diff_src"), recipe)

    @property
    def _pull(self) -> Recipe:
        """From a target to its pull. It also brings the loss's numbers."""
        smoothing, classes = self.loss.label_smoothing, self.all_classes or self.dims[self.axes[0]] or 1
        numbers = {"label share": 1 - smoothing, "class share": smoothing / classes, "z_loss": self.loss.z_loss}
        return Recipe((steps.Smooth(),) * (smoothing > 0), {}, numbers) + self._weighting

    @property
    def _weighting(self) -> Recipe:
        return (
            Recipe((Combine("mul", ("weight",)),), self._per_position("weight"))
            if "weight" in self.tensors
            else NOTHING
        )

    @property
    def _mean(self) -> Recipe:
        """As in torch it is over the rows, whatever their weights."""
        rows = prod(self._number_per_row.dims)
        return Recipe(
            (Scale("row share"),) * (self.loss.reduction == "mean"), {}, {"row share": 1 / rows if rows else nan}
        )

    def _single(self, name: str) -> dict[str, MemoryDesc]:
        return {name: MemoryDesc([1] * len(self.dims), self.tensors[name].dtype)}
