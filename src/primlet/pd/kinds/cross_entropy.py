"""Cross-entropy. Only one pass reads all the logits, unless smoothing or a z-loss needs a second."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

from primlet.core.arguments import is_one_of, real_number
from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.errors import UnimplementedError
from primlet.core.fused_options import PreOps, pre_ops_besides
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import Source
from primlet.kernels.formulas import cross_entropy as steps
from primlet.kernels.formulas.epilogue import Activate, Combine
from primlet.kernels.formulas.logsumexp import Logsumexp
from primlet.kernels.formulas.rows import Sum
from primlet.kernels.formulas.softmax import Softmax
from primlet.kernels.formulas.steps import Recipe, counter
from primlet.pd.checks import require
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, IndexRange, Operand, Tensors
from primlet.pd.rows import RowProblem
from primlet.pd.validation import GRADIENT_TYPES, Checks, Fault, Kernels, Validation, expect
from primlet.verbose.reasons import Reason

_KIND = "cross_entropy"
REDUCTIONS = ("none", "mean", "sum")
_MOST_CLASSES = 2**31 - 1


class CrossEntropyForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_scaling_alone(self.attr.pre_ops)


class CrossEntropyBackward(Validation):
    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS | AttrMask.SCALES)
        yield expect_scaling_alone(self.attr.pre_ops)
        detail = "only 'src' takes a scale, which multiplies the gradient"
        yield expect("dst" not in self.attr.scales, Reason.SCALES, detail)


def expect_scaling_alone(pre_ops: PreOps) -> Fault | None:
    others = pre_ops_besides(pre_ops, "scale", "temperature", "softcap")
    detail = "cross-entropy takes the pre-ops scale, temperature and softcap, and no other"
    return expect(not others, Reason.ATTR, detail)


@dataclass(frozen=True)
class Loss:
    """The options that define the loss."""

    ignore_index: int = -100
    label_smoothing: float = 0.0
    z_loss: float = 0.0
    reduction: str = "mean"

    def __post_init__(self) -> None:
        smoothing, z_loss = (real_number(name, getattr(self, name)) for name in ("label_smoothing", "z_loss"))
        is_index = isinstance(self.ignore_index, numbers.Integral) and -(2**63) <= int(self.ignore_index) < 2**63
        rules = {
            "ignore_index": (is_index, "an integer of 64 bits"),
            "label_smoothing": (0 <= smoothing <= 1, "from 0 to 1"),
            "z_loss": (0 <= z_loss < inf, "finite and not negative"),
            "reduction": (is_one_of(self.reduction, REDUCTIONS), f"one of {REDUCTIONS}"),
        }
        for name, (holds, rule) in rules.items():
            require(_KIND, holds, Reason.PARAMETER.format(name), f"it is {getattr(self, name)!r} but must be {rule}")
        vars(self).update(ignore_index=int(self.ignore_index), label_smoothing=smoothing, z_loss=z_loss)

    @property
    def notable_options(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if each != getattr(Loss, name)}

    def check_operands(self, problem: RowProblem) -> None:
        """The shapes of the class weights, and of the loss or its gradient."""
        classes = (problem.dims[problem.axes[0]],)
        for name, desc in problem.given:
            if name == "weight":
                detail = f"it has shape {desc.dims} but must have one element for each class: {classes}"
                require(problem.kind, desc.dims == classes, Reason.DESCRIPTORS.format("src", name), detail)
            elif name.endswith("dst") and self.reduction == "none":
                problem.check_per_row(name, desc)
            elif name.endswith("dst"):
                detail = f"{name} has shape {desc.dims} but the {self.reduction} of the losses is one number"
                require(problem.kind, desc.element_count == 1, Reason.DESCRIPTORS.format("src", name), detail)


@dataclass(frozen=True)
class CrossEntropyProblem(RowProblem):
    kind = _KIND
    validations = CrossEntropyForward, CrossEntropyBackward
    forward_operands = (
        Operand("src"),
        Operand("labels", Extents.PER_ROW),
        Operand("weight", Extents.OWN, is_optional=True),
        Operand("dst", Extents.OWN, is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("labels", Extents.PER_ROW),
        Operand("diff_dst", Extents.OWN, is_optional=True),  # without it, 1, which the source scale multiplies
        Operand("weight", Extents.OWN, is_optional=True),
        Operand("diff_src", is_output=True),
    )

    loss: Loss

    def _check_rows(self) -> None:
        given, axes = dict(self.given), self.axes
        self._check_one_axis()
        classes, labels = self._classes, given["labels"].dtype
        require(_KIND, classes, Reason.DIMENSION.format("src", axes[0]), f"the logits {self.dims} have no classes")
        detail = f"there are {classes} classes, and the limit is {_MOST_CLASSES}"
        require(_KIND, classes <= _MOST_CLASSES, Reason.OUT_OF_RANGE.format("src"), detail, UnimplementedError)
        detail = f"they are {labels} but must be integers, the index of each row's class, or have the logits' shape"
        require(_KIND, labels.is_integer, Reason.PARAMETER.format("labels"), detail)
        super()._check_rows()
        self.loss.check_operands(self)

    @property
    def options(self) -> dict[str, object]:
        return vars(self.loss) | super().options

    @property
    def notable_options(self) -> dict[str, object]:
        return super().options | self.loss.notable_options

    @property
    def index_range(self) -> IndexRange:
        return IndexRange("labels", self._classes, self.loss.ignore_index)

    @cached_property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        _, is_smoothed, has_z_loss = self._terms
        names = ["row peak", "log total"] * (self.is_forward or has_z_loss)
        if self.is_forward:
            return dict.fromkeys(names + ["total surprise"] * is_smoothed, self._number_per_row)
        names += ["slope", "label pull"] + ["class pull"] * is_smoothed
        sums = dict.fromkeys(("divisor", "weight sum"), self._one(self.real))
        return dict.fromkeys(names, self._number_per_row) | sums

    @cached_property
    def sources(self) -> dict[str, Source]:
        aliases = {"all logits": "src", "all weights": "weight", "labels again": "labels"}
        return super().sources | {alias: Source(name) for alias, name in aliases.items()}

    def _passes(self) -> Iterator[Pass]:
        if "log total" in self.workspace:
            formula = Logsumexp(keeps_infinity=False, peak_output="row peak")
            src, log_total, peak = map(self._named, ("src", "log total", "row peak"))
            yield self._rows(formula, src, log_total, before=self._logits, row_outputs=peak)
        yield from self._forward_passes() if self.is_forward else self._backward_passes()

    def _forward_passes(self) -> Iterator[Pass]:
        src, logits, row_numbers = self.tensors["src"], self._logits, self._named("row peak", "log total")
        if self._terms.is_smoothed:
            terms = logits + Recipe((steps.Surprise(),), row_numbers)
            terms += Recipe((Combine("mul", ("weight",)),) * self._terms.is_weighted, self._class_weights)
            yield self._rows(Sum(), {"src": src}, self._named("total surprise"), before=terms)
            row_numbers |= self._named("total surprise")
        picked = {"all logits": self._one(src.dtype), steps.ROW_START: counter(self._number_per_row.dims, src.strides)}
        step, stride = steps.RowLoss(self._terms, logits.steps), {"class stride": src.strides[self.axes[0]]}
        losses = self._with_labels(Recipe((step,), {**picked, **logits.tensors, **row_numbers}, stride))
        if self.loss.reduction == "none":
            yield self._map({}, self._per_row("dst"), losses, is_minor=True)
        else:
            sums = [losses, self._label_weights] if self.loss.reduction == "mean" else [losses]
            yield self._over_labels(sums, {"dst": self._one(self.tensors["dst"].dtype)})

    def _backward_passes(self) -> Iterator[Pass]:
        terms, used = self._terms, {name: desc for name, desc in self.workspace.items() if name.endswith("pull")}
        factors, mean = dict(used) | (self._named("row peak", "log total") if terms.has_z_loss else {}), NOTHING
        if self.loss.reduction == "mean":
            yield self._over_labels([self._label_weights], self._named("divisor"))
            mean = Recipe((Combine("div", ("divisor",)),), self._named("divisor"))
        if terms.is_smoothed and terms.is_weighted:
            yield self._rows(Sum(), self._class_weights, self._named("weight sum"), is_minor=True)
            factors |= self._named("weight sum")
            used |= self._class_weights
        d_loss = self._per_row("diff_dst") if "diff_dst" in self.tensors else {}
        start = NOTHING if d_loss else Recipe((Activate("linear", (0.0, 1.0)),))
        row_steps = start + self._epilogue + mean + self._with_labels(Recipe((steps.RowFactors(terms),), factors))
        yield self._map(d_loss, self._named("slope"), row_steps, is_minor=True)

        used |= self._named("slope") | self._per_row("labels") | {steps.CLASS: self._along_classes(DataType.U8, 1)}
        after = Recipe((steps.LogitGradient(terms),), used) + self._gradient
        if self.attr.pre_ops.softcap or "temperature" in self.tensors:
            after += Recipe((steps.ZeroIgnored(),), {}, {"ignore_index": self.loss.ignore_index})
        yield self._rows(Softmax(), self._named("src"), self._named("diff_src"), before=self._logits, after=after)

    def _over_labels(self, terms: list[Recipe], output: Tensors) -> Pass:
        """The sum of one term for each label, or the quotient of two such sums."""
        inputs = dict.fromkeys(("labels", "labels again")[: len(terms)], self._per_row("labels")["labels"])
        formula, every_axis = steps.WeightedMean() if terms[1:] else Sum(), tuple(range(len(self.dims)))
        return self._rows(formula, inputs, output, axes=every_axis, before=terms, is_minor=True)

    @property
    def _label_weights(self) -> Recipe:
        return self._with_labels(Recipe((steps.LabelWeight(self._terms),)))

    def _with_labels(self, recipe: Recipe) -> Recipe:
        """Adds what a step needs to read a row's label and its weight."""
        tensors, smoothing = self._per_row("labels"), self.loss.label_smoothing
        numbers = {"classes": self._classes, "ignore_index": self.loss.ignore_index, "z_loss": self.loss.z_loss}
        numbers |= {"label share": 1 - smoothing, "class share": smoothing / self._classes}
        if self._terms.is_weighted:
            tensors["all weights"] = self._one(self.tensors["weight"].dtype)
            numbers["weight stride"] = self.tensors["weight"].strides[0]
        return recipe + Recipe((), tensors, numbers)

    @property
    def _terms(self) -> steps.Terms:
        return steps.Terms("weight" in self.tensors, self.loss.label_smoothing > 0, self.loss.z_loss > 0)

    @property
    def _classes(self) -> int:
        return self.dims[self.axes[0]]

    @property
    def _class_weights(self) -> dict[str, MemoryDesc]:
        weight = self.tensors.get("weight")
        return {"weight": self._along_classes(weight.dtype, weight.strides[0])} if weight else {}

    def _along_classes(self, dtype: DataType, stride: int) -> MemoryDesc:
        dims = [extent if dim in self.axes else 1 for dim, extent in enumerate(self.dims)]
        return MemoryDesc(dims, dtype, strides=[stride] * len(dims))

    def _one(self, dtype: DataType) -> MemoryDesc:
        return MemoryDesc([1] * len(self.dims), dtype)
