"""The log-probabilities of some labels in each row, and from the same read the row's entropy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from primlet.core.attr import AttrMask
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import Source
from primlet.kernels.formulas import log_probs as steps
from primlet.kernels.formulas.entropy import Entropy, LogitGradient
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.logsumexp import Logsumexp
from primlet.kernels.formulas.rows import Sum
from primlet.kernels.formulas.steps import Recipe, Take, counter
from primlet.pd.checks import require
from primlet.pd.distributions import PolicyProblem, expect_pre_ops, statistics
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, IndexRange, Operand
from primlet.pd.rows import without_axes
from primlet.pd.validation import GRADIENT_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason

_KIND = "log_probs"


class LogProbsForward(Validation):
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_forward()
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_type("entropy", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature", "softcap", "mask")


class LogProbsBackward(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_backward()
        yield self.expect_type("diff_dst", GRADIENT_TYPES)
        yield self.expect_type("diff_entropy", GRADIENT_TYPES)
        yield self.expect_type("diff_src", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_pre_ops(self.attr.pre_ops, "temperature", "softcap", "mask")


@dataclass(frozen=True)
class LogProbsProblem(PolicyProblem):
    kind = _KIND
    validations = LogProbsForward, LogProbsBackward
    forward_operands = (
        Operand("src"),
        Operand("labels", Extents.OWN),
        *statistics("peak", "log_total", "entropy", is_output=True),
        Operand("dst", Extents.OWN, is_output=True),
    )
    backward_operands = (
        Operand("src", may_be_output=True),
        Operand("labels", Extents.OWN),
        Operand("diff_dst", Extents.OWN),
        Operand("diff_entropy", Extents.PER_ROW, is_optional=True),
        *statistics("peak", "log_total", "entropy"),
        Operand("diff_src", is_output=True),
    )

    is_shard: bool = False
    """Backward: whether the rows go on elsewhere, so that a label out of range is another rank's."""

    def _check_rows(self) -> None:
        self._check_one_axis()
        (axis,), given = self.axes, dict(self.given)
        labels, result = given["labels"], "dst" if self.is_forward else "diff_dst"
        require(_KIND, self.dims[axis], Reason.DIMENSION.format("src", axis), f"the logits {self.dims} have no classes")
        detail = f"they are {labels.dtype} but must be integers, the indices of classes"
        require(_KIND, labels.dtype.is_integer, Reason.PARAMETER.format("labels"), detail)
        rows = without_axes(self.dims, self.axes)
        fits = without_axes(labels.dims, self.axes) == rows if labels.rank == len(self.dims) else labels.dims == rows
        detail = f"labels has shape {labels.dims} but must have {rows}, or the logits' {self.dims} but on axis {axis}"
        require(_KIND, fits, Reason.DESCRIPTORS.format("src", "labels"), detail)
        detail = f"{result} has shape {given[result].dims} but must have the labels' {labels.dims}"
        require(_KIND, given[result].dims == labels.dims, Reason.DESCRIPTORS.format("labels", result), detail)
        super()._check_rows()

    @property
    def index_range(self) -> IndexRange | None:
        return None if self.is_shard else IndexRange("labels", self.dims[self.axes[0]], steps.IGNORED)

    @property
    def _needed(self) -> tuple[str, ...]:
        backward = ["slope"] + ["entropy"] * ("diff_entropy" in self.tensors)
        return "peak", "log_total", *backward * (not self.is_forward)

    @cached_property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        at_labels = {"at labels": MemoryDesc(self._labels.dims, self.real)}
        return {**super().workspace, **({} if self.is_forward else at_labels)}

    @cached_property
    def sources(self) -> dict[str, Source]:
        aliases = {"own label": "labels"} | {steps.whole(name): name for name in ("src", "mask", "diff_src")}
        return super().sources | {alias: Source(name) for alias, name in aliases.items()}

    def _passes(self) -> Iterator[Pass]:
        if self.is_forward or "peak" in self.workspace:
            yield self._statistics_pass()
        if self.is_forward:
            picked = self._logits + Recipe((steps.LogProbability(),), self._row_numbers("peak", "log_total"))
            yield self._map({}, self._per_row("dst"), self._at_labels(picked), is_minor=True)
        else:
            yield from self._backward_passes()

    def _statistics_pass(self) -> Pass:
        src, peak, log_total = self._named("src"), self._row_numbers("peak"), self._row_numbers("log_total")
        if entropy := self._row_numbers("entropy"):
            return self._rows(Entropy(), src, entropy, before=self._logits, row_outputs=peak | log_total)
        formula = Logsumexp(keeps_infinity=False, peak_output="peak")
        return self._rows(formula, src, log_total, before=self._logits, row_outputs=peak)

    def _backward_passes(self) -> Iterator[Pass]:
        """The labels' gradients are found first, since the dense pass may overwrite the logits."""
        slope = Recipe((steps.Slope(self.is_shard),), self._per_row("diff_dst"), self._classes)
        yield self._rows(Sum(), self._per_row("labels"), self._named("slope"), before=slope)

        incoming = tuple(self._row_numbers("slope", "diff_entropy"))
        step = LogitGradient(has_slope=True, d_entropy="diff_entropy" if incoming[1:] else None)
        dense = self._logits + Recipe((step,), self._row_numbers(*self._needed, *incoming))
        pulled = dense + Recipe((Combine("add", ("pull",)),)) + self._gradient
        yield self._over_label_pairs(self._at_labels(pulled + Recipe((steps.ZeroIfAllZero((*incoming, "pull")),))))
        dense += self._gradient + Recipe((steps.ZeroIfAllZero(incoming),))
        yield self._map(self._named("src"), self._named("diff_src"), dense)

        store = Recipe((Take("at labels"), steps.StoreAtLabel())) + self._reaching("diff_src")
        yield self._map({}, self._named("at labels"), store, is_minor=True)

    def _over_label_pairs(self, after: Recipe) -> Pass:
        """For each label, a sum over all labels of its row. Those lie along one more dimension."""
        (axis,), dims = self.axes, self._labels.dims

        def own(tensors: Mapping[str, MemoryDesc]) -> dict[str, MemoryDesc]:
            return {
                name: MemoryDesc((*each.dims, 1), each.dtype, strides=(*each.strides, 0))
                for name, each in tensors.items()
            }

        def others(name: str) -> dict[str, MemoryDesc]:
            desc = self._per_row(name)[name]
            strides = (*desc.strides[:axis], 0, *desc.strides[axis + 1 :], desc.strides[axis])
            return {name: MemoryDesc((*dims, dims[axis]), desc.dtype, strides=strides)}

        pull, after = Recipe((steps.Pull(),), others("diff_dst")), replace(after, tensors=own(after.tensors))
        output = own(self._named("at labels"))
        return self._rows(Sum(), others("labels"), output, axes=(len(dims),), before=pull, after=after)

    def _at_labels(self, recipe: Recipe) -> Recipe:
        """Steps that were made for every class, at the labels' classes alone."""
        names = tuple(self._arrays_among(self._present("src", "mask")))
        per_row = {name: desc for name, desc in recipe.tensors.items() if name not in names}
        return sum(map(self._reaching, names), Recipe((steps.AtLabel(names),))) + replace(recipe, tensors=per_row)

    def _reaching(self, name: str) -> Recipe:
        """What a step needs to find a label's class in an operand, which may be broadcast."""
        desc, rows = self.tensors[name], self._number_per_row.dims
        strides = [stride * (extent > 1) for extent, stride in zip(desc.dims, desc.strides)]
        tensors = {steps.whole(name): MemoryDesc([1] * desc.rank, desc.dtype), "own label": self._labels}
        tensors[steps.row_start(name)] = counter(rows, strides)
        return Recipe((), tensors, {steps.class_stride(name): strides[self.axes[0]], **self._classes})

    @property
    def _labels(self) -> MemoryDesc:
        return self._per_row("labels")["labels"]

    @property
    def _classes(self) -> dict[str, int]:
        return {"classes": self.dims[self.axes[0]]}
