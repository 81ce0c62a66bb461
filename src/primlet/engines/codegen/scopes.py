"""Checks that a trace says what its Python says.

The body of a `when` or of a device loop is traced, however often it will run. Whatever Python itself remembers from
it would therefore be that of the trace and not of the run. Only memory and `Slots` may carry values out of a body, or
from one turn to the next, and these checks refuse the rest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from llvmlite import ir

from primlet.engines.codegen.values import TracingError

_REMEDY = "keep such a value in an `ops.private_array`, or choose it with `math.where`"


@contextmanager
def variables_unchanged(frame: FrameType, loop_index: object = None) -> Iterator[None]:
    """The body may make new variables in `frame`, but neither assign nor modify those that were there."""
    before = {name: _contents(value) for name, value in frame.f_locals.items()}
    yield
    for name, value in frame.f_locals.items():
        is_loop_variable = loop_index is not None and value is loop_index
        if name in before and not is_loop_variable and not _are_same(before[name], _contents(value)):
            raise TracingError(
                f"{frame.f_code.co_qualname} changes `{name}` in a device loop or under `when`; {_REMEDY}"
            )


def _contents(value: Any) -> list[Any]:
    """The value, and whatever it holds directly."""
    if isinstance(value, list | set):
        return [value, *value]
    if isinstance(value, dict):
        return [value, *value.values()]
    if type(value).__module__.startswith(("llvmlite.", "primlet.engines.")):  # the trace itself, which does grow
        return [value]
    return [value, *getattr(value, "__dict__", {}).values()]


def _are_same(left: Sequence[Any], right: Sequence[Any]) -> bool:
    def is_same(one: Any, other: Any) -> bool:
        return one is other or (type(one) is type(other) is int and one == other)

    return len(left) == len(right) and all(map(is_same, left, right))


def require_same_turns(first: Sequence[ir.Block], second: Sequence[ir.Block]) -> None:
    """Two traces of a loop's body differ if Python carries anything from one turn to the next."""
    if len(first) == 1 and not first[0].instructions:
        raise TracingError("a device loop has no body; write `for index in ops.range(...)`")
    if _outline(first) != _outline(second):
        raise TracingError(f"a device loop carries a Python value from one turn to the next; {_REMEDY}")


def _outline(blocks: Sequence[ir.Block]) -> list[Hashable]:
    nodes = [node for block in blocks for node in (block, *block.instructions)]
    places = {id(node): place for place, node in enumerate(nodes)}

    def name(operand: Any) -> Hashable:
        if id(operand) in places:
            return places[id(operand)]
        if isinstance(operand, ir.AllocaInstr | ir.GlobalVariable):  # each turn may make its own arrays
            return operand.type.addrspace, str(operand.type)
        if isinstance(operand, ir.InlineAsm):
            return str(operand.asm)
        return repr(operand.constant) if isinstance(operand, ir.Constant) else (id(operand),)

    instructions = (node for node in nodes if isinstance(node, ir.Instruction))
    return [(node.opname, getattr(node, "op", ""), *map(name, node.operands)) for node in instructions]


def enclosing_blocks(function: ir.Function) -> dict[ir.Block, ir.Block]:
    """For each block but the first, the latest that always runs before it. It is the first to branch there."""
    enclosing: dict[ir.Block, ir.Block] = {}
    for block in function.blocks:
        for target in block.terminator.operands:
            if isinstance(target, ir.Block):
                enclosing.setdefault(target, block)
    return enclosing


def require_values_in_scope(function: ir.Function) -> None:
    """No instruction uses a value from a body that has ended."""
    enclosing, visible = enclosing_blocks(function), dict[ir.Block, set[ir.Block]]()
    for block in function.blocks:
        visible[block] = blocks = {block, *visible.get(enclosing.get(block), ())}
        for node in block.instructions:
            if any(isinstance(each, ir.Instruction) and each.parent not in blocks for each in node.operands):
                raise TracingError(f"a value from a device loop or a `when` is used after it; {_REMEDY}")
