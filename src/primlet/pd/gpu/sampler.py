"""From a sampler's pass to its launch."""

from primlet.core.plan import MAX_ACCESS_BYTES, KernelSpec, Launch, Plan
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.gpu.sampler import GroupSampler, sampler
from primlet.kernels.operands import Access
from primlet.kernels.sampler.team import PARTS, gains_from_pool
from primlet.pd.geometry import divide_up
from primlet.pd.gpu.plans import alignment, geometry_arguments, operands_of
from primlet.pd.gpu.tuning import Tuning
from primlet.pd.passes import Pass

_WIDEST_PACK = 8
_GROUP_GROWTH = 8
"""From one size class to the next. There are few, since each costs a long compile."""


def sampler_plan(work: Pass, tuning: Tuning, *, aligned: bool, is_reference: bool) -> Plan:
    """The reference takes single elements, and has no pool."""
    geometry, source = work.geometry, work.tensors[work.inputs[0]]
    width = 1 if is_reference else max(WORDS, min(_WIDEST_PACK, MAX_ACCESS_BYTES // source.dtype.size))
    packs = 1 if is_reference else max(1, tuning.sampled_values * 4 // work.real.size // width)
    group_size, largest = tuning.sub_group_size, min(PARTS, tuning.max_group_size, tuning.streamed_group_size)
    while group_size < min(largest, divide_up(geometry.length, width * packs * 2)):
        group_size = min(group_size * _GROUP_GROWTH, largest)
    is_ragged = geometry.length % width != 0

    def access(name: str) -> Access:
        along, batch = geometry.axis[0].strides[name], (dim.strides[name] for dim in geometry.batch)
        if along == 0:
            return Access.UNIFORM
        is_packed = aligned and not is_ragged and along == 1 and not any(stride % width for stride in batch)
        return Access.PACKED if is_packed else Access.GUARDED

    operands = operands_of(work, geometry, list(map(access, work.tensors)), "axis")
    has_pool = not is_reference and gains_from_pool(work.sampler, geometry.length)
    sizes = group_size, tuning.sub_group_size
    constants = GroupSampler(work.sampler, operands, *sizes, width, packs, is_ragged, has_pool, tuning.hardware_exp)
    kernel = KernelSpec(sampler, constants, work.real, (*operands.parameters(), *work.number_parameters), *sizes)
    alignments = tuple(alignment(operands[name], width) for name in work.operands)
    return work.plan((Launch(kernel, geometry.rows),), geometry_arguments(geometry), alignments=alignments)
