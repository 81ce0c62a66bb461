"""The kernel families of the GPU engines: which layouts each takes, and how it is tiled."""

from collections.abc import Iterator
from typing import ClassVar

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, Plan
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.program import Map
from primlet.pd.boxes import boxes_of
from primlet.pd.gpu.elementwise import elementwise_plan
from primlet.pd.gpu.plans import row_plan
from primlet.pd.gpu.tilings import Tiler
from primlet.pd.gpu.tuning import tuning_for
from primlet.pd.passes import Pass
from primlet.pd.strategy import Strategy
from primlet.pd.validation import Checks, Fault, Kernels, expect
from primlet.verbose.reasons import Reason


class GpuStrategy(Strategy):
    strategy: ClassVar[str]
    is_tuned: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.device.compiler}:{self.strategy}"

    def tiling(self, tiler: Tiler) -> Tiling:
        """For the main pass, if it has rows."""
        return tiler.best()

    def checks(self) -> Checks:
        yield self.expect_room_for_arguments()

    def expect_room_for_arguments(self) -> Fault | None:
        # A number takes at most 8 bytes with its padding, and a pointer 16 with its offset.
        kernels, room = (plan.launches[0].kernel for plan in self.plans(aligned=False)), self.device.max_argument_bytes
        needed = max(8 + sum(8 if dtype else 16 for _, dtype in kernel.parameters) for kernel in kernels)
        detail = f"their strides need {needed} bytes of arguments, over {room}; split the chain"
        return expect(needed <= room, Reason.POST_OPS, detail)

    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        if work.real is DataType.F64 and not self.device.has_f64:  # the checks allow that only where f32 will do
            work = work.computed_in(DataType.F32)
        tuning = tuning_for(self.device, work)
        if isinstance(work.program, Map):
            for box in boxes_of(work):
                starts_aligned = not any(offset % MAX_ACCESS_BYTES for _, offset in box.work.sources.values())
                is_general = work.is_minor or not self.is_tuned
                yield elementwise_plan(box, tuning, aligned=aligned and starts_aligned, is_general=is_general)
        else:
            tiler = Tiler(work, tuning, aligned)
            yield row_plan(tiler, self.tiling(tiler) if work is self.work or not self.is_tuned else tiler.best())


class Rows(GpuStrategy):
    """The row stays in the registers of a few lanes, a sub-group, a work-group or a cluster."""

    strategy = "rows"

    def checks(self) -> Checks:
        yield self.expect_contiguous_axis()
        tiler = Tiler(self.work, tuning_for(self.device, self.work), aligned=True)
        length, longest = self.geometry.length, tiler.longest_resident_row
        yield expect(length <= longest, Reason.SHAPE, f"a row has {length} elements but registers hold {longest}")
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        return tiler.resident_rows()


class Long(GpuStrategy):
    """Steps along a row of any length. A few long rows are split over many work-groups."""

    strategy = "long"

    def checks(self) -> Checks:
        yield self.expect_contiguous_axis()
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        return tiler.streamed_rows()


class Columns(GpuStrategy):
    """A strided axis. Neighbouring items take neighbouring columns, so accesses coalesce."""

    strategy = "columns"

    def checks(self) -> Checks:
        yield self.expect_contiguous_batch()
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        return tiler.columns()


class Elementwise(GpuStrategy):
    """Wide packs wherever an operand's strides allow them, and transpositions in registers."""

    strategy = "elementwise"


class Ref(GpuStrategy):
    """One element at a time, for any strides."""

    strategy, is_tuned = "ref:any", False

    def tiling(self, tiler: Tiler) -> Tiling:
        return tiler.single_elements()


STRATEGIES: dict[Kernels, tuple[type[Strategy], ...]] = {
    Kernels.ELEMENTWISE: (Elementwise, Ref),
    Kernels.ROWS: (Rows, Long, Columns, Ref),
    Kernels.REDUCTION: (Rows, Long, Columns, Ref),
}
"""Best first, and the reference last."""
