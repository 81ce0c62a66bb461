"""The kernel families of the GPU engines: which layouts each takes, and how it is tiled."""

from collections.abc import Iterator
from typing import ClassVar

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, Plan
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.program import Map
from primlet.pd.arrangement import arranged
from primlet.pd.boxes import boxes_of
from primlet.pd.gpu.blocks import block_sizes, unblocked
from primlet.pd.gpu.columns import column_tiling
from primlet.pd.gpu.elementwise import elementwise_plan
from primlet.pd.gpu.plans import best_tiling, row_plan
from primlet.pd.gpu.rows import longest_resident_row, resident_rows, single_elements, streamed_rows
from primlet.pd.gpu.sampler import sampler_plan
from primlet.pd.gpu.summing import suits_summing, summing_plans, summing_tiler
from primlet.pd.gpu.tiler import Tiler
from primlet.pd.gpu.tuning import Tuning, tuning_for
from primlet.pd.passes import Pass
from primlet.pd.strategy import Strategy
from primlet.pd.validation import MAX_GPU_EXTENT, Checks, Fault, Kernels, expect
from primlet.verbose.reasons import Reason


class GpuStrategy(Strategy):
    strategy: ClassVar[str]
    keeps_rows: ClassVar[bool] = True
    """Whether rows stay in registers if they fit."""

    @property
    def name(self) -> str:
        return f"{self.device.compiler}:{self.strategy}"

    def tiling(self, tiler: Tiler) -> Tiling:
        """For the main pass, if it has rows."""
        return best_tiling(tiler)

    def checks(self) -> Checks:
        yield self.expect_room_for_arguments()

    def can_sum(self, work: Pass) -> bool:
        return self.keeps_rows and suits_summing(work, tuning_for(self.device, work))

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
                is_general = work.is_minor or self.is_reference
                yield elementwise_plan(box, tuning, aligned=aligned and starts_aligned, is_general=is_general)
        elif work.summed:
            yield from summing_plans(work, tuning, self.problem.workspace_bytes, aligned=aligned)
        else:
            choose = self.tiling if work is self.work or self.is_reference else best_tiling
            yield row_plan(self.tiler(work, tuning, aligned=aligned), choose)

    def tiler(self, work: Pass, tuning: Tuning, *, aligned: bool) -> Tiler:
        if work.summed:
            return summing_tiler(work, tuning, aligned=aligned)
        return Tiler(work, arranged(work), tuning, aligned)


class Rows(GpuStrategy):
    """The row stays in the registers of a few lanes, a sub-group, a work-group or a cluster."""

    strategy = "rows"

    def checks(self) -> Checks:
        yield self.expect_contiguous_axis()
        tiler = self.tiler(self.work, tuning_for(self.device, self.work), aligned=True)
        length, longest = self.geometry.length, longest_resident_row(tiler)
        yield expect(length <= longest, Reason.SHAPE, f"a row has {length} elements but registers hold {longest}")
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        return column_tiling(tiler) if tiler.goes_across else resident_rows(tiler)


class Long(GpuStrategy):
    """Steps along a row of any length. A few long rows are split over many work-groups."""

    strategy, keeps_rows = "long", False

    def checks(self) -> Checks:
        yield self.expect_contiguous_axis()
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        return column_tiling(tiler) if tiler.goes_across else streamed_rows(tiler)


class Columns(GpuStrategy):
    """A strided axis. Neighbouring items take neighbouring columns, so accesses coalesce."""

    strategy = "columns"

    def checks(self) -> Checks:
        yield self.expect_contiguous_batch()
        yield self.expect_room_for_arguments()

    def tiling(self, tiler: Tiler) -> Tiling:
        """With a broadcast axis, one row alone would be `Strided`'s, so both must choose alike."""
        return best_tiling(tiler) if tiler.work.is_invariant else column_tiling(tiler)


class Strided(GpuStrategy):
    """Any strides. Neighbouring items go along or across the rows, whichever has the smaller steps."""

    strategy = "strided"


class Blocked(GpuStrategy):
    """Layouts such as nChw16c. Each block is one more dimension to the other families' kernels."""

    strategy, keeps_rows = "blocked", False

    def checks(self) -> Checks:
        ways = max(len(block_sizes(work, dim)) for work in self.passes for dim in range(len(work.dims)))
        tags = ", ".join(desc.tag for desc in self.tensors.values())
        detail = f"the tensors are {tags} but must have blocks, the same in each dimension"
        yield expect(ways == 1, Reason.TAG.format(self.first_input), detail)
        for work in self.passes:  # no kernel would reach such an output's padding
            yield self.expect_plain(work.output, reason=Reason.TAG) if work.program.reduces else None
        yield self.expect_room_for_arguments()

    def tiler(self, work: Pass, tuning: Tuning, *, aligned: bool) -> Tiler:
        work, geometry, padding = unblocked(work)
        return Tiler(work, geometry, tuning, aligned, padding)


class Elementwise(GpuStrategy):
    """Wide packs wherever an operand's strides allow them, and transpositions in registers."""

    strategy = "elementwise"


class Ref(GpuStrategy):
    """One element at a time, for any strides."""

    strategy, is_reference, keeps_rows = "ref:any", True, False

    def tiling(self, tiler: Tiler) -> Tiling:
        return single_elements(tiler)


class Sampler(GpuStrategy):
    """A work-group sweeps each row a few times. With top-k it soon goes on in local memory."""

    strategy = "sampler"

    def checks(self) -> Checks:
        rows = self.geometry.rows
        yield expect(rows <= MAX_GPU_EXTENT, Reason.SHAPE, f"there are {rows} rows, over {MAX_GPU_EXTENT}")
        yield self.expect_room_for_arguments()

    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        yield sampler_plan(work, tuning_for(self.device, work), aligned=aligned, is_reference=self.is_reference)


class SamplerRef(Sampler):
    """One element at a time, and every search sweeps the whole row."""

    strategy, is_reference = "ref:any", True


STRATEGIES: dict[Kernels, tuple[type[Strategy], ...]] = {
    Kernels.ELEMENTWISE: (Elementwise, Ref),
    Kernels.ROWS: (Rows, Long, Columns, Strided, Ref),
    Kernels.BLOCKS: (Blocked,),
    Kernels.REDUCTION: (Rows, Long, Columns, Strided, Ref),
    Kernels.SAMPLING: (Sampler, SamplerRef),
}
"""Best first, and the reference last."""
