"""What every primitive's problem has."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from primlet.core.algorithms import PropKind
from primlet.core.arrays.host import HostArray
from primlet.core.attr import Attr, attr_tensors, with_layouts
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.dropout import DROPOUT_MASK
from primlet.core.format_tags import LETTERS
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import WORKSPACE, Parameter, Source
from primlet.core.pre_ops import pre_op_scalars
from primlet.core.vector_ops import CACHE_LINE
from primlet.kernels.formulas.dropout import dropout_parameters
from primlet.kernels.formulas.epilogue import epilogue_of
from primlet.kernels.formulas.steps import Recipe, Take, number_name
from primlet.kernels.program import Action, Program
from primlet.pd.passes import Pass
from primlet.pd.problems.checks import require
from primlet.verbose.formats import Info, format_attr, format_dims, format_md
from primlet.verbose.reasons import Reason

NOTHING = Recipe()
_SIDE_OUTPUTS = ("diff_bias", "peak_dst", DROPOUT_MASK)


@dataclass(frozen=True)
class Problem(ABC):
    """A checked request. Equal problems share a primitive."""

    kind: ClassVar[str]
    checked_operand: ClassVar[str | None] = None
    """The one whose values `check_values` takes before each call, if they lie on the host."""

    prop_kind: str
    given: tuple[tuple[str, MemoryDesc], ...]
    """The tensors as the caller described them, in the order of execution, with the output last."""
    attr: Attr
    by_value: tuple[str, ...] = field(default=(), kw_only=True)
    """The tensors that a function was given as numbers. Only steps read them, and a kernel gets them as arguments."""

    def __post_init__(self) -> None:
        for name in self.outputs:
            desc = self.tensors[name]
            detail = f"{name} has shape {desc.dims} and strides {desc.strides}, so it may overlap itself"
            require(self.kind, not desc.may_overlap_itself, Reason.LAYOUT.format(name), f"{detail}; an output must not")

    @abstractmethod
    def _passes(self) -> Iterator[Pass]: ...

    @property
    @abstractmethod
    def auxiliary(self) -> str:
        """The verbose line's field for what else defines the problem."""

    @property
    def verbose_names(self) -> Mapping[str, str]:
        """The tensors that a verbose line shows, in its order, under its names for them."""
        return {name: name for name, _ in self.given}

    @property
    def is_forward(self) -> bool:
        return self.prop_kind != PropKind.BACKWARD_DATA

    @property
    def output(self) -> str:
        return self.given[-1][0]

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*(name for name in self.tensors if name in _SIDE_OUTPUTS), self.output)

    @property
    def in_place_inputs(self) -> tuple[str, ...]:
        """The inputs that the output may be."""
        return (self.given[0][0],)

    @property
    def dims(self) -> tuple[int, ...]:
        return self.given[0][1].dims

    @cached_property
    def tensors(self) -> dict[str, MemoryDesc]:
        """Every operand with its final layout: those given, those of the attributes, and last the output."""
        tensors: dict[str, MemoryDesc] = {}
        for name, desc in self.given:
            tensors[name] = self._layout_for(name, desc, tensors) if desc.format_kind == "any" else desc
        output = tensors.pop(self.output)
        model = output if output.dims == self.dims else self.given[0][1]
        for name, desc in attr_tensors(self.attr).items():
            tensors[name] = _operand_layout(name, desc, model) if desc.format_kind == "any" else desc
        return tensors | {self.output: output}

    @cached_property
    def operands(self) -> dict[str, MemoryDesc]:
        """The tensors that come as arrays."""
        return {name: desc for name, desc in self.tensors.items() if name not in self.by_value}

    @property
    def resolved_attr(self) -> Attr:
        return with_layouts(self.attr, self.tensors)

    @cached_property
    def scalars(self) -> tuple[Parameter, ...]:
        """The numbers that come with each call."""
        names = (*pre_op_scalars(self.attr.pre_ops), *(f"{name}_scale" for name in self.attr.scales))
        return (
            *(Parameter(name, self.real) for name in names),
            *dropout_parameters(self.real) * bool(self.attr.dropout),
            *(Parameter(number_name(name), self.real) for name in self.by_value),
        )

    @property
    def real(self) -> DataType:
        """The type of the arithmetic."""
        return DataType.F64 if any(desc.dtype is DataType.F64 for _, desc in self.given) else DataType.F32

    @property
    def needs_f64(self) -> bool:
        """If not, a device without f64 computes in f32 whatever `real` is."""
        return self.real is DataType.F64

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        """In order. There are none if the outputs are empty."""
        return tuple(each for each in self._passes() if all(each.dims))

    @property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        """What the passes leave for each other."""
        return {}

    @property
    def workspace_bytes(self) -> int:
        return self._workspace_offsets[-1]

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Where each tensor of a pass lies that is not an operand under its own name."""
        return {name: Source(WORKSPACE, offset) for name, offset in zip(self.workspace, self._workspace_offsets)}

    def check_values(self, values: HostArray) -> None:
        raise NotImplementedError

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        given = dict(self.given)
        chosen = self.tensors if resolved else given
        mds = " ".join(format_md(shown, given[name], chosen[name]) for name, shown in self.verbose_names.items())
        attributes, dims = format_attr(self.attr), format_dims(self.dims)
        return Info(device.label, self.kind, impl_name, self.prop_kind, mds, attributes, self.auxiliary, dims)

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        """For a tensor that was given as `any`. A gradient keeps its model's strides, if an output can have them."""
        model = earlier.get("diff_dst") if name == "diff_src" else None
        model = model if model and model.dims == desc.dims else self.given[0][1]
        if desc.dims != model.dims:
            return _operand_layout(name, desc, model)
        repacks = self.is_forward or (name in (self.output, *_SIDE_OUTPUTS) and model.may_overlap_itself)
        return desc.packed(like=model) if repacks else model.with_dtype(desc.dtype)

    @property
    def _epilogue(self) -> Recipe:
        return epilogue_of(self.attr, self.tensors, self.output)

    @property
    def _workspace_offsets(self) -> list[int]:
        return [0, *itertools.accumulate(desc.size + -desc.size % CACHE_LINE for desc in self.workspace.values())]

    def _pass(
        self,
        program: Program,
        inputs: Mapping[str, MemoryDesc],
        output: Mapping[str, MemoryDesc],
        axes: tuple[int, ...] = (),
        *,
        before: Recipe = NOTHING,
        after: Recipe = NOTHING,
        is_minor: bool = False,
    ) -> Pass:
        """A reduction runs over its first input's extents, and any other pass over its output's."""
        dims = next(iter((inputs if program.reduces else output).values())).dims
        if program.reduces and not all(dims):  # each total is 0
            return self._pass(Program(Action.MAP), {}, output, after=after)
        if (first := next(iter(inputs), None)) in self.by_value and self.real.is_float:
            after = Recipe((Take(first),)) + after
        inputs = {name: desc for name, desc in inputs.items() if name not in self.by_value}
        used = {**before.tensors, **after.tensors, **output}
        tensors = {**inputs, **{name: desc for name, desc in used.items() if name not in self.by_value}}
        return Pass(
            replace(program, prologue=before.steps, epilogue=after.steps),
            dims,
            axes,
            tensors,
            tuple(inputs),
            tuple(name for name in self.outputs if name in tensors),
            self.real,
            self.scalars,
            {**before.numbers, **after.numbers},
            {name: source for name, source in self.sources.items() if name in tensors},
            may_flush=not (
                program.is_elementwise or program.action is Action.SUM or self.attr.scales or self.attr.post_ops
            ),
            is_minor=is_minor,
        )

    def _named(self, *names: str) -> dict[str, MemoryDesc]:
        return {name: {**self.tensors, **self.workspace}[name] for name in names}


def _operand_layout(name: str, desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    letters = LETTERS[: desc.rank]
    if name.endswith("slopes"):
        return MemoryDesc(desc.dims, desc.dtype, letters[0] + letters[2:] + letters[1:2])  # channels last
    if sum(extent != 1 for extent in desc.dims) <= 1 or desc.rank != model.rank:
        return MemoryDesc(desc.dims, desc.dtype)
    return desc.packed(like=model)
