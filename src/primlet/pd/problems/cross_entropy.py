"""Cross-entropy problems. Only one pass reads all the logits, unless smoothing or a z-loss needs a second."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

from primlet.core.algorithms import PropKind
from primlet.core.arguments import is_one_of, real_number
from primlet.core.arrays.host import HostArray
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, UnimplementedError, shown
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import Source
from primlet.kernels.formulas import cross_entropy as steps
from primlet.kernels.formulas.epilogue import Activate, Combine
from primlet.kernels.formulas.logsumexp import Conclude
from primlet.kernels.formulas.steps import Recipe, counter
from primlet.kernels.program import Action, Program
from primlet.pd.passes import Pass
from primlet.pd.problems import checks
from primlet.pd.problems.checks import require
from primlet.pd.problems.problem import NOTHING
from primlet.pd.problems.rows import RowProblem, check_per_row
from primlet.verbose.reasons import Reason

_KIND = "cross_entropy"
REDUCTIONS = ("none", "mean", "sum")
_MOST_CLASSES = 2**31 - 1
_MAP, _SUM = Program(Action.MAP), Program(Action.SUM)


@dataclass(frozen=True)
class Loss:
    """The options that define the loss."""

    ignore_index: int
    label_smoothing: float
    z_loss: float
    reduction: str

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


@dataclass(frozen=True)
class CrossEntropyProblem(RowProblem):
    kind = _KIND
    checked_operand = "labels"

    loss: Loss

    @property
    def auxiliary(self) -> str:
        options = (f"{name}:{value:{'g' * isinstance(value, float)}}" for name, value in vars(self.loss).items())
        return " ".join((*options, super().auxiliary))

    @property
    def in_place_inputs(self) -> tuple[str, ...]:
        return () if self.is_forward else ("src",)

    @cached_property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        _, is_smoothed, has_z_loss = self._terms
        names = ["row peak", "log total"] * (self.is_forward or has_z_loss)
        if self.is_forward:
            names += ["total surprise"] * is_smoothed
        else:
            names += ["slope", "label pull"] + ["class pull"] * is_smoothed
        return dict.fromkeys(names, self._number_per_row) | dict.fromkeys(
            ("divisor", "weight sum"), self._one(self.real)
        )

    @cached_property
    def sources(self) -> dict[str, Source]:
        return super().sources | {"all logits": Source("src"), "all weights": Source("weight")}

    def check_values(self, values: HostArray) -> None:
        wrong = values[((values < 0) | (values >= self._classes)) & (values != self.loss.ignore_index)]
        if wrong.size:
            raise InvalidArgumentError(
                f"a label is {wrong[0]} but must be from 0 to {self._classes - 1}, or the ignore_index, "
                f"{self.loss.ignore_index}"
            )

    def _passes(self) -> Iterator[Pass]:
        src, mean = self._named("src"), NOTHING
        if "log total" in self.workspace:
            conclude = Recipe((Conclude(saves_peak_as="row peak"),), self._named("row peak"))
            program, output = Program(Action.LOGSUMEXP), self._named("log total")
            yield self._pass(program, src, output, self.axes, before=self._logits, after=conclude)
        if self.loss.reduction == "mean":
            weights = self._with_labels(Recipe((steps.LabelWeight(self._terms),)))
            yield self._sum_over_rows(weights, self._named("divisor"))
            mean = Recipe((Combine("div", ("divisor",)),), self._named("divisor"))
        yield from self._forward_passes(mean) if self.is_forward else self._backward_passes(mean)

    def _forward_passes(self, mean: Recipe) -> Iterator[Pass]:
        src, logits, row_numbers = self.tensors["src"], self._logits, self._named("row peak", "log total")
        if self._terms.is_smoothed:
            terms = logits + Recipe((steps.Surprise(),), row_numbers)
            terms += Recipe((Combine("mul", ("weight",)),) * self._terms.is_weighted, self._class_weights)
            yield self._pass(_SUM, {"src": src}, self._named("total surprise"), self.axes, before=terms)
            row_numbers |= self._named("total surprise")
        picked = {"all logits": self._one(src.dtype), steps.ROW_START: counter(self._number_per_row.dims, src.strides)}
        step, stride = steps.RowLoss(self._terms, logits.steps), {"class stride": src.strides[self.axes[0]]}
        losses = self._with_labels(Recipe((step,), {**picked, **logits.tensors, **row_numbers}, stride))
        if self.loss.reduction == "none":
            yield self._pass(_MAP, {}, self._per_row("dst"), after=losses, is_minor=True)
        else:
            yield self._sum_over_rows(losses, {"dst": self._one(self.tensors["dst"].dtype)}, after=mean)

    def _backward_passes(self, mean: Recipe) -> Iterator[Pass]:
        terms, used = self._terms, {name: desc for name, desc in self.workspace.items() if name.endswith("pull")}
        factors = dict(used) | (self._named("row peak", "log total") if terms.has_z_loss else {})
        if terms.is_smoothed and terms.is_weighted:
            yield self._pass(_SUM, self._class_weights, self._named("weight sum"), self.axes, is_minor=True)
            factors |= self._named("weight sum")
            used |= self._class_weights
        d_loss = self._per_row("diff_dst") if "diff_dst" in self.tensors else {}
        start = NOTHING if d_loss else Recipe((Activate("linear", (0.0, 1.0)),))
        row_steps = start + self._epilogue + mean + self._with_labels(Recipe((steps.RowFactors(terms),), factors))
        yield self._pass(_MAP, d_loss, self._named("slope"), after=row_steps, is_minor=True)

        used |= self._named("slope") | self._per_row("labels") | {steps.CLASS: self._along_classes(DataType.U8, 1)}
        after = Recipe((steps.LogitGradient(terms),), used) + self._gradient
        if self.attr.pre_ops.softcap or "temperature" in self.tensors:
            after += Recipe((steps.ZeroIgnored(),), {}, {"ignore_index": self.loss.ignore_index})
        src, diff_src = self._named("src"), self._named("diff_src")
        yield self._pass(Program(Action.SOFTMAX), src, diff_src, self.axes, before=self._logits, after=after)

    def _sum_over_rows(self, terms: Recipe, output: dict[str, MemoryDesc], after: Recipe = NOTHING) -> Pass:
        every_axis, labels = tuple(range(len(self.dims))), self._per_row("labels")
        return self._pass(_SUM, labels, output, every_axis, before=terms, after=after, is_minor=True)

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


def forward_problem(
    src: MemoryDesc,
    labels: MemoryDesc,
    dst: MemoryDesc,
    weight: MemoryDesc | None,
    axis: int,
    loss: Loss,
    prop_kind: str,
    attr: Attr,
) -> CrossEntropyProblem:
    tensors = {"src": src, "labels": labels} | ({} if weight is None else {"weight": weight}) | {"dst": dst}
    return _checked(checks.checked_forward_kind(_KIND, prop_kind), tensors, axis, loss, attr)


def backward_problem(
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc | None,
    src: MemoryDesc,
    labels: MemoryDesc,
    weight: MemoryDesc | None,
    axis: int,
    loss: Loss,
    attr: Attr,
) -> CrossEntropyProblem:
    """Without `diff_dst` the loss's gradient is 1, which the source scale multiplies."""
    optional = {name: desc for name, desc in (("diff_dst", diff_dst), ("weight", weight)) if desc is not None}
    tensors = {"src": src, "labels": labels, **optional, "diff_src": diff_src}
    return _checked(PropKind.BACKWARD_DATA, tensors, axis, loss, attr)


def _checked(
    prop_kind: PropKind, tensors: dict[str, MemoryDesc], axis: int, loss: Loss, attr: Attr
) -> CrossEntropyProblem:
    checks.check_descriptors(_KIND, tensors)
    src, labels, *_, output = tensors.values()
    axes = checks.checked_axes(_KIND, axis, src.rank)
    require(_KIND, len(axes) == 1, Reason.AXIS, f"it is {shown(axis)} but the classes must lie along one axis")
    classes = src.dims[axes[0]]
    require(_KIND, classes, Reason.DIMENSION.format("src", axes[0]), f"the logits {src.dims} have no classes")
    detail = f"there are {classes} classes, and the limit is {_MOST_CLASSES}"
    require(_KIND, classes <= _MOST_CLASSES, Reason.OUT_OF_RANGE.format("src"), detail, UnimplementedError)
    checks.check_alike(_KIND, {name: desc for name, desc in tensors.items() if name.endswith("src")})
    detail = f"they are {labels.dtype} but must be integers, the index of each row's class"
    require(_KIND, labels.dtype.is_integer, Reason.PARAMETER.format("labels"), detail)
    check_per_row(_KIND, "labels", labels, src, axes)
    for name, desc in tensors.items():
        if name == "weight":
            detail = f"it has shape {desc.dims} but must have one element for each class: {(classes,)}"
            require(_KIND, desc.dims == (classes,), Reason.DESCRIPTORS.format("src", name), detail)
        elif name.endswith("dst") and loss.reduction == "none":
            check_per_row(_KIND, name, desc, src, axes)
        elif name.endswith("dst"):
            detail = f"{name} has shape {desc.dims} but the {loss.reduction} of the losses is one number"
            require(_KIND, desc.element_count == 1, Reason.DESCRIPTORS.format("src", name), detail)
    checks.check_attr(_KIND, attr, output)
    checks.check_pre_ops(_KIND, attr.pre_ops, src, axes)
    return CrossEntropyProblem(prop_kind, tuple(tensors.items()), attr, axes, loss)
