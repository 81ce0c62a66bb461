"""Triton kernels that overlap their neighbours on a stream, through programmatic dependent launch."""

import triton
import triton.language as tl


@triton.jit
def slow_store(target, value, rounds):
    tl.extra.cuda.gdc_launch_dependents()
    total = tl.load(target)
    for _ in range(rounds):
        total = tl.sin(total)
    tl.store(target, value + tl.where(total > 2, 1.0, 0.0))


@triton.jit
def early_copy(source, target):
    """It reads before it waits, which is right for all but what the kernel just before it writes."""
    value = tl.load(source)
    tl.extra.cuda.gdc_wait()
    tl.store(target, value)
