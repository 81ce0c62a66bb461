"""Checks on the statement around a device loop or a `when`, which a trace cannot see. They read the source."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from collections.abc import Iterable
from types import CodeType, FrameType

from primlet.engines.codegen.values import TracingError

_LOOPS, _FUNCTIONS = ast.For | ast.While, ast.FunctionDef | ast.Lambda
_YIELDS = ast.Yield, ast.YieldFrom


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
