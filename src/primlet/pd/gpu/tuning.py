"""How much of a device a kernel may use. A device gets its table by its properties, never by its name."""

from dataclasses import dataclass, replace

from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError
from primlet.kernels.program import Map
from primlet.pd.passes import Pass


@dataclass(frozen=True)
class Clusters:
    """Small work-groups with large tiles: several share a compute unit, so one loads while another stores."""

    most_groups: int
    from_length: int = 16385
    values_per_item: int = 64
    """Of each input."""
    group_size: int = 128
    """Groups grow beyond this only once the cluster has all that it can."""
    least_usable: float = 0.91
    """The share of the device that clusters of over two groups can fill. Each lies within one of its sections."""
    sampling_groups: int = 8
    sampling_group_size: int = 256
    """The sampler computes more than it reads, so a long row takes several compute units in any batch."""
    prefetch_bytes: int = 9 << 19
    """How far ahead of its own row a cluster asks for another. From twice this, rows are evicted before their turn."""


@dataclass(frozen=True)
class Tuning:
    sub_group_size: int
    pack_bytes: int
    """The widest access."""
    values_per_item: int
    """The f32 registers that an item spends on its tile when the row fits."""
    streamed_values: int
    """The same in a kernel that loops, which has more to keep besides."""
    summing_values: tuple[int, ...]
    """The elements of each input, in one that also sums over rows. It takes the first that holds a row, or for partial
    sums the last."""
    summing_load: float
    """How many items with that last tile the device holds at once, as a share of `busy_items`."""
    column_values: int
    """The same on a strided axis, where each value has an address of its own."""
    column_width: int
    """The most neighbouring columns that an item takes."""
    long_column_width: int
    """The same where a wider pack matters most: if it is transposed, or if a long column's line is not aligned."""
    group_size: int
    """For teams that are smaller than this."""
    max_group_size: int
    fewest_members: int
    """A team takes at least this many neighbouring packs at once, so that accesses cover whole cache lines."""
    busy_items: int
    """With fewer items than this the device idles, and long rows are split."""
    streamed_group_size: int
    """For a kernel that loops along a row."""
    reducing_group_size: int = 256
    """The same with one result for a row. Nothing is read twice, so small groups lose no cache hits."""
    max_column_group_size: int = 1024
    """For a loop down a column, where merging takes registers for each sub-group. One plain sum allows twice this."""
    hardware_exp: bool = True
    sampled_values: int = 8
    """The logits that an item of the sampler holds in one turn. Each has a weight and a random number beside it."""
    rows_per_item: int = 2
    """The most short rows that an item holds. More of them keep more loads in flight."""
    ragged_from_packs: int = 16
    """Shorter rows would spend too much on their edges, and take narrower packs instead."""
    staged_up_to: int = 0
    """The longest row that goes through local memory when wide packs do not divide it. Not for Intel's GPUs: a
    stage's tensor may be smaller than a pack, which `Pointer.load` forbids there."""
    staged_slabs_up_to: int = 1535
    """The same for the elements of a slab, which is the rows that interleave along a strided axis."""
    unpacked_lengths: range = range(0)
    """Odd rows of f32 that lose under 2% in single elements, whose sums have the same order at any address.

    A kernel that reads more than it writes loses as little on rows four times as long."""
    clusters: Clusters | None = None
    prefetches_turns: bool = False
    """Whether a kernel that makes partial sums over rows asks for its next turn's."""
    prefetch_bytes: int = 0
    """For a device that runs neighbouring groups one after another, so that no other group hides a load's latency."""


# No Intel GPU has timed these. They are the largest tiles that Intel's compiler keeps in registers.
_XE = Tuning(
    sub_group_size=16,
    pack_bytes=16,
    values_per_item=32,
    streamed_values=32,
    summing_values=(8,),
    summing_load=1.0,
    column_values=32,
    column_width=2,
    long_column_width=2,
    group_size=128,
    max_group_size=512,
    fewest_members=4,
    busy_items=0,
    streamed_group_size=512,
    max_column_group_size=256,
    ragged_from_packs=8,
)
_XE_SMALL_REGISTERS = replace(
    _XE,
    values_per_item=16,
    streamed_values=16,
    summing_values=(4,),
    column_values=8,
    column_width=1,
    long_column_width=1,
)
# Steps need registers of their own, so rows without any get larger tiles.
_XE_BARE = replace(
    _XE, values_per_item=48, rows_per_item=4, column_values=64, column_width=4, max_column_group_size=128
)
_XE_SMALL_REGISTERS_BARE = replace(_XE_SMALL_REGISTERS, values_per_item=32, column_values=16, column_width=2)
_ITEMS_PER_XE_UNIT = 8 * 16  # threads on a vector engine, times lanes

# The compiler turns a sub-group into one vector, so a pack is one element and a work-group is a loop on one core.
_CPU = Tuning(
    sub_group_size=16,
    pack_bytes=1,
    values_per_item=64,
    streamed_values=16,
    summing_values=(16,),
    summing_load=4.0,
    column_values=32,
    column_width=1,
    long_column_width=1,
    group_size=16,
    max_group_size=64,
    fewest_members=16,
    busy_items=64 * 16,  # a constant, so that results do not depend on the number of cores
    streamed_group_size=64,
    reducing_group_size=64,
    hardware_exp=False,
    rows_per_item=4,
    staged_slabs_up_to=0,
    prefetch_bytes=16 << 10,  # twice as fast past the caches, on a Zen 5
)

# Timed on an H100.
_NVIDIA = Tuning(
    sub_group_size=32,
    pack_bytes=16,
    values_per_item=32,
    streamed_values=32,
    summing_values=(8, 16, 40),
    summing_load=0.25,
    prefetches_turns=True,
    column_values=64,
    column_width=2,
    long_column_width=4,
    group_size=128,
    max_group_size=1024,
    fewest_members=8,
    busy_items=0,
    streamed_group_size=1024,
    rows_per_item=4,
    sampled_values=16,
    staged_up_to=128,
    unpacked_lengths=range(129, 2049),
)
_ITEMS_PER_MULTIPROCESSOR = 1024


def tuning_for(device: DeviceInfo, work: Pass) -> Tuning:
    if device.engine == "cuda":
        return replace(
            _NVIDIA,
            busy_items=device.compute_units * _ITEMS_PER_MULTIPROCESSOR,
            clusters=Clusters(device.max_cluster_size) if device.max_cluster_size > 1 else None,
        )
    if device.engine != "sycl":
        raise EngineError(f"the {device.engine} engine has no table in pd/gpu/tuning.py, so no kernel can be planned")
    if device.kind == "cpu":
        return _CPU
    table = _xe_table(device, work)
    return replace(
        table,
        max_group_size=min(table.max_group_size, device.max_group_size),
        busy_items=device.compute_units * _ITEMS_PER_XE_UNIT,
    )


def _xe_table(device: DeviceInfo, work: Pass) -> Tuning:
    # The generations that still offer 8 lanes have 4 KiB of registers for a sub-group, and later ones 8 KiB.
    table, bare = (_XE_SMALL_REGISTERS, _XE_SMALL_REGISTERS_BARE) if 8 in device.sub_group_sizes else (_XE, _XE_BARE)
    if work.program.steps or isinstance(work.program, Map):
        return table
    # Longer rows of f32 would need so many addresses at once that the compiler waited for each load in turn.
    is_narrow = all(work.tensors[name].dtype.size <= 2 for name in work.inputs)
    return bare if is_narrow else replace(bare, values_per_item=table.values_per_item)
