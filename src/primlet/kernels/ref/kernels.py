"""Each kind of pass in NumPy, over any layouts and axes, a bounded block of elements at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from primlet.core.arrays.host import HostArray
from primlet.core.ops import Call, Math
from primlet.kernels.formulas.rows import Numbers, Row, Statistic, Sums, concluded, terms_of
from primlet.kernels.program import Map, RowProgram
from primlet.kernels.ref.blocks import Block, Layouts, blocks_by_rows


@dataclass(frozen=True)
class Reference:
    program: Map | RowProgram
    inputs: tuple[str, ...]
    output: str
    layouts: Layouts

    def finish(self, block: Block, name: str, results: HostArray) -> None:
        block.write(name, [block.after(self.program.epilogue, results) if name == self.output else results])


def reference(math: Math, constants: Reference) -> Callable[[Call], None]:
    def kernel(call: Call) -> None:
        for blocks in blocks_by_rows(math, constants.layouts, call):
            if isinstance(constants.program, Map):
                _map(constants, constants.program, blocks)
            else:
                _rows(constants, constants.program, blocks)

    return kernel


def _map(constants: Reference, program: Map, blocks: list[Block]) -> None:
    for block in blocks:
        if program.is_copy:
            block.store(constants.output, block.stored(constants.inputs[0]))
        else:
            zeros = np.zeros((len(block.rows), len(block.positions)), block.math.real.numpy)
            constants.finish(block, constants.output, block.read(constants.inputs[0])[0] if constants.inputs else zeros)


def _rows(constants: Reference, program: RowProgram, blocks: list[Block]) -> None:
    formula, math, first = program.formula, blocks[0].math, replace(blocks[0], positions=range(1))

    def inputs(block: Block) -> list[HostArray]:
        return [block.after(steps, *block.read(name)) for steps, name in program.starts(constants.inputs)]

    def reduced(statistic: Statistic, row: Row) -> Numbers:
        parts = [_along_rows(math, statistic, terms_of(math, statistic, row, *inputs(block))) for block in blocks]
        return _along_rows(math, statistic, tuple(map(np.hstack, zip(*parts))))

    row = Row(first.call, lambda _, x: np.exp(x))
    row = row._replace(pivot=reduced(formula.pivot, row)) if formula.pivot.size else row
    row = concluded(math, formula, row, reduced(formula.statistic, row))
    for name, result in program.row_results(math, row).items():
        constants.finish(first, name, result)
    for block in blocks if program.element_outputs else ():
        kept = terms_of(math, formula.statistic, row, *inputs(block)) if formula.scales_terms else inputs(block)
        for name, result in zip(program.element_outputs, program.element_results(math, row, *kept)):
            constants.finish(block, name, result)


def _along_rows(math: Math, statistic: Statistic, parts: Numbers) -> Numbers:
    """From matrices to columns. Sums run along a contiguous last axis, where NumPy adds pairwise."""
    if isinstance(statistic, Sums):
        return tuple(each.sum(axis=1, keepdims=True, dtype=np.float64).astype(each.dtype) for each in parts)
    count = parts[0].shape[1]
    room = (0, 0), (0, (1 << count.bit_length()) - count)
    parts = tuple(np.pad(each, room, constant_values=empty) for each, empty in zip(parts, statistic.empty(math)))
    while parts[0].shape[1] > 1:
        right, left = zip(*(np.hsplit(each, 2) for each in parts))
        parts = statistic.merged(math, left, right)
    return parts
