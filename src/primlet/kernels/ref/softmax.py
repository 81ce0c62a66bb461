"""Softmax in NumPy over any layouts and axes, a bounded block of elements at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arrays.host import HostArray
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.epilogue import Epilogue, apply_epilogue
from primlet.kernels.ref.blocks import Block, Layouts, blocks_by_rows, zero_padding


@dataclass(frozen=True)
class RefSoftmax:
    alg: SoftmaxAlg
    inputs: tuple[str, ...]
    """src going forward; dst and diff_dst going backward."""
    output: str
    layouts: Layouts
    epilogue: Epilogue


def softmax(math: Math, constants: RefSoftmax) -> Callable[[Call], None]:
    results = _forward if len(constants.inputs) == 1 else _backward

    def kernel(call: Call) -> None:
        for blocks in blocks_by_rows(math, constants.layouts, call):
            for block, result in results(constants, blocks):
                block.write(constants.output, *apply_epilogue(math, constants.epilogue, [result], call, block.read))
        zero_padding(call[constants.output], dict(constants.layouts.descs)[constants.output])

    return kernel


def _forward(constants: RefSoftmax, blocks: list[Block]) -> Iterator[tuple[Block, HostArray]]:
    (src,) = constants.inputs
    peak = np.max([block.values(src).max(axis=1, keepdims=True) for block in blocks], axis=0)
    peak = np.maximum(peak, np.finfo(peak.dtype).min)  # so that a row of -inf sums to 0
    total = _row_sums((np.exp(block.values(src) - peak) for block in blocks), peak.dtype)
    if constants.alg is SoftmaxAlg.INF_AS_ZERO:
        total[total == 0] = np.inf
    for block in blocks:
        shifted = block.values(src) - peak
        yield block, shifted - np.log(total) if constants.alg is SoftmaxAlg.LOG else np.exp(shifted) / total


def _backward(constants: RefSoftmax, blocks: list[Block]) -> Iterator[tuple[Block, HostArray]]:
    dst, diff_dst = constants.inputs
    is_log = constants.alg is SoftmaxAlg.LOG
    terms = (block.values(diff_dst) if is_log else block.values(diff_dst) * block.values(dst) for block in blocks)
    total = _row_sums(terms, blocks[0].math.real.numpy)
    for block in blocks:
        y, gradient = block.values(dst), block.values(diff_dst)
        yield block, gradient - np.exp(y) * total if is_log else y * (gradient - total)


def _row_sums(blocks: Iterator[HostArray], dtype: np.dtype[np.generic]) -> HostArray:
    """Sums run along a contiguous last axis, where NumPy adds pairwise."""
    partial = np.stack([terms.sum(axis=1, dtype=np.float64) for terms in blocks], axis=1)
    return np.asarray(partial.sum(axis=1, keepdims=True), dtype)
