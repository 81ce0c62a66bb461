"""Hardware that is described and not present, from its vendor's published properties."""

import copy
import functools
from dataclasses import replace

import primlet as pl
from primlet.engines.cpu.isa import best_level, host_levels
from primlet.engines.cpu.runtime import CpuRuntime
from primlet.engines.engine import runtime_of

ARC_A = pl.DeviceInfo(
    engine="sycl",
    name="Arc A770",
    kind="gpu",
    has_f64=False,
    compute_units=512,
    sub_group_sizes=(8, 16, 32),
    max_group_size=1024,
    max_argument_bytes=2048,
    compiler="dpex",
    has_bf16_rounding=True,
    has_cache_controls=True,
)
IRIS_XE = replace(
    ARC_A, name="Iris Xe", compute_units=96, max_group_size=512, has_bf16_rounding=False, has_cache_controls=False
)
METEOR_LAKE = replace(ARC_A, name="Meteor Lake", has_f64=True, compute_units=128, has_bf16_rounding=False)
ARC_B = replace(ARC_A, name="Arc B580", has_f64=True, compute_units=160, sub_group_sizes=(16, 32))
MAX = replace(ARC_B, name="Max 1550", compute_units=512)
INTEL_GPUS = (IRIS_XE, METEOR_LAKE, ARC_A, ARC_B, MAX)

A100 = pl.DeviceInfo(
    engine="cuda",
    name="A100",
    kind="gpu",
    compute_units=108,
    sub_group_sizes=(32,),
    max_group_size=1024,
    max_argument_bytes=4096,
    compiler="cuda",
)
H100 = replace(A100, name="H100", compute_units=132, max_cluster_size=16)
RTX_5070 = replace(A100, name="RTX 5070", compute_units=48, max_cluster_size=8)
NVIDIA_GPUS = (A100, H100, RTX_5070)


def described(device):
    """An engine that dispatches as `device` would. It is for descriptors only, and cannot run them."""
    runtime = CpuRuntime()
    runtime.name, runtime.device = f"{device.engine}:{device.kind}", device
    return pl.Engine(runtime)


@functools.cache
def weaker_cpu_engines():
    """By name: the cpu engine at each instruction set that this machine has below the one in use."""
    levels = host_levels()
    weaker = levels[: levels.index(best_level())] if levels else []
    return {f"cpu:{isa.name}": pl.Engine(CpuRuntime(isa)) for isa in weaker}


def configured_as(engine, device, compiler=None):
    """`engine`, planning as `device` would and running those plans on its own hardware. It keeps its compiler."""
    runtime = copy.copy(runtime_of(engine))
    runtime.device = replace(device, compiler=compiler or runtime.device.compiler)
    return pl.Engine(runtime)
