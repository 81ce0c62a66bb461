"""A pass: one sweep over memory. A problem says which it needs, and an engine's planners know nothing else of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.plan import Launch, Parameter, Plan, Source
from primlet.kernels.formulas.rows import RowFormula
from primlet.kernels.formulas.steps import is_counter
from primlet.kernels.program import Program, RowProgram, Sampler
from primlet.pd.geometry import Geometry, fold


@dataclass(frozen=True)
class Pass:
    program: Program
    dims: tuple[int, ...]
    axes: tuple[int, ...]
    """The dimensions that a row spans."""
    tensors: Mapping[str, MemoryDesc]
    """The inputs, what the steps use, and last the output. An extent of 1 broadcasts."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """The call's own operands among those that it writes."""
    real: DataType
    scalars: tuple[Parameter, ...]
    numbers: Mapping[str, float]
    sources: Mapping[str, Source]
    may_flush: bool = False
    """Whether the accuracy bound ends above the denormals, which a user's scale or post-op could bring back up."""
    is_minor: bool = False
    """Whether it handles only a few numbers for each row. One general kernel is then better than a tuned one."""
    is_invariant: bool = False
    """Whether the order of a row's sums must not depend on the other rows."""
    summed: tuple[str, ...] = ()
    """The outputs that several rows share, and that get the sum of what those rows write."""

    @property
    def row_program(self) -> RowProgram:
        assert isinstance(self.program, RowProgram)
        return self.program

    @property
    def sampler(self) -> Sampler:
        assert isinstance(self.program, Sampler)
        return self.program

    @property
    def formula(self) -> RowFormula:
        return self.row_program.formula

    @property
    def output(self) -> str:
        return list(self.tensors)[-1]

    @property
    def streams(self) -> tuple[str, ...]:
        """The operands that carry the traffic."""
        return self.inputs if self.program.reduces else (*self.inputs, self.output)

    @cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(name for name in self.tensors if not is_counter(name))

    @cached_property
    def geometry(self) -> Geometry:
        """For plain tensors."""
        return fold(self.dims, self.axes, self.tensors)

    @property
    def number_parameters(self) -> tuple[Parameter, ...]:
        numbers = ((name, number) for name, number in self.numbers.items() if name not in self.tensors)
        return (*self.scalars, *(Parameter(name, self._type_of(number)) for name, number in numbers))

    def computed_in(self, real: DataType) -> Pass:
        """Any tensor of the old type is part of the workspace, and follows."""
        scalars = tuple(Parameter(name, real if dtype is self.real else dtype) for name, dtype in self.scalars)
        changed = {name: desc.with_dtype(real) for name, desc in self.tensors.items() if desc.dtype is self.real}
        return replace(self, real=real, scalars=scalars, tensors={**self.tensors, **changed})

    def plan(
        self,
        launches: tuple[Launch, ...],
        arguments: Mapping[str, float],
        *,
        scratch_bytes: int = 0,
        alignments: tuple[int, ...] = (),
        most_threads: int = 1,
        most_members: int = 1,
    ) -> Plan:
        """A plan for this pass, given what an engine adds."""
        arguments = dict.fromkeys(filter(is_counter, self.tensors), 0) | {**self.numbers, **arguments}
        scalars = tuple(name for name, _ in self.scalars)
        sizes = scratch_bytes, alignments, most_threads, most_members
        return Plan(launches, self.operands, scalars, arguments, *sizes, self.sources)

    def _type_of(self, number: float) -> DataType:
        return DataType.S64 if isinstance(number, int) else self.real
