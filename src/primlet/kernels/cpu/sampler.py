"""The sampler on a CPU. One thread takes a row, and its team is the lanes of one wide vector.

The row's logits are first put side by side in scratch memory, in the arithmetic's type and padded with -inf. So only
that step and the last know of strides, types and pre-ops, and no sweep has a tail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from primlet.core.data_types import DataType
from primlet.core.ops import Call, Value, Variable
from primlet.core.vector_ops import VectorOps
from primlet.kernels.cpu.cursor import Cursor
from primlet.kernels.cpu.spans import moved
from primlet.kernels.cpu.statistics import quick_exp
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.operands import Operand
from primlet.kernels.program import Sampler
from primlet.kernels.sampler import programs
from primlet.kernels.sampler.team import PARTS, POOL_SIZE, Merge, Pack

_TOKEN = DataType.S32


@dataclass(frozen=True)
class VectorSampler:
    program: Sampler
    operands: tuple[Operand, ...]
    """From the input to the output."""
    batch_rank: int
    lanes: int
    has_pool: bool

    @property
    def pool_room(self) -> int:
        """In entries. A vector can always be written after the last one."""
        return POOL_SIZE + 2 * self.lanes

    def scratch_bytes(self, length: int, real: DataType) -> int:
        """The pool's tokens, its logits, and then the row's."""
        return self.pool_room * (_TOKEN.size + real.size) + (length + self.lanes) * real.size


def sampler(ops: VectorOps, constants: VectorSampler) -> Callable[[Call], None]:
    def kernel(call: Call) -> None:
        operands, batch = {each.name: each for each in constants.operands}, range(constants.batch_rank)
        with ops.loop(call["first_unit"], call["stop_unit"]) as row:
            starts = moved(call, {name: call[name] for name in operands}, batch, row)
            programs.run(_Lanes(constants, Cursor(ops, call, operands, len(batch), starts)), constants.program)

    return kernel


@dataclass(frozen=True)
class _Array:
    """In scratch memory."""

    ops: VectorOps
    address: Value
    dtype: DataType

    def load(self, index: Value, count: int) -> Value:
        return self.ops.load(self.address + index * self.dtype.size, self.dtype, count)

    def store(self, index: Value, value: Value) -> None:
        self.ops.store(self.address + index * self.dtype.size, value)


class _Lanes:
    """The `Team`, and the `Tokens` of its row. Making one stages the logits."""

    def __init__(self, constants: VectorSampler, start: Cursor) -> None:
        ops, room = start.ops, constants.pool_room
        self.math, self.call, self.row_site, self.row = ops, start.call, start, self
        self.arrays, self.lanes = tuple(start.operands), constants.lanes
        pool_tokens = _Array(ops, self.call["scratch"], _TOKEN)
        pool_logits = _Array(ops, pool_tokens.address + room * _TOKEN.size, ops.real)
        self.logits = _Array(ops, pool_logits.address + room * ops.real.size, ops.real)
        self.pool = _Pool(self, pool_logits, pool_tokens) if constants.has_pool else None

        def stage(position: Value, cursor: Cursor) -> None:
            cursor.prefetch(constants.operands[:1])
            steps, values = constants.program.steps, cursor.read(self.arrays[0])
            self.logits.store(position, *apply_steps(ops, steps, values, self.call, cursor))

        self._along_row(stage)
        self.logits.store(self.call["length"], self.repeated(-inf))

    @contextmanager
    def sweep(self) -> Iterator[Pack]:
        with self.math.loop(0, self.call["length"], self.lanes) as position:
            yield Pack([self.logits.load(position, self.lanes)], [self._tokens(position, self.lanes)], self.row_site)

    def exp(self, x: Value) -> Value:
        return quick_exp(self.math, x)

    def own(self, initial: Value) -> Variable:
        return self.math.variable(self.repeated(initial))

    def any(self, condition: Value) -> Value:
        return self.math.any(condition)

    def merged(self, *pairs: tuple[Merge, Value]) -> list[Value]:
        def halved(merge: Merge, vector: Value) -> Value:
            return halved(merge, merge(*self.math.split(vector, 2))) if self.math.lanes(vector) > 1 else vector

        return [halved(*pair) for pair in pairs]

    def write_token(self, token: Value) -> None:
        output = self.row_site.operands[self.arrays[-1]]
        self.math.store(self.row_site.addresses[output.name], self.math.convert(token, output.dtype))

    def write_row(self, result: Callable[[Value, Value], Value]) -> None:
        def write(position: Value, cursor: Cursor) -> None:
            logits, tokens = self.logits.load(position, cursor.lanes), self._tokens(position, cursor.lanes)
            cursor.write(self.arrays[-1], [result(logits, tokens)])

        self._along_row(write)

    def repeated(self, number: Value) -> Value:
        return self.math.shuffle([self.math.convert(number, self.math.real)], [0] * self.lanes)

    def _along_row(self, visit: Callable[[Value, Cursor], None]) -> None:
        """Whole vectors, and then single elements."""
        length, start = self.call["length"], self.row_site
        whole = length - length % self.lanes
        for first, stop, lanes in (0, whole, self.lanes), (whole, length, 1):
            with self.math.loop(first, stop, lanes) as position:
                visit(position, start.moved(start.dim, position, lanes))

    def _tokens(self, position: Value, lanes: int) -> Value:
        return self.math.vector(range(lanes), _TOKEN) + self.math.convert(position, _TOKEN)


class _Pool:
    def __init__(self, team: _Lanes, logits: _Array, tokens: _Array) -> None:
        self._team, self._logits, self._tokens = team, logits, tokens
        zero = team.math.convert(0, DataType.S64)
        self._count, self._next_part = team.math.variable(zero), team.math.variable(zero)

    @contextmanager
    def sweep(self) -> Iterator[Pack]:
        lanes = self._team.lanes
        with self._team.math.loop(0, self._count.value, lanes) as index:
            yield Pack([self._logits.load(index, lanes)], [self._tokens.load(index, lanes)])

    def clear(self) -> None:
        self._count.value = PARTS
        with self._team.math.loop(0, PARTS, self._team.lanes) as index:
            self._logits.store(index, self._team.repeated(-inf))

    def raise_next_maximum(self, logit: Value) -> None:
        part, lanes = self._next_part.value, self._team.lanes
        self._logits.store(part, self._team.math.maximum(logit, self._logits.load(part, lanes)))
        self._next_part.value = (part + lanes) % PARTS

    def collect(self, floor: Value) -> Value:
        team, ops, count = self._team, self._team.math, self._count
        count.value = 0
        with ops.loop(0, team.call["length"], team.lanes) as position:  # noqa: SIM117
            with ops.when(ops.any(team.logits.load(position, team.lanes) >= floor) & (count.value <= POOL_SIZE)):
                self._append_from(position, floor)
        self._logits.store(count.value, team.repeated(-inf))
        return count.value <= POOL_SIZE

    def _append_from(self, position: Value, floor: Value) -> None:
        """Each of a vector's tokens is written, and the next overwrites it unless it counts."""
        team, ops, count = self._team, self._team.math, self._count
        with ops.loop(position, position + team.lanes) as token:
            logit = team.logits.load(token, 1)
            self._logits.store(count.value, logit)
            self._tokens.store(count.value, ops.convert(token, _TOKEN))
            count.value = ops.where(logit >= floor, count.value + 1, count.value)
