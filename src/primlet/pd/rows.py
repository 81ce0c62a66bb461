"""What the problems share that work on rows along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from primlet.core.batch_invariance import get_batch_invariant
from primlet.core.format_tags import Format
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas import pre_ops
from primlet.kernels.formulas.rows import RowFormula
from primlet.kernels.formulas.steps import Recipe
from primlet.kernels.program import OfEmptyRow, RowProgram
from primlet.pd.checks import check_pre_ops, checked_axes, require
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, Problem, Tensors
from primlet.verbose.reasons import Reason


@dataclass(frozen=True)
class RowProblem(Problem):
    axes: tuple[int, ...]
    """Ascending, and none negative. It is given as any `Axis`."""

    def check(self) -> None:
        src = self.given[0][1]
        vars(self)["axes"] = checked_axes(self.kind, self.axes, src.rank)
        if get_batch_invariant():
            vars(self)["attr"] = replace(self.attr, batch_invariant=True)
        self._check_rows()
        super().check()
        check_pre_ops(self.kind, self.attr.pre_ops, src, self.axes)

    def _check_one_axis(self, entries: str = "classes") -> None:
        detail = f"it is {self.axes} but the {entries} must lie along one axis"
        require(self.kind, len(self.axes) == 1, Reason.AXIS, detail)

    def _check_rows(self) -> None:
        for name, desc in self.given:
            if self.table[name].extents is Extents.PER_ROW:
                self.check_per_row(name, desc)
            elif self.table[name].extents is Extents.PER_POSITION:
                shapes = without_axes(self.dims, self._batch_axes) or (1,), with_unit_axes(self.dims, self._batch_axes)
                detail = f"{name} has shape {desc.dims} but must have the extents of the axes: {shapes[0]}"
                require(self.kind, desc.dims in shapes, Reason.DESCRIPTORS.format("src", name), detail)

    def check_per_row(self, name: str, desc: MemoryDesc) -> None:
        shapes = without_axes(self.dims, self.axes) or (1,), with_unit_axes(self.dims, self.axes)
        detail = f"{name} has shape {desc.dims} but must have one element for each row: {shapes[0]} or {shapes[1]}"
        require(self.kind, desc.dims in shapes, Reason.DESCRIPTORS.format("src", name), detail)

    @property
    def options(self) -> dict[str, object]:
        return {"axis" if len(self.axes) == 1 else "axes": "+".join(map(str, self.axes))}

    def _rows(
        self,
        formula: RowFormula,
        inputs: Tensors,
        output: Tensors,
        *,
        axes: tuple[int, ...] | None = None,
        before: Recipe | Sequence[Recipe] = NOTHING,
        after: Recipe = NOTHING,
        element_outputs: Tensors | None = None,
        row_outputs: Tensors | None = None,
        is_minor: bool = False,
    ) -> Pass:
        """A pass over the first input's rows, by default along the problem's axes.

        `before` is the prologue of all inputs, or one for each of the formula's. `after` is the main output's epilogue.
        """
        prologues = [before] * len(inputs) if isinstance(before, Recipe) else before
        by_element, by_row = dict(element_outputs or {}), dict(row_outputs or {})
        dims, axes = next(iter(inputs.values())).dims, self.axes if axes is None else axes
        further, steps = Recipe((), by_element | by_row), tuple(each.steps for each in prologues)
        (by_row if formula.reduces else by_element).update(output)
        program = RowProgram(formula, steps, after.steps, next(iter(output)), tuple(by_element), tuple(by_row))
        if all(dims) or not by_row:
            used = sum(prologues, NOTHING) + after + further
            work = self._pass(program, dims, axes, inputs, used, output, is_minor=is_minor)
            # A sum over the batch can only be repeatable.
            return replace(work, is_invariant=True) if self.attr.batch_invariant and axes == self.axes else work
        *others, (name, desc) = by_row.items()
        empty = Recipe((OfEmptyRow(program, name),), dict(others), after.numbers)
        return self._map({}, {name: desc}, empty + after if formula.reduces else empty)

    @property
    def _logits(self) -> Recipe:
        return pre_ops.logits(self.resolved_attr.pre_ops, self.dims) if self.attr.pre_ops else NOTHING

    @property
    def _gradient(self) -> Recipe:
        """From the gradient by the logits to that by src."""
        return pre_ops.gradient(self.resolved_attr.pre_ops, self.dims, "src", self.tensors.get("src"))

    @property
    def _number_per_row(self) -> MemoryDesc:
        """In the first input's order, so that dimensions merge as they do there."""
        order = Format(self.given[0][1].order)
        return MemoryDesc(with_unit_axes(self.dims, self.axes), self.real, str(order))

    @property
    def _batch_axes(self) -> tuple[int, ...]:
        return tuple(dim for dim in range(len(self.dims)) if dim not in self.axes)

    def _per_row(self, name: str) -> dict[str, MemoryDesc]:
        """An operand that may lack the axes, with extent 1 on them."""
        return self._with_unit_axes(name, self.axes)

    def _per_position(self, name: str) -> dict[str, MemoryDesc]:
        """Likewise for one that may lack the other dimensions."""
        return self._with_unit_axes(name, self._batch_axes)

    def _with_unit_axes(self, name: str, axes: tuple[int, ...]) -> dict[str, MemoryDesc]:
        desc = self.tensors[name]
        if desc.rank == len(self.dims):
            return {name: desc}
        own = zip(desc.dims, desc.strides)  # one number may stand for all rows
        dims, strides = zip(*((1, 0) if dim in axes else next(own, (1, 0)) for dim in range(len(self.dims))))
        return {name: MemoryDesc(dims, desc.dtype, strides=strides)}


def with_unit_axes(dims: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if dim in axes else extent for dim, extent in enumerate(dims))


def without_axes(dims: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for dim, extent in enumerate(dims) if dim not in axes)
