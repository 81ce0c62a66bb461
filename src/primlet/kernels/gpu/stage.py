"""Short rows and narrow slabs pass through local memory, so that device memory sees only wide, coalesced accesses.

A *slab* is the rows that interleave along a strided axis. A group's rows or slabs lie end to end, and are copied as one
stretch whatever their shape. Only the elements at its ends, which may not fill a pack, go singly. This is traced code.
"""

from collections.abc import Iterator, Sequence

from primlet.core.data_types import DataType
from primlet.core.ops import Pointer, Value
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.gpu.work_item import WorkItem
from primlet.kernels.operands import Operand

_WORD = DataType.U32
_WORDS_PER_PACK = MAX_ACCESS_BYTES // _WORD.size


def reserve(item: WorkItem, operand: Operand) -> None:
    """A stretch lies as far from a pack's boundary in local memory as it does in the tensor."""
    byte_count = _capacity(item) * operand.dtype.size + MAX_ACCESS_BYTES * item.tiling.trimmed
    item.buffers[operand.name] = item.math.local_memory(byte_count).advanced(_skew(item, operand), operand.dtype)


def fill(item: WorkItem, operands: Sequence[Operand]) -> None:
    math = item.math
    for operand in operands:
        reserve(item, operand)
    loaded = [
        (local, present, dtype, remote.request(dtype, count, present))
        for operand in operands
        for local, remote, present, dtype, count in _accesses(item, operand)
    ]
    math.issue_loads(len(loaded))  # all are under way before the first is waited for
    while loaded:
        local, present, dtype, request = loaded.pop(0)
        _store_if(item, present, local, dtype, list(request))
    math.barrier()


def drain(item: WorkItem, operand: Operand) -> None:
    item.math.barrier()
    for local, remote, present, dtype, count in list(_accesses(item, operand)):
        with item.math.when(present):
            remote.store(dtype, local.load(dtype, count))


def element(item: WorkItem, operand: Operand, row: Value, position: Value) -> Pointer:
    own_row, length = item.math.convert(row - item.first_row, DataType.S32), item.call["length"]
    index = own_row * length + position
    if item.tiling.trimmed:
        columns = spacing(item)
        slab_row = own_row // columns * columns
        index = slab_row * length + position * columns + (own_row - slab_row)
    return item.buffers[operand.name].advanced(index, operand.dtype)


def spacing(item: WorkItem) -> Value:
    """How many elements apart a row's are."""
    if not item.tiling.trimmed:
        return 1
    return item.math.convert(item.operands.stride(item.call, item.operands.inputs[0], "axis"), DataType.S32)


def _store_if(item: WorkItem, present: Value, address: Pointer, dtype: DataType, values: Sequence[Value]) -> None:
    with item.math.when(present):
        address.store(dtype, values)


def _capacity(item: WorkItem) -> int:
    return item.tiling.rows_per_group * item.tiling.step_length


def _start(item: WorkItem) -> Value:
    return item.math.convert(item.first_row, DataType.S64) * item.call["length"]


def _skew(item: WorkItem, operand: Operand) -> Value:
    """A group that is not trimmed has so many rows that it starts on a pack's boundary."""
    width = MAX_ACCESS_BYTES // operand.dtype.size
    return item.math.convert(_start(item), DataType.S32) & (width - 1) if item.tiling.trimmed else 0


def _accesses(item: WorkItem, operand: Operand) -> Iterator[tuple[Pointer, Pointer, Value, DataType, int]]:
    """The item's part of the copy: each access's two addresses, whether it is present, and what it moves."""
    math, dtype, width = item.math, operand.dtype, MAX_ACCESS_BYTES // operand.dtype.size
    local, remote = item.buffers[operand.name], item.call[operand.name].advanced(_start(item), dtype)
    count = math.convert(math.minimum(item.stop_row - item.first_row, item.tiling.rows_per_group), DataType.S32)
    count *= item.call["length"]
    number = math.convert(item.number, DataType.S32)
    head = math.minimum(-_skew(item, operand) & (width - 1), count) if item.tiling.trimmed else 0

    first = number * width + head
    own_local, own_remote, room = local.advanced(first, dtype), remote.advanced(first, dtype), count - first
    for skipped in range(0, _capacity(item), item.tiling.group_size * width):
        is_present = room >= skipped + width
        yield (
            own_local.advanced(skipped, dtype),
            own_remote.advanced(skipped, dtype),
            is_present,
            _WORD,
            _WORDS_PER_PACK,
        )

    edge = math.where(number < head, number, number + ((count - head) & -width))
    yield local.advanced(edge, dtype), remote.advanced(edge, dtype), edge < count, dtype, 1
