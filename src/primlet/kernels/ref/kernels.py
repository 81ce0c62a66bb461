"""Each kind of pass in NumPy, over any layouts and axes, a bounded block of elements at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arrays.host import HostArray
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.logsumexp import PEAK, distance
from primlet.kernels.formulas.softmax import softmax_gradient
from primlet.kernels.program import Action, Program
from primlet.kernels.ref.blocks import Block, Layouts, blocks_by_rows


@dataclass(frozen=True)
class Reference:
    program: Program
    inputs: tuple[str, ...]
    output: str
    layouts: Layouts

    def values(self, block: Block, index: int = 0) -> HostArray:
        return block.after(self.program.prologue, *block.read(self.inputs[index]))

    def finish(self, block: Block, results: HostArray, **known: list[HostArray]) -> None:
        block.write(self.output, [block.after(self.program.epilogue, results, **known)])


def reference(math: Math, constants: Reference) -> Callable[[Call], None]:
    def kernel(call: Call) -> None:
        for blocks in blocks_by_rows(math, constants.layouts, call):
            _ACTIONS[constants.program.action](constants, blocks)

    return kernel


def _copy(constants: Reference, blocks: list[Block]) -> None:
    for block in blocks:
        block.store(constants.output, block.stored(constants.inputs[0]))


def _map(constants: Reference, blocks: list[Block]) -> None:
    for block in blocks:
        zeros = np.zeros((len(block.rows), len(block.positions)), block.math.real.numpy)
        constants.finish(block, constants.values(block) if constants.inputs else zeros)


def _sum(constants: Reference, blocks: list[Block]) -> None:
    constants.finish(replace(blocks[0], positions=range(1)), _row_sums(map(constants.values, blocks)))


def _logsumexp(constants: Reference, blocks: list[Block]) -> None:
    peak, math = _peak(constants, blocks), blocks[0].math
    subtract = distance if constants.program.keeps_infinity else lambda math, z, peak: z - peak
    total = _row_sums(np.exp(subtract(math, constants.values(block), peak)) for block in blocks)
    constants.finish(replace(blocks[0], positions=range(1)), total, **{PEAK: [peak]})


def _softmax(constants: Reference, blocks: list[Block]) -> None:
    alg = constants.program.alg
    peak = 0 if alg is SoftmaxAlg.FAST else _peak(constants, blocks)
    total = _row_sums(np.exp(constants.values(block) - peak) for block in blocks)
    if alg is SoftmaxAlg.INF_AS_ZERO:
        total[total == 0] = np.inf
    for block in blocks:
        shifted = constants.values(block) - peak
        constants.finish(block, shifted - np.log(total) if alg is SoftmaxAlg.LOG else np.exp(shifted) / total)


def _softmax_backward(constants: Reference, blocks: list[Block]) -> None:
    is_log, values = constants.program.alg is SoftmaxAlg.LOG, constants.values
    total = _row_sums(values(block, 1) if is_log else values(block, 0) * values(block, 1) for block in blocks)
    for block in blocks:
        constants.finish(block, softmax_gradient(block.math, values(block, 0), values(block, 1), total, is_log=is_log))


def _peak(constants: Reference, blocks: list[Block]) -> HostArray:
    peak = np.max([constants.values(block).max(axis=1, keepdims=True) for block in blocks], axis=0)
    return np.asarray(np.maximum(peak, np.finfo(peak.dtype).min))  # so that a row of -inf sums to 0


def _row_sums(blocks: Iterator[HostArray]) -> HostArray:
    """Sums run along a contiguous last axis, where NumPy adds pairwise."""
    partial = np.stack([terms.sum(axis=1, dtype=np.float64).astype(terms.dtype) for terms in blocks], axis=1)
    return np.asarray(partial.sum(axis=1, keepdims=True, dtype=np.float64), partial.dtype)


_ACTIONS = {
    Action.COPY: _copy,
    Action.MAP: _map,
    Action.SUM: _sum,
    Action.LOGSUMEXP: _logsumexp,
    Action.SOFTMAX: _softmax,
    Action.SOFTMAX_BACKWARD: _softmax_backward,
}
