"""From a sampler's pass to its kernel, scratch memory and threads."""

from primlet.core.device_info import DeviceInfo
from primlet.core.plan import Plan
from primlet.kernels.cpu.sampler import VectorSampler, sampler
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.operands import Access, Operand
from primlet.kernels.sampler.team import gains_from_pool
from primlet.pd.cpu.plans import jit_plan
from primlet.pd.cpu.tilings import most_threads
from primlet.pd.passes import Pass

_ROW_PASSES = 4
"""About what a row costs, in softmaxes."""


def sampler_plan(work: Pass, device: DeviceInfo) -> Plan:
    (batch, (along,)), rows, lanes = work.geometry, work.geometry.rows, device.vector_bytes // work.real.size
    accesses = {0: Access.UNIFORM, 1: Access.PACKED}
    operands = tuple(
        Operand(name, desc.dtype, accesses.get(along.strides[name], Access.STRIDED))
        for name, desc in work.tensors.items()
    )
    # A register of random blocks serves four registers of tokens.
    has_pool = gains_from_pool(work.sampler, along.extent)
    constants = VectorSampler(work.sampler, operands, len(batch), WORDS * lanes, has_pool)
    return jit_plan(
        work,
        sampler,
        constants,
        (*batch, along),
        {"length": along.extent},
        rows,
        most_threads=most_threads(_ROW_PASSES * rows * (along.extent // lanes + constants.lanes)),
        scratch_bytes=constants.scratch_bytes(along.extent, work.real),
    )
