"""The little optimising that a traced function needs before a driver's compiler gets it.

Intel's compiler for GPUs does not care, but on its CPU device rows run two to three times slower without this.
"""

from collections import ChainMap
from collections.abc import Hashable

from llvmlite import ir

from primlet.engines.codegen.scopes import enclosing_blocks

_NEUTRAL_OPERANDS = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def simplify(function: ir.Function) -> None:
    _drop_unused(function)  # first, or stores would share the addresses that loads left unused, and keep them all alive
    _share_equal_values(function)
    _drop_unused(function)


def _drop_unused(function: ir.Function) -> None:
    pending = [node for block in function.blocks for node in block.instructions if _has_effect(node)]
    used: set[ir.Instruction] = set()
    while pending:
        if isinstance(node := pending.pop(), ir.Instruction) and node not in used:
            used.add(node)
            pending += [value for value, _ in node.incomings] if isinstance(node, ir.PhiInstr) else node.operands
    for block in function.blocks:
        block.instructions[:] = [node for node in block.instructions if node in used]


def _has_effect(node: ir.Instruction) -> bool:
    return isinstance(node.type, ir.VoidType) or (node.opname == "call" and "readnone" not in node.callee.attributes)


def _share_equal_values(function: ir.Function) -> None:
    enclosing, replacements = enclosing_blocks(function), dict[int, ir.Value]()
    known: dict[ir.Block | None, ChainMap[Hashable, ir.Value]] = {None: ChainMap()}
    for block in function.blocks:
        known[block] = visible = known[enclosing.get(block)].new_child()
        for node in block.instructions:
            node.operands = operands = [replacements.get(id(each), each) for each in node.operands]
            neutral = _NEUTRAL_OPERANDS.get(node.opname)
            if neutral is not None and getattr(operands[1], "constant", None) == neutral:
                replacements[id(node)] = operands[0]
            elif node.opname not in ("load", "alloca", "call", "phi") and not _has_effect(node):
                names = (str(each) if isinstance(each, ir.Constant) else id(each) for each in operands)
                key = node.opname, getattr(node, "op", ""), str(node.type), *names
                replacements[id(node)] = visible.setdefault(key, node)
    for phi in (node for block in function.blocks for node in block.instructions if isinstance(node, ir.PhiInstr)):
        phi.incomings = [(replacements.get(id(value), value), block) for value, block in phi.incomings]
