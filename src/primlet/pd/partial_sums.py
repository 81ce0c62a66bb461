"""Outputs that all rows share, such as a weight's gradient.

The main pass leaves a bounded number of partial sums in the workspace, and a small pass adds those up. Which rows go
into which sum follows from the problem and the device alone, so the result is repeatable.
"""

from dataclasses import dataclass, replace

from primlet.core.memory_desc import MemoryDesc
from primlet.core.plan import WORKSPACE, Plan, Source
from primlet.core.vector_ops import CACHE_LINE
from primlet.kernels.formulas.rows import Totals
from primlet.kernels.program import RowProgram
from primlet.pd.geometry import Dim, Geometry
from primlet.pd.passes import Pass


def is_shared_by_all_rows(work: Pass) -> bool:
    """Whether each summed output is one row, whose elements are evenly spaced."""
    batch, axis = work.geometry
    is_one_row = not any(dim.strides[name] for dim in batch for name in work.summed)
    return is_one_row and len(axis) == 1 and all(axis[0].strides[name] for name in work.summed)


@dataclass(frozen=True)
class PartialSums:
    work: Pass
    count: int
    """For each element of each summed output."""
    start: int
    """How many bytes of the workspace are taken already."""
    across: bool = False
    """Whether an element's partial sums lie side by side."""

    @property
    def writer(self) -> Pass:
        """The main pass. Its summed outputs are now the partial sums."""
        work = self.work
        tensors = {name: work.tensors[name].with_dtype(work.real) for name in work.summed}
        return replace(work, tensors={**work.tensors, **tensors}, sources={**work.sources, **self._sources})

    def geometry(self, geometry: Geometry) -> Geometry:
        """The writer's, in which each of the first `count` rows has one set of partial sums."""
        (stride, along), batch = self._desc.strides, list[Dim]()

        def changed(dim: Dim, stride: int) -> Dim:
            return Dim(dim.extent, {**dim.strides, **dict.fromkeys(self.work.summed, stride)})

        for dim in reversed(geometry.batch):
            batch.insert(0, changed(dim, stride))
            stride *= dim.extent
        return Geometry(tuple(batch), (changed(geometry.axis[0], along),))

    @property
    def total(self) -> Pass:
        work, ((length, strides),), names = self.work, self.work.geometry.axis, self.work.summed
        sources = {f"partial {name}": source for name, source in self._sources.items()}
        outputs = {
            name: MemoryDesc((1, length), work.tensors[name].dtype, strides=(0, strides[name])) for name in names
        }
        program = RowProgram(Totals(names), ((),) * len(names), (), names[-1], (), names)
        tensors = dict.fromkeys(sources, self._desc) | outputs
        return Pass(
            program, self._desc.dims, (0,), tensors, tuple(sources), names, work.real, work.scalars, {}, sources
        )

    def reserved_by(self, plan: Plan) -> Plan:
        return replace(plan, workspace_bytes=self.start + len(self.work.summed) * self._spacing)

    @property
    def _desc(self) -> MemoryDesc:
        return MemoryDesc((self.count, self.work.geometry.length), self.work.real, "ba" if self.across else "ab")

    @property
    def _spacing(self) -> int:
        return self._desc.size + -self._desc.size % CACHE_LINE

    @property
    def _sources(self) -> dict[str, Source]:
        return {name: Source(WORKSPACE, self.start + at * self._spacing) for at, name in enumerate(self.work.summed)}
