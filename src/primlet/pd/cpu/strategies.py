"""The kernel families of the `cpu` engine: which layouts each takes, and how it is tiled."""

from collections.abc import Iterator
from dataclasses import replace

from primlet.core.format_tags import Block
from primlet.core.once import cached_property
from primlet.core.plan import KernelSpec, Launch, Plan
from primlet.kernels.program import Map, RowProgram
from primlet.kernels.ref.blocks import Layouts
from primlet.kernels.ref.kernels import Reference, reference
from primlet.kernels.ref.sampler import SortingSampler, sorting_sampler
from primlet.pd.arrangement import MANY_ROWS
from primlet.pd.boxes import boxes_of
from primlet.pd.cpu.elementwise import elementwise_plan
from primlet.pd.cpu.plans import plain_tiling, row_plan, summed_segments
from primlet.pd.cpu.sampler import sampler_plan
from primlet.pd.cpu.tilings import Blocking, Tiler
from primlet.pd.geometry import Dim, Geometry, fold
from primlet.pd.partial_sums import PartialSums, is_shared_by_all_rows
from primlet.pd.passes import Pass
from primlet.pd.strategy import Strategy
from primlet.pd.validation import Checks, Fault, Kernels, expect
from primlet.verbose.reasons import Reason

_MOST_SUMMED_BYTES = 1 << 20
"""Of each thread's running sums of one output. Beyond the second cache they cost as much as a pass of their own."""


class _Jit(Strategy):
    def expect_vectors(self) -> Fault | None:
        return expect(self.device.vector_bytes, Reason.ISA, f"{self.device.name} has neither SSE4.2 nor NEON")

    def checks(self) -> Checks:
        yield self.expect_vectors()

    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        if isinstance(work.program, Map):
            yield from (elementwise_plan(box, self.device) for box in boxes_of(work))
        elif work.summed:  # a kernel's units are then its pieces, whose number does not depend on the partial sums
            partial = PartialSums(work, self.row_plan(work).launches[0].groups, self.problem.workspace_bytes)
            yield partial.reserved_by(self.row_plan(partial.writer))
            yield self.row_plan(partial.total)
        else:
            yield self.row_plan(work)

    def can_sum(self, work: Pass) -> bool:
        if any(desc.blocks for desc in work.tensors.values()) or not is_shared_by_all_rows(work):
            return False
        tiler, size_class = plain_tiling(work, self.device)
        return summed_segments(tiler, size_class) * size_class.tiling.lanes * work.real.size <= _MOST_SUMMED_BYTES

    def row_plan(self, work: Pass) -> Plan:
        return row_plan(*plain_tiling(work, self.device))


class Elementwise(_Jit):
    """Vectors along the output, and transpositions in registers."""

    name = "jit:elementwise"


class Reduce(_Jit):
    """One result for each row, along or across them as the strides suggest."""

    name = "jit:reduce"


class Rows(_Jit):
    """A contiguous axis. Short rows stay in registers, several at a time, and long ones go by blocks."""

    name = "jit:rows"

    def checks(self) -> Checks:
        yield self.expect_vectors()
        yield self.expect_plain(reason=Reason.TAG)
        yield self.expect_contiguous_axis()


class Columns(_Jit):
    """A strided axis. The lanes of a vector take neighbouring columns."""

    name = "jit:columns"

    def checks(self) -> Checks:
        yield self.expect_vectors()
        yield self.expect_plain(reason=Reason.TAG)
        yield self.expect_contiguous_batch()


class Strided(_Jit):
    """Any strides. Vectors are put together element by element, along the dimension with the smaller steps."""

    name = "jit:strided"

    def checks(self) -> Checks:
        yield self.expect_vectors()
        yield self.expect_plain(reason=Reason.TAG)


class Blocked(_Jit):
    """Layouts with one block, such as nChw16c. Vectors run along the block, whether or not that is the axis."""

    name = "jit:blocked"

    @cached_property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(block for desc in self.work.tensors.values() for block in desc.blocks))

    @cached_property
    def unblocked(self) -> Geometry:
        """The geometry of the other dimensions."""
        dims = tuple(1 if dim == self.blocks[0].dim else extent for dim, extent in enumerate(self.work.dims))
        return fold(dims, self.work.axes, self.work.tensors)

    def checks(self) -> Checks:
        yield self.expect_vectors()
        work, bad_tag = self.work, Reason.TAG.format(self.first_input)
        tags = ", ".join(desc.tag for desc in work.tensors.values())
        has_one = len(self.blocks) == 1 and all(len(desc.blocks) <= 1 for desc in work.tensors.values())
        yield expect(has_one, bad_tag, f"the tensors are {tags} but must have one block, the same")
        size, dim = self.blocks[0]
        for name in work.outputs:
            detail = f"{name} is {work.tensors[name].tag}, which has no room for the other tensors' padding"
            yield expect(work.tensors[name].blocks or not work.dims[dim] % size, Reason.TAG.format(name), detail)
        ends_in_padding = dim in work.axes and work.dims[dim] % size
        detail = f"the axis has {work.dims[dim]} elements but must fill its blocks of {size}"
        yield expect(not ends_in_padding or work.formula.padding is not None, bad_tag, detail)
        detail = "the gradient of a weight or a broadcast bias is summed over plain tensors only"
        yield expect(sum(not each.is_minor for each in self.passes) == 1, bad_tag, detail)
        detail = f"the strides do not let axes {work.axes} merge into one"
        yield self.expect_layout(len(self.unblocked.axis) == 1, detail)
        detail = f"the blocked dimension {dim} cannot merge with the rest of axes {work.axes}"
        yield self.expect_layout(dim not in work.axes or self.unblocked.length == 1, detail)

    def row_plan(self, work: Pass) -> Plan:
        (size, dim), (batch, axis) = self.blocks[0], self.unblocked
        extent = work.dims[dim]
        strides = {name: desc.strides[dim] * (desc.dims[dim] == extent) for name, desc in work.tensors.items()}
        padded = Dim(extent + -extent % size, strides)
        geometry = Geometry(batch, (padded,)) if dim in work.axes else Geometry((*batch, padded), axis)
        tiler = Tiler(work, geometry, self.device, Blocking(size, extent))
        long_line = geometry.batch[-1]._replace(extent=MANY_ROWS)
        in_any_batch = replace(tiler, geometry=Geometry((long_line,), geometry.axis))
        if dim not in work.axes:
            return row_plan(tiler, tiler.fitted(in_any_batch.across()) if work.is_invariant else tiler.across())
        return row_plan(tiler, tiler.fitted((in_any_batch if work.is_invariant else tiler).rows()))


class Sampler(_Jit):
    """A thread puts a row's logits side by side, and sweeps them a few times."""

    name = "jit:sampler"

    def row_plan(self, work: Pass) -> Plan:
        return sampler_plan(work, self.device)


class Ref(Strategy):
    """NumPy, for every layout."""

    name, is_reference = "ref:any", True

    def checks(self) -> Checks:
        detail = "BATCH_INVARIANT is set, but NumPy does not promise the same bits for every size of array"
        yield expect(not any(work.is_invariant for work in self.problem.passes), Reason.ATTR, detail)

    def plans_for(self, work: Pass, *, aligned: bool) -> Iterator[Plan]:
        layouts = Layouts(work.dims, work.axes, tuple(work.tensors.items()), work.outputs)
        yield work.plan((Launch(self.kernel(work, layouts)),), {})

    def kernel(self, work: Pass, layouts: Layouts) -> KernelSpec:
        assert isinstance(work.program, Map | RowProgram)
        return KernelSpec(reference, Reference(work.program, work.inputs, work.output, layouts), work.real, ())


class SamplerRef(Ref):
    """NumPy, with a sort."""

    def kernel(self, work: Pass, layouts: Layouts) -> KernelSpec:
        return KernelSpec(sorting_sampler, SortingSampler(work.sampler, layouts), work.real, ())


STRATEGIES: dict[Kernels, tuple[type[Strategy], ...]] = {
    Kernels.ELEMENTWISE: (Elementwise, Ref),
    Kernels.ROWS: (Rows, Columns, Strided, Ref),
    Kernels.ROWS_AND_BLOCKS: (Rows, Columns, Strided, Blocked, Ref),
    Kernels.REDUCTION: (Reduce, Ref),
    Kernels.SAMPLING: (Sampler, SamplerRef),
}
"""Best first, and the reference last."""
