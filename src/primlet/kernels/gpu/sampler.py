"""The sampler on a GPU. A work-group or a cluster takes a row, and reads it again for each sweep, mostly from a cache.

Which item holds which token follows from the row's length and type alone, so no result depends on the batch or on an
address. This is traced code.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import cast

from primlet.core.data_types import DataType
from primlet.core.ops import Call, ClusterMath, DeviceMath, GpuOps, Pointer, Value, Variable
from primlet.kernels.formulas.philox import WORDS
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.gpu.exponential import quick_exp
from primlet.kernels.gpu.operands import Operands
from primlet.kernels.gpu.packs import PackAddress, PackSite, advanced
from primlet.kernels.gpu.work_group import Cluster, WorkGroup
from primlet.kernels.program import Sampler
from primlet.kernels.sampler import programs
from primlet.kernels.sampler.team import PARTS, POOL_SIZE, Merge, Pack

_TOKEN = DataType.S32


@dataclass(frozen=True)
class GroupSampler:
    program: Sampler
    operands: Operands
    group_size: int
    sub_group_size: int
    cluster_size: int
    width: int
    """Of a pack."""
    packs: int
    """How many an item takes in one turn."""
    is_ragged: bool
    """Whether the row may end within a pack."""
    has_pool: bool
    hardware_exp: bool


def sampler(ops: GpuOps, constants: GroupSampler) -> Callable[[Call, int, int], None]:
    def trace(math: DeviceMath, call: Call, group: Value, item: Value) -> None:
        programs.run(_Items(math, call, constants, group, math.convert(item, _TOKEN)), constants.program)

    run = ops.traced(trace)

    def kernel(call: Call, group: int, item: int) -> None:
        run(call, group, item)

    return kernel


class _Items:
    """The `Team`, and the `Tokens` of its row."""

    def __init__(self, math: DeviceMath, call: Call, constants: GroupSampler, row: Value, item: Value) -> None:
        self.math, self.call, self.row, self._constants = math, call, self, constants
        size = constants.group_size // constants.cluster_size
        self.group = self.local_group = WorkGroup(math, item % size, size, constants.sub_group_size)
        if constants.cluster_size > 1:
            self.group = Cluster(cast("ClusterMath", math), item, constants.group_size, constants.sub_group_size)
        operands = constants.operands
        self._starts = {
            each: advanced(call[each.name], operands.offset(math, call, each, "batch", row), each) for each in operands
        }
        self.arrays = tuple(each.name for each in operands)
        self.row_site = PackSite(
            math, call, {each.name: PackAddress(each, at, 0, 1) for each, at in self._starts.items()}
        )
        self.pool = _Pool(self) if constants.has_pool else None

    @contextmanager
    def sweep(self) -> Iterator[Pack]:
        with self._turns() as (sites, logits, tokens):
            neighbours = sites[0] if self._constants.width % WORDS == 0 else None
            yield Pack(list(itertools.chain(*logits)), list(itertools.chain(*tokens)), neighbours)

    def exp(self, x: Value) -> Value:
        return quick_exp(self.math, x, by_hardware=self._constants.hardware_exp)

    def own(self, initial: Value) -> Variable:
        return self.math.variable(initial)

    def any(self, condition: Value) -> Value:
        return condition

    def merged(self, *pairs: tuple[Merge, Value]) -> list[Value]:
        return self.group.merged(*pairs)

    def write_token(self, token: Value) -> None:
        output = self._constants.operands.output
        with self.math.when(self.group.item == 0):
            self._starts[output].store(output.dtype, [self.math.convert(token, output.dtype)])

    def write_row(self, result: Callable[[Value, Value], Value]) -> None:
        with self._turns() as turn:
            for site, logits, tokens in zip(*turn):
                site.write(self._constants.operands.output.name, list(map(result, logits, tokens)))

    @contextmanager
    def _turns(self) -> Iterator[tuple[list[PackSite], list[list[Value]], list[list[Value]]]]:
        """The site, the logits and the tokens of each of an item's packs."""
        math, width, (source,) = self.math, self._constants.width, self._constants.operands.inputs
        spacing = self.group.size * width
        with math.loop(0, self.call["length"], spacing * self._constants.packs) as start:
            firsts = [start + self.group.item * width + index * spacing for index in range(self._constants.packs)]
            tokens = [[first + index for index in range(width)] for first in firsts]
            sites = list(map(self._site, tokens))
            takers = [
                each.addresses[source.name].request_widened(math, source.dtype, each.present, -inf) for each in sites
            ]
            math.issue_loads(len(takers))
            yield sites, [self._logits(site, take()) for site, take in zip(sites, takers)], tokens

    def _site(self, tokens: Sequence[Value]) -> PackSite:
        operands, length, addresses = self._constants.operands, self.call["length"], {}
        unpadded = [token < length for token in tokens] if self._constants.is_ragged else []
        for operand, start in self._starts.items():
            stride = operands.stride(self.call, operand, "axis")
            first = advanced(start, self.math.convert(tokens[0], DataType.S64) * stride, operand)
            addresses[operand.name] = PackAddress(operand, first, stride, len(tokens), unpadded)
        return PackSite(self.math, self.call, addresses, tokens[0] < length)

    def _logits(self, site: PackSite, values: list[Value]) -> list[Value]:
        steps, (source,) = self._constants.program.steps, self._constants.operands.inputs
        if not steps and source.dtype.has_infinity:  # the loads have padded them
            return values
        values = apply_steps(self.math, steps, values, self.call, site)
        presence = site.addresses[source.name].presence(site.present)
        return [self.math.where(present, value, -inf) for present, value in zip(presence, values)]


class _Pool:
    """In local memory, so each work-group of a cluster has one for its own tokens.

    Only `collect` makes an item read what another wrote.
    """

    def __init__(self, team: _Items) -> None:
        math = team.math
        self._team, self._math, self._group = team, math, team.local_group
        self._logits = math.local_memory(POOL_SIZE * math.real.size)
        self._tokens = math.local_memory(POOL_SIZE * _TOKEN.size)
        self._count, self._next_part = math.variable(math.convert(0, _TOKEN)), math.variable(self._group.item)

    @contextmanager
    def sweep(self) -> Iterator[Pack]:
        math = self._math
        with math.loop(0, self._count.value, self._group.size) as start:
            index = start + self._group.item
            is_there = index < self._count.value
            logit = math.where(is_there, self._logit_at(index).load(math.real, 1)[0], -inf)
            yield Pack([logit], [math.where(is_there, self._tokens.advanced(index, _TOKEN).load(_TOKEN, 1)[0], 0)])

    def clear(self) -> None:
        math = self._math
        self._count.value = PARTS
        with math.loop(0, self._count.value, self._group.size) as start:
            self._logit_at(start + self._group.item).store(math.real, [math.convert(-inf, math.real)])

    def raise_next_maximum(self, logit: Value) -> None:
        math, part = self._math, self._logit_at(self._next_part.value)
        part.store(math.real, [math.maximum(logit, part.load(math.real, 1)[0])])
        self._next_part.value = (self._next_part.value + self._group.size) % PARTS

    def collect(self, floor: Value) -> Value:
        """Items count their tokens first, so each knows where its own go. With atomics their order would vary."""
        math, team, own_count = self._math, self._team, self._math.variable(0.0)
        with team.sweep() as pack, math.when(self._reaches(pack, floor)):
            own_count.value += sum(math.where(logit >= floor, 1.0, 0.0) for logit in pack.logits)
        before, total = self._group.prefix_and_total(own_count.value)
        math.barrier()
        with math.when(total <= POOL_SIZE):
            self._fill(floor, math.convert(before, _TOKEN), math.convert(before + own_count.value, _TOKEN))
        math.barrier()
        self._count.value = total
        fullest = total if team.group is self._group else team.merged((math.maximum, total))[0]
        return fullest <= POOL_SIZE

    def _fill(self, floor: Value, start: Value, stop: Value) -> None:
        """An item writes exactly its own entries, even if its logits have changed since it counted them."""
        math, index = self._math, self._math.variable(start)
        with self._team.sweep() as pack, math.when(self._reaches(pack, floor)):
            for logit, token in zip(pack.logits, pack.tokens):
                with math.when((logit >= floor) & (index.value < stop)):
                    self._logit_at(index.value).store(math.real, [logit])
                    self._tokens.advanced(index.value, _TOKEN).store(_TOKEN, [token])
                    index.value += 1
        with math.loop(index.value, stop) as unused:
            self._logit_at(unused).store(math.real, [math.convert(-inf, math.real)])

    def _reaches(self, pack: Pack, floor: Value) -> Value:
        return functools.reduce(self._math.maximum, pack.logits) >= floor

    def _logit_at(self, index: Value) -> Pointer:
        return self._logits.advanced(index, self._math.real)
