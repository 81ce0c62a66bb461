"""Checks that a trace says what its Python says.

The body of a `when` or of a device loop is traced, however often it will run. Whatever Python itself remembers from
it would therefore be that of the trace and not of the run. Only memory and `Slots` may carry values out of a body, or
from one turn to the next, and these checks refuse the rest.
"""

from __future__ import annotations

import ast
import functools
import gc
import itertools
import linecache
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir

from primlet.engines.codegen.values import TracingError

_REMEDY = "keep such a value in an `ops.private_array`, or choose it with `math.where`"
_UNSET = object()
_LEAVES = int | float | str | Enum | type | ModuleType | None
_TRACE_MODULES = "llvmlite.", "primlet.engines."
"""Their objects are the trace itself, which does grow."""
_LOOPS, _FUNCTIONS = ast.For | ast.While, ast.FunctionDef | ast.Lambda
_YIELDS = ast.Yield, ast.YieldFrom


@contextmanager
def variables_unchanged(frame: FrameType, loop_index: object = None) -> Iterator[Callable[[], None]]:
    """The body may make new variables in `frame`, but neither assign the others nor modify what they reach."""
    before, seen = _variables(frame), set[int]()
    parts = {name: list(_parts(value, seen)) for name, value in before.items()}
    for name, reached in parts.items():
        if any(isinstance(part, Iterator) for part, _ in reached):
            raise TracingError(
                f"{frame.f_code.co_qualname} has an iterator in `{name}`, which carries a Python value through a "
                "device loop or a `when` where no check can see it; make it a list"
            )

    def check() -> None:
        after = _variables(frame)
        for name, value in before.items():
            now = after.get(name, _UNSET)
            is_loop_variable = loop_index is not None and now is loop_index
            is_kept = is_loop_variable or _are_same([value], [now])
            if not (is_kept and all(_are_same(contents, _contents(part)) for part, contents in parts[name])):
                raise TracingError(
                    f"{frame.f_code.co_qualname} changes `{name}` in a device loop or under `when`; {_REMEDY}"
                )

    yield check
    check()


def _variables(frame: FrameType) -> dict[str, Any]:
    shared = frame.f_globals
    return {name: shared[name] for name in frame.f_code.co_names if name in shared} | dict(frame.f_locals)


def _parts(value: Any, seen: set[int]) -> Iterator[tuple[Any, list[Any]]]:
    """Each object that `value` reaches, with what it holds directly."""
    pending = [value]
    while pending:
        part = pending.pop()
        if id(part) not in seen and not _is_leaf(type(part)):  # type: ignore[arg-type]
            seen.add(id(part))
            pending += (contents := _contents(part))
            if type(part) is not tuple:
                yield part, contents


@functools.lru_cache
def _is_leaf(kind: type) -> bool:
    return issubclass(kind, _LEAVES) or kind.__module__.startswith(_TRACE_MODULES)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__]
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | set | deque | bytearray):
        return list(value)
    if isinstance(value, np.ndarray):
        return [hash(value.tobytes())]
    if isinstance(value, CellType):
        return gc.get_referents(value)  # an empty cell has none
    if isinstance(value, MethodType):
        return [value.__self__]
    kind = type(value)
    # A name that the class has too is a cached property's, whose first use changes nothing.
    own = [each for name, each in getattr(value, "__dict__", {}).items() if not _is_descriptor(kind, name)]
    return own + [getattr(value, name, _UNSET) for name in getattr(kind, "__slots__", ())]


def _is_descriptor(kind: type, name: str) -> bool:
    return hasattr(getattr(kind, name, None), "__get__")


def _are_same(left: Sequence[Any], right: Sequence[Any]) -> bool:
    def is_same(one: Any, other: Any) -> bool:
        return one is other or (type(one) is type(other) is int and one == other)

    return len(left) == len(right) and all(map(is_same, left, right))


def require_same_turns(first: Sequence[ir.Block], second: Sequence[ir.Block]) -> None:
    """Two traces of a loop's body differ if Python carries anything from one turn to the next."""
    if len(first) == 1 and not first[0].instructions:
        raise TracingError("a device loop has no body that runs on the device")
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


# A trace cannot see the statement around a device loop or a `when`, so these checks read the source.


def require_plain_for(caller: FrameType) -> None:
    """`enumerate`, `zip`, a comprehension or a generator would count the traced turns, and not those that run."""
    statement = _statement_at(caller.f_code, caller.f_lasti)
    if statement and not isinstance(statement, ast.For):
        raise TracingError("a device loop must be written as `for index in ops.range(...)`, with nothing around it")
    if isinstance(statement, ast.For) and _is_left(statement.body, _YIELDS):
        raise TracingError("a device loop cannot yield")


def require_plain_with(caller: FrameType) -> None:
    """A jump out of the body would be taken whatever the condition."""
    statement = _statement_at(caller.f_code, caller.f_lasti)
    if statement and not isinstance(statement, ast.With):
        raise TracingError("a `when` must be written as `with math.when(...)`, with nothing around it")
    if isinstance(statement, ast.With) and _is_left(statement.body, (ast.Return, ast.Break, ast.Continue, *_YIELDS)):
        raise TracingError("a `when` cannot be left by `return`, `break`, `continue` or `yield`")


def _is_left(nodes: Iterable[ast.AST], exits: tuple[type, ...], *, in_loop: bool = False) -> bool:
    return any(
        (isinstance(node, exits) and not (in_loop and isinstance(node, ast.Break | ast.Continue)))
        or _is_left(ast.iter_child_nodes(node), exits, in_loop=in_loop or isinstance(node, _LOOPS))
        for node in nodes
        if not isinstance(node, _FUNCTIONS)
    )


@functools.cache
def _statement_at(code: CodeType, offset: int) -> ast.AST | None:
    """The `for` or `with` that takes the running call's result as it is, else the call. None without the source."""
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))  # one for each two bytes
    return _calls_in(code.co_filename).get((line, column))


@functools.cache
def _calls_in(path: str) -> dict[tuple[int | None, int | None], ast.AST]:
    """By where each ends."""
    takers: dict[ast.AST, ast.AST] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(path)))):  # a statement comes before its parts
        if isinstance(node, ast.For):
            takers[node.iter] = node
        elif isinstance(node, ast.With):
            takers |= {item.context_expr: node for item in node.items}
        elif isinstance(node, ast.Call):
            takers.setdefault(node, node)
    return {(each.end_lineno, each.end_col_offset): taker for each, taker in takers.items() if type(each) is ast.Call}
