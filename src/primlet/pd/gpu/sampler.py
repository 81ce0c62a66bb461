"""From a sampler's pass to its launch."""

from dataclasses import replace

from primlet.core.data_types import DataType
from primlet.core.plan import MAX_ACCESS_BYTES, KernelSpec, Launch, Plan
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.gpu.sampler import GroupSampler, sampler
from primlet.kernels.operands import Access
from primlet.kernels.sampler.team import PARTS, gains_from_pool
from primlet.pd.gpu.plans import alignment, geometry_arguments, operands_of
from primlet.pd.gpu.tuning import Tuning
from primlet.pd.passes import Pass

_WIDEST_PACK = 8
_TURNS, _GROUP_GROWTH = 2, 8
"""A row that would take more turns gets a group this much larger. Each size costs a long compile, so there are few."""


def sampler_plan(work: Pass, tuning: Tuning, *, aligned: bool, is_reference: bool) -> Plan:
    """The reference takes single elements, and has no pool."""
    length, clusters = work.geometry.length, tuning.clusters
    group_size, largest = tuning.sub_group_size, min(PARTS, tuning.max_group_size, tuning.streamed_group_size)
    while group_size < largest and length > _TURNS * group_size * tuning.sampled_values:
        group_size = min(group_size * _GROUP_GROWTH, largest)
    plan = _plan(work, tuning, group_size, 1, aligned=aligned, is_reference=is_reference)
    if is_reference or not clusters or length < clusters.from_length or work.real is DataType.F64:
        return plan
    groups = min(clusters.sampling_groups, clusters.most_groups)
    clustered = _plan(work, tuning, groups * clusters.sampling_group_size, groups, aligned=aligned, is_reference=False)
    return replace(clustered, without_clusters=plan)


def _plan(work: Pass, tuning: Tuning, group_size: int, cluster_size: int, *, aligned: bool, is_reference: bool) -> Plan:
    geometry, source = work.geometry, work.tensors[work.inputs[0]]
    width = 1 if is_reference else max(WORDS, min(_WIDEST_PACK, MAX_ACCESS_BYTES // source.dtype.size))
    packs = 1 if is_reference else max(1, tuning.sampled_values * DataType.F32.size // work.real.size // width)
    is_ragged = geometry.length % width != 0

    def access(name: str) -> Access:
        along, batch = geometry.axis[0].strides[name], (dim.strides[name] for dim in geometry.batch)
        if along == 0:
            return Access.UNIFORM
        is_packed = aligned and not is_ragged and along == 1 and not any(stride % width for stride in batch)
        return Access.PACKED if is_packed else Access.GUARDED

    operands = operands_of(work, geometry, list(map(access, work.tensors)), "axis")
    has_pool = not is_reference and gains_from_pool(work.sampler, geometry.length)
    sizes = group_size, tuning.sub_group_size, cluster_size
    constants = GroupSampler(work.sampler, operands, *sizes, width, packs, is_ragged, has_pool, tuning.hardware_exp)
    kernel = KernelSpec(sampler, constants, work.real, (*operands.parameters(), *work.number_parameters), *sizes)
    alignments = tuple(alignment(operands[name], width) for name in work.operands)
    return work.plan((Launch(kernel, geometry.rows),), geometry_arguments(geometry), alignments=alignments)
