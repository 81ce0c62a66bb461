"""The kernel for results that depend on one element of each operand.

An item takes a few *patches*. A patch is `height` packs of the output. In a *crossed* input, whose neighbours lie in
the other direction, the same elements are `width` packs of `height`, so a transposition needs only registers.

A *ragged* line starts anywhere within a pack. Its patches begin at its first aligned element, and its *edges*, the
elements before and after them, go singly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.ops import Call, DeviceMath, GpuOps, Value
from primlet.kernels.formulas.conversions import widen
from primlet.kernels.formulas.steps import apply_steps
from primlet.kernels.gpu.operands import Operands
from primlet.kernels.gpu.packs import PackAddress, PackSite, advanced
from primlet.kernels.operands import Access, Operand, extent_name
from primlet.kernels.program import Map


@dataclass(frozen=True)
class Patches:
    """The operands' rows are the patches, and their axis has two dimensions: a patch's height and its width."""

    program: Map
    operands: Operands
    group_size: int
    per_item: int
    width: int
    height: int = 1
    crossed: tuple[str, ...] = ()
    has_tail: bool = False
    """Whether `length` single elements follow the last patch."""
    is_ragged: bool = False
    """Then the last dimension of the batch counts a line's patches, and `length` its edges."""

    @property
    def items_per_line(self) -> int:
        """Those that take a ragged line's edges."""
        return 2 * self.width

    def first_edges(self, math: DeviceMath, call: Call, number: Value) -> Value:
        """How many come before the patches, in the line of this patch."""
        return (0 - self.operands.offset(math, call, self.operands.output, "batch", number)) & (self.width - 1)


def elementwise(ops: GpuOps, patches: Patches) -> Callable[[Call, int, int], None]:
    def trace(math: DeviceMath, call: Call, group: Value, item: Value) -> None:
        first = math.convert(group, patches.operands.row_index) * (patches.group_size * patches.per_item)
        first += math.convert(item, patches.operands.row_index)
        numbers = [first + index * patches.group_size for index in range(patches.per_item)]
        shifts = [patches.first_edges(math, call, number) if patches.is_ragged else None for number in numbers]
        loaded = [_Patch(math, call, patches, each, each < call["rows"], shift) for each, shift in zip(numbers, shifts)]
        math.issue_loads(len(loaded))  # all are under way before the first is waited for
        for patch in loaded:
            patch.finish()
        if patches.has_tail:
            with math.when(group == 0):
                _Patch(math, call, patches, call["rows"], item < call["length"], item, is_single=True).finish()
        if patches.is_ragged:
            finish_edge(math, call, group * patches.group_size + item)

    def finish_edge(math: DeviceMath, call: Call, index: Value) -> None:
        per_line = math.convert(call[extent_name(patches.operands.batch_rank - 1)], DataType.S64)
        number, edge = index // patches.items_per_line * per_line, index % patches.items_per_line
        rows, edges = (math.convert(call[name], DataType.S64) for name in ("rows", "length"))
        with math.when((index - index % patches.group_size) // patches.items_per_line * per_line < rows):
            shift = math.where(edge < patches.first_edges(math, call, number), edge, edge + per_line * patches.width)
            _Patch(math, call, patches, number, (number < rows) & (edge < edges), shift, is_single=True).finish()

    run = ops.traced(trace)

    def kernel(call: Call, group: int, item: int) -> None:
        run(call, group, item)

    return kernel


class _Patch:
    """Making one starts to load its inputs. It lies `shift` elements after the patch of this `number`."""

    def __init__(
        self,
        math: DeviceMath,
        call: Call,
        patches: Patches,
        number: Value,
        present: Value,
        shift: Value = None,
        *,
        is_single: bool = False,
    ) -> None:
        self.math, self.call, self.patches, self.present = math, call, patches, present
        self.width, operands = 1 if is_single else patches.width, patches.operands
        self.starts = {}
        for operand in operands:
            offset = operands.offset(math, call, operand, "batch", number)
            if shift is not None:
                offset += shift * operands.stride(call, operand, "axis")
            self.starts[operand.name] = advanced(call[operand.name], offset, operand)
        self.requests = {operand: self._request(operand) for operand in operands.inputs}

    def finish(self) -> None:
        math, program, operands = self.math, self.patches.program, self.patches.operands
        inputs = {operand: list(map(list, self.requests.pop(operand))) for operand in list(self.requests)}
        with math.when(self.present):
            for line in range(self.patches.height):
                site = PackSite(math, self.call, {operand.name: self._pack(operand, line) for operand in operands})
                if program.is_copy:
                    site.addresses[operands.output.name].store(inputs[operands.inputs[0]][line])
                    continue
                known = {name: widen(math, lines[line], dtype) for (name, dtype, _), lines in inputs.items()}
                values = next(iter(known.values()), [math.convert(0.0, math.real)] * self.width)
                site.write(operands.output.name, apply_steps(math, program.epilogue, values, self.call, site, known))

    def _request(self, operand: Operand) -> Iterable[Iterable[Value]]:
        """Its lines."""
        height = self.patches.height
        if operand.name not in self.patches.crossed:
            return [self._pack(operand, line).request(operand.dtype, self.present) for line in range(height)]
        downwards = operand._replace(access=Access.PACKED)
        columns = [PackAddress(downwards, top, 1, height) for top in self._pack(operand, 0).elements()]
        return zip(*(column.request(operand.dtype, self.present) for column in columns))

    def _pack(self, operand: Operand, line: int) -> PackAddress:
        down, along = (self.patches.operands.stride(self.call, operand, "axis", dim) for dim in (0, 1))
        return PackAddress(operand, advanced(self.starts[operand.name], down * line, operand), along, self.width)
