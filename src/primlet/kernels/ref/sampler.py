"""The sampler in NumPy, by sorting. It has the kernels' weights and random numbers, and none of their searches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from primlet.core.arrays.host import HostArray
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.sampling import NO_TOKEN, RandomStream, Settings, arrival, uniform, weigher
from primlet.kernels.program import Sampler
from primlet.kernels.ref.blocks import BLOCK_ELEMENTS, Layouts, blocks_by_rows


@dataclass(frozen=True)
class SortingSampler:
    program: Sampler
    layouts: Layouts


def sorting_sampler(math: Math, constants: SortingSampler) -> Callable[[Call], None]:
    program, arrays = constants.program, [name for name, _ in constants.layouts.descs]
    source, output = arrays[0], arrays[-1]

    def by_block(rows: HostArray) -> list[HostArray]:
        return np.hsplit(rows, range(BLOCK_ELEMENTS, rows.shape[1], BLOCK_ELEMENTS))

    def kernel(call: Call) -> None:
        for blocks in blocks_by_rows(math, constants.layouts, call):
            first = replace(blocks[0], positions=range(1))
            logits = np.hstack([block.after(program.steps, *block.read(source)) for block in blocks])
            weights = _weights(math, logits, Settings.of_row(math, program.options, call, first, arrays))
            if program.reduces:
                stream = RandomStream.of_row(call, first, arrays)
                words = (stream.word(math, np.asarray(block.positions)) for block in blocks)
                times = [arrival(math, uniform(math, each), own) for each, own in zip(words, by_block(weights))]
                winners = np.hstack(times).argmin(axis=1, keepdims=True)
                first.store(output, np.where(np.isnan(weights[:, :1]), NO_TOKEN, winners))
                continue
            shares = (weights / weights.sum(axis=1, keepdims=True, dtype=np.float64)).astype(weights.dtype)
            for block, own in zip(blocks, by_block(shares)):
                block.write(output, [own])

    return kernel


def _weights(math: Math, logits: HostArray, settings: Settings) -> HostArray:
    """Those of the tokens that pass the filters. A row that gets no token has NaN throughout."""
    (temperature, top_k, top_p, min_p), length = settings, logits.shape[1]
    peak, descending = logits.max(axis=1, keepdims=True), np.sort(logits, axis=1)[:, ::-1]
    weight, is_sound = weigher(math, np.exp, peak, temperature), (peak > -np.inf) & settings.are_valid()

    def last_of(count: HostArray) -> HostArray:
        return np.take_along_axis(descending, np.broadcast_to(count, peak.shape).astype(np.int64) - 1, axis=1)

    floor = last_of(np.asarray(length) if top_k is None else np.where(top_k > 0, np.minimum(top_k, length), length))
    if top_p is not None:
        mass = np.where(descending >= floor, weight(descending), 0).cumsum(axis=1, dtype=np.float64)
        nucleus = 1 + (mass[:, :-1] < top_p * mass[:, -1:]).sum(axis=1, keepdims=True)
        floor = np.where(top_p < 1, last_of(nucleus), floor)
    weights = np.where(logits >= floor, weight(logits), 0)
    if min_p is not None:
        weights = np.where(weights >= min_p, weights, 0)
    is_first_at_peak = np.arange(length) == logits.argmax(axis=1, keepdims=True)
    return np.where(is_sound, np.where(temperature == 0, is_first_at_peak, weights), np.nan)
