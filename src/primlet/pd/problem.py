"""What every primitive's problem has."""

import enum
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from primlet.core.algorithms import PropKind
from primlet.core.arrays.host import HostArray
from primlet.core.attr import NO_ATTR, Attr, attr_scalars, attr_tensors, with_layouts
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.format_tags import LETTERS
from primlet.core.fused_options import FUSED_OUTPUTS, Domain, domain_of
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import WORKSPACE, Parameter, Source
from primlet.core.vector_ops import CACHE_LINE
from primlet.kernels.formulas.epilogue import epilogue_of
from primlet.kernels.formulas.steps import Recipe, Take, number_name
from primlet.kernels.program import Map, Program, RowProgram
from primlet.pd import checks
from primlet.pd.passes import Pass
from primlet.verbose.formats import Info, format_attr, format_dims, format_md
from primlet.verbose.reasons import Reason

NOTHING = Recipe()
Tensors: TypeAlias = Mapping[str, MemoryDesc]


class Extents(enum.Enum):
    """An operand's shape, beside that of the first."""

    SAME = enum.auto()
    BROADCAST = enum.auto()
    """It may have 1 in place of any extent."""
    PER_ROW = enum.auto()
    """It has extent 1 on the axes, or lacks them."""
    PER_POSITION = enum.auto()
    """It has extent 1 off the axes, or has only the axes."""
    OWN = enum.auto()
    """The primitive checks it itself."""


class Operand(NamedTuple):
    """One line of a primitive's operand table. The table ends with the main output."""

    name: str
    extents: Extents = Extents.SAME
    is_output: bool = False
    is_optional: bool = False
    may_be_output: bool = False
    """Whether the main output may be this very input, so that the call runs in place."""
    may_be_input: bool = False
    """Whether this further output may be such an input too."""
    may_be_unused: bool = False
    """Whether a primitive that was made without it may still be given it, since it could not change the result."""


class IndexRange(NamedTuple):
    """An operand's values must be from 0 to `stop` - 1, or `exempt`. Each call checks that if they lie on the host."""

    operand: str
    stop: int
    exempt: int

    def check(self, values: HostArray) -> None:
        wrong = values[((values < 0) | (values >= self.stop)) & (values != self.exempt)]
        if wrong.size:
            raise InvalidArgumentError(
                f"a label is {wrong[0]} but must be from 0 to {self.stop - 1}, or the ignore_index, {self.exempt}"
            )


@dataclass(frozen=True)
class Problem(ABC):
    """A checked request, which `forward` or `backward` makes. Equal problems share a primitive."""

    kind: ClassVar[str]
    validations: ClassVar[tuple[type[Any], ...]]
    """Its `Validation` classes."""
    forward_operands: ClassVar[tuple[Operand, ...]]
    backward_operands: ClassVar[tuple[Operand, ...]] = ()
    has_directions: ClassVar[bool] = True
    scaled: ClassVar[tuple[str, str]] = ("src", "dst")
    """The arguments that take scales."""
    numbers: ClassVar[tuple[str, ...]] = ()
    """The primitive's own that come with each call."""

    prop_kind: str
    given: tuple[tuple[str, MemoryDesc], ...]
    """The tensors as the caller described them, in the order of the operand table."""
    attr: Attr
    by_value: tuple[str, ...] = field(default=(), kw_only=True)
    """The tensors that a function was given as numbers. Only steps read them, and a kernel gets them as arguments."""

    @classmethod
    def forward(
        cls, tensors: Mapping[str, Any], attr: Attr | None, prop_kind: str = PropKind.FORWARD_INFERENCE, **options: Any
    ) -> Self:
        """`options` are the subclass's fields. An optional operand may be None."""
        direction = checks.checked_forward_kind(cls.kind, prop_kind) if cls.has_directions else "undef"
        return cls._checked(direction, cls.forward_operands, tensors, attr, options)

    @classmethod
    def backward(
        cls, tensors: Mapping[str, Any], attr: Attr | None, prop_kind: str = PropKind.BACKWARD_DATA, **options: Any
    ) -> Self:
        return cls._checked(prop_kind, cls.backward_operands, tensors, attr, options)

    @classmethod
    def _checked(
        cls, prop_kind: str, table: tuple[Operand, ...], tensors: Mapping[str, Any], attr: Any, options: dict[str, Any]
    ) -> Self:
        needed = (each.name for each in table if not each.is_optional or tensors.get(each.name) is not None)
        given, attr = {name: tensors.get(name) for name in needed}, NO_ATTR if attr is None else attr
        checks.check_descriptors(cls.kind, given)
        if not isinstance(attr, Attr):
            raise checks.refusal(cls.kind, Reason.MISSING_ARGUMENT, f"attr is {a_type(attr)} but must be an Attr")
        problem = cls(prop_kind, tuple(given.items()), attr, **options)  # type: ignore[arg-type]
        problem.check()
        for name in problem.outputs:
            checks.check_output(cls.kind, name, problem.tensors[name])
        return problem

    def check(self) -> None:
        """The checks that hold on every device. It may bring an option into its usual form, once."""
        checks.check_concrete(self.kind, *self.given[0])
        for name, desc in self.given[1:]:
            if (extents := self.table[name].extents) in (Extents.SAME, Extents.BROADCAST):
                checks.check_extents(self.kind, self.given[0], (name, desc), broadcasts=extents is Extents.BROADCAST)
        checks.check_attr(self.kind, self.attr, self.given[-1][1], self.scaled)

    @abstractmethod
    def _passes(self) -> Iterator[Pass]: ...

    @cached_property
    def table(self) -> dict[str, Operand]:
        """The operands of this direction."""
        return {each.name: each for each in (self.forward_operands if self.is_forward else self.backward_operands)}

    @property
    def title(self) -> str:
        """What `explain` calls it."""
        return self.kind

    @property
    def options(self) -> dict[str, object]:
        """What else defines the problem, for a verbose line."""
        return {}

    @property
    def notable_options(self) -> dict[str, object]:
        """The same for `explain`, which leaves out defaults."""
        return self.options

    @property
    def verbose_names(self) -> Mapping[str, str]:
        """The tensors that a verbose line shows, in its order, under its names for them."""
        return {name: name for name, _ in self.given}

    @property
    def is_forward(self) -> bool:
        return self.prop_kind not in (PropKind.BACKWARD_DATA, PropKind.BACKWARD)

    @property
    def output(self) -> str:
        return self.given[-1][0]

    @property
    def inputs(self) -> tuple[str, ...]:
        """Besides those of the attributes."""
        return tuple(name for name, _ in self.given if not self.table[name].is_output)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """With the main one last."""
        own = [name for name, operand in self.table.items() if operand.is_output]
        return tuple(name for name in self.tensors if name in own or name in FUSED_OUTPUTS)

    def in_place_inputs(self, output: str) -> tuple[str, ...]:
        """The inputs that this output may be."""
        may_be_any = output == self.output or (output in self.table and self.table[output].may_be_input)
        return tuple(name for name, _ in self.given if may_be_any and self.table[name].may_be_output)

    @property
    def index_range(self) -> IndexRange | None:
        return None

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
        return self._arrays_among(self.tensors)

    @property
    def resolved_attr(self) -> Attr:
        return with_layouts(self.attr, self.tensors) if len(self.tensors) > len(self.given) else self.attr

    @property
    def own_numbers(self) -> tuple[str, ...]:
        """The `numbers` that this problem has."""
        return self.numbers

    def domain_of(self, name: str) -> Domain:
        """The values that one of the `scalars` may have."""
        return domain_of(name)

    @cached_property
    def scalars(self) -> tuple[Parameter, ...]:
        """The numbers that come with each call."""
        names = self.own_numbers
        own = [Parameter(name, DataType.S64 if self.domain_of(name).integers else self.real) for name in names]
        by_value = [Parameter(number_name(name), self.real) for name in self.by_value]
        return (*own, *attr_scalars(self.attr, self.real), *by_value)

    @cached_property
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
    def summing_passes(self) -> tuple[Pass, ...]:
        """Fewer that do the work of `passes`, for kernels that can form the last one's `Pass.summed` on the way."""
        return ()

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

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        given = dict(self.given)
        chosen = self.tensors if resolved else given
        mds = " ".join(format_md(shown, given[name], chosen[name]) for name, shown in self.verbose_names.items())
        attributes, options, dims = format_attr(self.attr), format_options(self.options), format_dims(self.dims)
        return Info(device.label, self.kind, impl_name, self.prop_kind, mds, attributes, options, dims)

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        """For a tensor that was given as `any`. A gradient keeps its model's strides, if an output can have them."""
        model = earlier.get("diff_dst") if name == "diff_src" else None
        model = model if model and model.dims == desc.dims else self.given[0][1]
        if desc.dims != model.dims:
            return _operand_layout(name, desc, model)
        repacks = self.is_forward or (self.table[name].is_output and model.may_overlap_itself)
        return desc.packed(like=model) if repacks else model.with_dtype(desc.dtype)

    @property
    def _epilogue(self) -> Recipe:
        return epilogue_of(self.attr, self.tensors, self.output) if self.attr.mask else NOTHING

    @cached_property
    def _workspace_offsets(self) -> list[int]:
        return [0, *itertools.accumulate(desc.size + -desc.size % CACHE_LINE for desc in self.workspace.values())]

    def _map(
        self, inputs: Tensors, output: Tensors, steps: Recipe, *, is_copy: bool = False, is_minor: bool = False
    ) -> Pass:
        """A pass over the output's elements."""
        if (first := next(iter(inputs), None)) in self.by_value and self.real.is_float:
            steps = Recipe((Take(first),)) + steps
        dims = next(iter(output.values())).dims
        return self._pass(Map(steps.steps, is_copy), dims, (), inputs, steps, output, is_minor=is_minor)

    def _pass(
        self,
        program: Program,
        dims: tuple[int, ...],
        axes: tuple[int, ...],
        inputs: Tensors,
        used: Recipe,
        output: Tensors,
        *,
        is_minor: bool,
    ) -> Pass:
        inputs = self._arrays_among(inputs)
        tensors = self._arrays_among({**inputs, **used.tensors, **output})
        outputs = tuple(name for name in self.outputs if name in tensors)
        sources = {name: source for name, source in self.sources.items() if name in tensors}
        may_flush = isinstance(program, RowProgram) and program.formula.may_flush
        may_flush &= not (self.attr.scales or self.attr.post_ops)
        operands, arithmetic = (tensors, tuple(inputs), outputs), (self.real, self.scalars, used.numbers)
        return Pass(program, dims, axes, *operands, *arithmetic, sources, may_flush, is_minor)

    def _arrays_among(self, tensors: Tensors) -> dict[str, MemoryDesc]:
        return {name: desc for name, desc in tensors.items() if name not in self.by_value}

    def _present(self, *names: str) -> dict[str, MemoryDesc]:
        return {name: self.tensors[name] for name in names if name in self.tensors}

    def _named(self, *names: str) -> dict[str, MemoryDesc]:
        return {name: self.tensors.get(name) or self.workspace[name] for name in names}


def format_options(options: Mapping[str, object]) -> str:
    return " ".join(f"{name}:{value:{'g' * isinstance(value, float)}}" for name, value in options.items())


def _operand_layout(name: str, desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    letters = LETTERS[: desc.rank]
    if name.endswith("slopes"):
        return MemoryDesc(desc.dims, desc.dtype, letters[0] + letters[2:] + letters[1:2])  # channels last
    if sum(extent != 1 for extent in desc.dims) <= 1 or desc.rank != model.rank:
        return MemoryDesc(desc.dims, desc.dtype)
    return desc.packed(like=model)
