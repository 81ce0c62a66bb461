"""What the sampler's two primitives share: their options, and the checks on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from primlet.core.data_types import DataType
from primlet.core.errors import UnimplementedError
from primlet.core.fused_options import ANY_INTEGER, Domain, Limits, PreOps, pre_ops_besides
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.kernels.formulas.sampling import MOST_TOKENS
from primlet.kernels.formulas.steps import Recipe
from primlet.kernels.program import Sampler
from primlet.pd.checks import require
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand, Tensors
from primlet.pd.rows import RowProblem, with_unit_axes, without_axes
from primlet.pd.validation import Fault, expect
from primlet.verbose.reasons import Reason

_SHARE = Domain("must be from 0 to 1", is_positive=True, most=1.0)
FILTERS = {
    "temperature": Domain("must be 0 for greedy, or else positive and finite in {real}", is_positive=True),
    "top_k": Domain("must be an integer of 64 bits: 0 for no filter, or else positive", integers=Limits(0, 2**63 - 1)),
    "top_p": _SHARE,
    "min_p": _SHARE,
}
"""In the order in which they apply."""
OPTIONS = FILTERS | {"seed": ANY_INTEGER, "offset": ANY_INTEGER}


def option_operands(*names: str) -> tuple[Operand, ...]:
    """An option is an operand if it is given as an array, and else one of the call's numbers."""
    return tuple(Operand(name, Extents.OWN, is_optional=True) for name in names)


def arithmetic_for(logits: DataType) -> DataType:
    """The logits alone decide it. An f64 temperature is no reason to weigh 16-bit logits in f64."""
    return DataType.F64 if logits.size >= (8 if logits.is_float else 4) else DataType.F32


def expect_unscaled_logits(pre_ops: PreOps) -> Fault | None:
    others = pre_ops_besides(pre_ops, "softcap", "bias", "mask")
    detail = "the sampler takes the pre-ops softcap, bias and mask; its temperature is an option of its own"
    return expect(not others, Reason.ATTR, detail)


@dataclass(frozen=True)
class SamplingProblem(RowProblem):
    has_directions = False
    draws: ClassVar[bool]

    shared: tuple[str, ...]
    """The options that are one number for all rows."""

    def _check_rows(self) -> None:
        kind, axes = self.kind, self.axes
        self._check_one_axis("tokens")
        length = self.dims[axes[0]]
        require(kind, length, Reason.DIMENSION.format("src", axes[0]), f"the logits {self.dims} have no tokens")
        detail = f"there are {length} tokens in a row, and the limit is {MOST_TOKENS}"
        require(kind, length <= MOST_TOKENS, Reason.OUT_OF_RANGE.format("src"), detail, UnimplementedError)
        super()._check_rows()
        for name, desc in self.given:
            if name in OPTIONS:
                self._check_option(name, desc)

    def _check_option(self, name: str, desc: MemoryDesc) -> None:
        is_integer = OPTIONS[name].integers is not None
        fits = desc.dtype.is_integer if is_integer else desc.dtype is not DataType.BOOLEAN
        detail = f"it is {desc.dtype} but must hold {'integers' if is_integer else 'numbers'}"
        require(self.kind, fits, Reason.PARAMETER.format(name), detail)
        shapes = without_axes(self.dims, self.axes) or (1,), with_unit_axes(self.dims, self.axes)
        fits = desc.dims == (1,) or any(_broadcasts(desc.dims, shape) for shape in shapes)
        detail = f"{name} has shape {desc.dims} but must have one element for each row: {shapes[0]} or {shapes[1]}"
        require(self.kind, fits, Reason.DESCRIPTORS.format("src", name), f"{detail}, or 1 in place of any extent")

    @property
    def options(self) -> dict[str, object]:
        return super().options | ({"numbers": "+".join(self.shared)} if self.shared else {})

    @property
    def own_numbers(self) -> tuple[str, ...]:
        return self.shared

    def domain_of(self, name: str) -> Domain:
        return OPTIONS.get(name) or super().domain_of(name)

    @cached_property
    def real(self) -> DataType:
        return arithmetic_for(self.tensors["src"].dtype)

    def _sampler(self, output: Tensors, further: Tensors) -> Iterator[Pass]:
        arrays = {name: self._per_row(name)[name] for name in self.inputs if name in OPTIONS}
        options = tuple(name for name in self.numbers if name in arrays or name in self.shared)
        program, used = (
            Sampler(self._logits.steps, options, self.draws),
            self._logits + Recipe((), {**arrays, **further}),
        )
        work = self._pass(program, self.dims, self.axes, self._named("src"), used, output, is_minor=False)
        yield replace(work, is_invariant=self.attr.batch_invariant)


def _broadcasts(dims: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """With no dimension left out, since one entry for each request could then be taken for one for each position."""
    return len(dims) == len(shape) and all(own in (1, extent) for own, extent in zip(dims, shape))
