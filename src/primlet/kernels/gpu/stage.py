"""Short rows pass through local memory, so that device memory sees only wide, coalesced accesses.

A group's rows lie end to end, and are copied as one stretch whatever their length. Only the tensor's last elements,
which may not fill a pack, go singly. This is traced code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, Pointer, Value
from primlet.core.plan import MAX_ACCESS_BYTES
from primlet.kernels.gpu.tiling import Tiling
from primlet.kernels.operands import Operand

_WORD = DataType.U32
_WORDS_PER_PACK = MAX_ACCESS_BYTES // _WORD.size


@dataclass(frozen=True)
class Stage:
    math: DeviceMath
    call: Call
    tiling: Tiling
    first_row: Value
    item: Value
    buffers: dict[str, Pointer] = field(default_factory=dict)
    """The local copies, by operand."""

    def reserve(self, operands: Sequence[Operand]) -> None:
        for operand in operands:
            self.buffers[operand.name] = self.math.local_memory(self._capacity * operand.dtype.size)

    def fill(self, operands: Sequence[Operand]) -> None:
        self.reserve(operands)
        loaded = [
            (local, present, remote.load(_WORD, _WORDS_PER_PACK, present))
            for operand in operands
            for local, remote, present in self._packs(operand)
        ]
        self.math.issue_loads(len(loaded))  # all are under way before the first is waited for
        for local, present, words in loaded:
            with self.math.when(present):
                local.store(_WORD, words)
        for operand in operands:
            local, remote, present = self._leftover(operand)
            with self.math.when(present):
                local.store(operand.dtype, remote.load(operand.dtype, 1))
        self.math.barrier()

    def drain(self, operand: Operand) -> None:
        self.math.barrier()
        for local, remote, present in self._packs(operand):
            with self.math.when(present):
                remote.store(_WORD, local.load(_WORD, _WORDS_PER_PACK))
        local, remote, present = self._leftover(operand)
        with self.math.when(present):
            remote.store(operand.dtype, local.load(operand.dtype, 1))

    def element(self, operand: Operand, row: Value, position: Value) -> Pointer:
        own_row = self.math.convert(row - self.first_row, DataType.S32)
        return self.buffers[operand.name].advanced(own_row * self.call["length"] + position, operand.dtype)

    @property
    def _capacity(self) -> int:
        return self.tiling.rows_per_group * self.tiling.step_length

    def _count(self) -> Value:
        rows = self.math.minimum(self.call["rows"] - self.first_row, self.tiling.rows_per_group)
        return self.math.convert(rows, DataType.S32) * self.call["length"]

    def _pair(self, operand: Operand, index: Value) -> tuple[Pointer, Pointer]:
        """An element of the stretch, in local and in device memory."""
        start = self.math.convert(self.first_row, DataType.S64) * self.call["length"]
        remote = self.call[operand.name].advanced(start + index, operand.dtype)
        return self.buffers[operand.name].advanced(index, operand.dtype), remote

    def _packs(self, operand: Operand) -> Iterator[tuple[Pointer, Pointer, Value]]:
        width = MAX_ACCESS_BYTES // operand.dtype.size
        local, remote = self._pair(operand, self.item * width)
        room = self._count() - self.item * width
        for skipped in range(0, self._capacity, self.tiling.group_size * width):
            is_present = room >= skipped + width
            yield local.advanced(skipped, operand.dtype), remote.advanced(skipped, operand.dtype), is_present

    def _leftover(self, operand: Operand) -> tuple[Pointer, Pointer, Value]:
        count = self._count()
        index = count - count % (MAX_ACCESS_BYTES // operand.dtype.size) + self.item
        return *self._pair(operand, index), index < count
