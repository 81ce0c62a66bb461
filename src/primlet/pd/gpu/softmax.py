"""Softmax on the GPU engines. Each implementation is a direction's checks, then a strategy's checks and plan."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from primlet.core.plan import Plan
from primlet.core.post_ops import chain_tensors
from primlet.pd.gpu.plans import softmax_plan
from primlet.pd.gpu.tilings import Tiler
from primlet.pd.gpu.tuning import tuning_for
from primlet.pd.implementation import Checks
from primlet.pd.softmax import GRADIENT_TYPES, RESULT_TYPES, SOURCE_TYPES, SoftmaxPd
from primlet.verbose.reasons import Reason

MAX_EXTENT = 2**31 - 1
_COMPILERS = {"sycl": "dpex", "cuda": "cuda"}


class GpuSoftmaxPd(SoftmaxPd):
    strategy: ClassVar[str]

    @property
    def name(self) -> str:
        return f"{_COMPILERS[self.device.engine]}:{self.strategy}"

    @abstractmethod
    def direction_checks(self) -> Checks:
        """oneDNN's list for its generic SYCL softmax, in its order."""

    def strategy_checks(self) -> Checks:
        yield from ()

    def checks(self) -> Checks:
        yield from self.direction_checks()
        if all(self.problem.dims):
            yield from self.strategy_checks()
            yield from self.check_argument_room()

    def tiler(self, *, aligned: bool = True) -> Tiler:
        return Tiler(self.problem, self.geometry, tuning_for(self.device), aligned)

    def check_plain(self, name: str, reason: str) -> Checks:
        desc = self.problem.tensors[name]
        yield desc.is_plain, reason, f"{name} is {desc.tag}; GPU engines take no blocked layout, so use the cpu engine"

    def check_post_ops(self) -> Checks:
        """An `any` operand follows the output, whose own check comes later."""
        for name, desc in chain_tensors(self.attr.post_ops).items():
            yield self.has_type(desc.dtype), Reason.POST_OPS, f"{name} is f64, which {self.device.name} lacks; use f32"
            yield not desc.blocks, Reason.POST_OPS, f"{name} is {desc.tag}; GPU engines take no blocked layout"

    def check_extents(self, name: str) -> Checks:
        dims = self.problem.dims
        yield max(dims) <= MAX_EXTENT, Reason.OUT_OF_RANGE.format(name), f"{dims} has an extent over {MAX_EXTENT}"

    def check_argument_room(self) -> Checks:
        # A number takes at most 8 bytes with its padding, and a pointer 16 with its offset.
        parameters = self.plan(aligned=False).launches[0].kernel.parameters
        needed, room = 8 + sum(8 if dtype else 16 for _, dtype in parameters), self.device.max_argument_bytes
        yield (
            needed <= room,
            Reason.POST_OPS,
            f"their strides need {needed} bytes of arguments, over {room}; split the chain",
        )


class Forward(GpuSoftmaxPd):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("src", SOURCE_TYPES)
        yield from self.check_type("dst", RESULT_TYPES)
        yield from self.check_plain("src", Reason.FORMAT_KIND)
        yield from self.check_attr_mask()
        yield from self.check_post_ops()
        yield from self.check_plain("dst", Reason.TAG.format("src,dst"))
        yield from self.check_extents("src")


class Backward(GpuSoftmaxPd):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        yield from self.check_type("dst", GRADIENT_TYPES)
        yield from self.check_type("diff_src", GRADIENT_TYPES)
        yield from self.check_plain("dst", Reason.FORMAT_KIND)
        yield from self.check_gradient_type()
        yield from self.check_attr_mask()
        yield from self.check_post_ops()
        yield from self.check_plain("diff_src", Reason.LAYOUT.format("diff_src"))
        yield from self.check_plain("diff_dst", Reason.LAYOUT.format("diff_dst"))
        yield from self.check_extents("diff_dst")


class _OneAxis(GpuSoftmaxPd):
    def strategy_checks(self) -> Checks:
        yield from self.check_one_axis(self.geometry)


class _ContiguousAxis(_OneAxis):
    def strategy_checks(self) -> Checks:
        yield from super().strategy_checks()
        yield from self.check_contiguous_axis()


class Rows(_ContiguousAxis):
    """The row stays in the registers of a few lanes, a sub-group, a work-group or a cluster."""

    strategy = "rows"

    def strategy_checks(self) -> Checks:
        yield from super().strategy_checks()
        length, longest = self.geometry.length, self.tiler().longest_resident_row
        yield length <= longest, Reason.SHAPE, f"a row has {length} elements but registers hold {longest}"

    def plan(self, *, aligned: bool) -> Plan:
        tiler = self.tiler(aligned=aligned)
        return softmax_plan(self.problem, tiler, tiler.resident_rows(), loops=False)


class Long(_ContiguousAxis):
    """Two passes over a row of any length. A few long rows are split over many work-groups."""

    strategy = "long"

    def plan(self, *, aligned: bool) -> Plan:
        tiler = self.tiler(aligned=aligned)
        return softmax_plan(self.problem, tiler, tiler.streamed_rows(), loops=True)


class Columns(_OneAxis):
    """A strided axis. Neighbouring items take neighbouring columns, so accesses coalesce."""

    strategy = "columns"

    def strategy_checks(self) -> Checks:
        yield from super().strategy_checks()
        yield from self.check_contiguous_batch()

    def plan(self, *, aligned: bool) -> Plan:
        tiler = self.tiler(aligned=aligned)
        tiling = tiler.columns()
        return softmax_plan(self.problem, tiler, tiling, loops=tiling.step_length < self.geometry.length)


class Ref(GpuSoftmaxPd):
    """Any strides and any axes."""

    strategy = "ref:any"

    def plan(self, *, aligned: bool) -> Plan:
        tiler = self.tiler(aligned=aligned)
        return softmax_plan(self.problem, tiler, tiler.elementwise(), loops=True)


class RowsForward(Rows, Forward): ...


class RowsBackward(Rows, Backward): ...


class LongForward(Long, Forward): ...


class LongBackward(Long, Backward): ...


class ColumnsForward(Columns, Forward): ...


class ColumnsBackward(Columns, Backward): ...


class RefForward(Ref, Forward): ...


class RefBackward(Ref, Backward): ...
