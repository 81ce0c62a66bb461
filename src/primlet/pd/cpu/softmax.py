"""Softmax on the `cpu` engine. Each implementation is a direction's checks, then a strategy's checks and plan."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

from primlet.core.format_tags import Block
from primlet.core.plan import KernelSpec, Launch, Plan
from primlet.kernels.formulas.epilogue import epilogue_of
from primlet.kernels.ref.blocks import Layouts
from primlet.kernels.ref.softmax import RefSoftmax, softmax
from primlet.pd.cpu.plans import softmax_plan
from primlet.pd.cpu.tilings import Blocking, Tiler
from primlet.pd.geometry import Dim, Geometry, fold
from primlet.pd.implementation import Checks
from primlet.pd.softmax import GRADIENT_TYPES, RESULT_TYPES, SoftmaxPd
from primlet.verbose.reasons import Reason


class CpuSoftmaxPd(SoftmaxPd):
    @abstractmethod
    def direction_checks(self) -> Checks: ...

    def strategy_checks(self) -> Checks:
        yield from ()

    def checks(self) -> Checks:
        yield from self.direction_checks()
        yield from self.check_attr_mask()
        if all(self.problem.dims):
            yield from self.strategy_checks()


class Forward(CpuSoftmaxPd):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("dst", RESULT_TYPES)


class Backward(CpuSoftmaxPd):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        yield from self.check_type("dst", GRADIENT_TYPES)
        yield from self.check_type("diff_src", GRADIENT_TYPES)
        yield from self.check_gradient_type()


class _Jit(CpuSoftmaxPd):
    def check_isa(self) -> Checks:
        yield self.device.vector_bytes > 0, Reason.ISA, f"{self.device.name} has neither SSE4.2 nor NEON"


class _Plain(_Jit):
    def strategy_checks(self) -> Checks:
        yield from self.check_isa()
        for name, desc in self.problem.tensors.items():
            yield desc.is_plain, Reason.TAG.format(name), f"{name} is {desc.tag}, which is blocked"
        yield from self.check_one_axis(self.geometry)

    def tiler(self) -> Tiler:
        return Tiler(self.problem, self.geometry, self.device)


class Rows(_Plain):
    """A contiguous axis. Short rows stay in registers, several at a time, and long ones go by blocks."""

    name = "jit:rows"

    def strategy_checks(self) -> Checks:
        yield from super().strategy_checks()
        yield from self.check_contiguous_axis()

    def plan(self, *, aligned: bool) -> Plan:
        return softmax_plan(self.tiler(), self.tiler().rows())


class Columns(_Plain):
    """A strided axis. The lanes of a vector take neighbouring columns."""

    name = "jit:columns"

    def strategy_checks(self) -> Checks:
        yield from super().strategy_checks()
        yield from self.check_contiguous_batch()

    def plan(self, *, aligned: bool) -> Plan:
        return softmax_plan(self.tiler(), self.tiler().columns())


class Strided(_Plain):
    """Any strides. Vectors are put together element by element, along the dimension with the smaller steps."""

    name = "jit:strided"

    def plan(self, *, aligned: bool) -> Plan:
        tiler = self.tiler()
        row_step, axis_step = (abs(side[-1].strides[self.first_input]) for side in self.geometry)
        return softmax_plan(tiler, tiler.columns() if 0 < row_step < axis_step else tiler.rows())


class Blocked(_Jit):
    """Layouts with one block, such as nChw16c. Vectors run along the block, whether or not that is the axis."""

    name = "jit:blocked"

    @cached_property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(block for desc in self.problem.tensors.values() for block in desc.blocks))

    @cached_property
    def unblocked(self) -> Geometry:
        """The geometry of the other dimensions."""
        dims = tuple(1 if dim == self.blocks[0].dim else extent for dim, extent in enumerate(self.problem.dims))
        return fold(dims, self.problem.axes, self.problem.tensors)

    def strategy_checks(self) -> Checks:
        yield from self.check_isa()
        problem, output = self.problem, self.problem.tensors[self.problem.output]
        tags = ", ".join(desc.tag for desc in problem.tensors.values())
        has_one = len(self.blocks) == 1 and all(len(desc.blocks) <= 1 for desc in problem.tensors.values())
        yield has_one, Reason.TAG.format(self.first_input), f"the tensors are {tags} but must have one block, the same"
        size, dim = self.blocks[0]
        detail = f"{problem.output} is {output.tag}, which has no room for the other tensors' padding"
        yield bool(output.blocks) or not problem.dims[dim] % size, Reason.TAG.format(problem.output), detail
        yield from self.check_one_axis(self.unblocked)
        detail = f"the blocked dimension {dim} cannot merge with the rest of axes {problem.axes}"
        yield dim not in problem.axes or self.unblocked.length == 1, Reason.LAYOUT.format(self.first_input), detail

    def plan(self, *, aligned: bool) -> Plan:
        problem, (size, dim), (batch, axis) = self.problem, self.blocks[0], self.unblocked
        extent = problem.dims[dim]
        strides = {name: desc.strides[dim] * (desc.dims[dim] == extent) for name, desc in problem.tensors.items()}
        padded = Dim(extent + -extent % size, strides)
        geometry = Geometry(batch, (padded,)) if dim in problem.axes else Geometry((*batch, padded), axis)
        tiler = Tiler(problem, geometry, self.device, Blocking(size, extent))
        return softmax_plan(tiler, tiler.rows() if dim in problem.axes else tiler.columns())


class Ref(CpuSoftmaxPd):
    """NumPy, for every layout."""

    name = "ref:any"

    def plan(self, *, aligned: bool) -> Plan:
        problem = self.problem
        epilogue, numbers = epilogue_of(self.attr, problem.output, problem.tensors[problem.output].dtype)
        layouts = Layouts(problem.dims, problem.axes, tuple(problem.tensors.items()))
        constants = RefSoftmax(problem.alg, problem.inputs, problem.output, layouts, epilogue)
        launch = Launch(KernelSpec(softmax, constants, problem.real, parameters=()))
        return Plan((launch,), tuple(problem.tensors), problem.scalars, numbers)


class RowsForward(Rows, Forward): ...


class RowsBackward(Rows, Backward): ...


class ColumnsForward(Columns, Forward): ...


class ColumnsBackward(Columns, Backward): ...


class StridedForward(Strided, Forward): ...


class StridedBackward(Strided, Backward): ...


class BlockedForward(Blocked, Forward): ...


class BlockedBackward(Blocked, Backward): ...


class RefForward(Ref, Forward): ...


class RefBackward(Ref, Backward): ...
