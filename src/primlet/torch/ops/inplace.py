"""When the loss's gradient may overwrite the logits.

Autograd raises an error if a tensor that it saved was overwritten, but not if it saved it through hooks, such as those
of `save_on_cpu` or a checkpoint. So the logits are given up only where no hook can have seen them.
"""

import functools
from typing import Any

import torch
from torch import _C, Tensor

from primlet.core.arrays.kind import strided_desc
from primlet.core.errors import InvalidArgumentError
from primlet.torch.ops.operator import Needs, is_concrete, is_gradient_transformed, is_ordinary

_OPAQUE_NODES = ("CopySlices", "CppFunction")
"""These do not show what they have saved."""


def may_give_up(logits: Tensor) -> bool:
    """Asked before the forward call. What is recorded after it comes before it in a backward pass."""
    if torch.compiler.is_compiling() or not (logits.requires_grad and torch.is_grad_enabled()):
        return False
    base = logits if logits._base is None else logits._base
    if logits.is_leaf or base.is_leaf:
        raise InvalidArgumentError(
            "the logits are a leaf of the graph, such as a parameter, which inplace_backward would destroy; "
            "leave that option out"
        )
    # A tracer would keep the answer for graphs that it has not seen.
    if not is_ordinary(logits) or _C._autograd._top_saved_tensors_default_hooks(True) is not None:
        return False
    return _is_only_reader(logits.grad_fn, base.grad_fn)


def _is_only_reader(last: Any, first: Any) -> bool:
    """Whether autograd has recorded nothing from the node `first` on but the views up to `last`, all without hooks.

    A node does not know who reads its result, but a thread numbers its nodes in order, so any other leaves a gap.
    """
    recorded = range(first._sequence_nr(), _C._autograd._get_sequence_nr())
    nodes, pending = set(), [last]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes and node._sequence_nr() in recorded:
            nodes.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return first in nodes and len(nodes) == len(recorded) and not any(map(_may_have_hooks, nodes))


def _may_have_hooks(node: Any) -> bool:
    kind: type = type(node)
    fields = [getattr(node, name) for name in _saved_names(kind)]
    saved = [each for field in fields for each in (field if isinstance(field, tuple) else (field,))]
    return kind.__name__ in _OPAQUE_NODES or any(each.unpack_hook is not None for each in saved)


@functools.lru_cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def may_overwrite(needs: Needs, x: Tensor, *others: Any) -> bool:
    """Asked in the backward pass, with its other arguments.

    A temperature's gradient reads the logits last, and those that overlap themselves cannot hold a gradient.
    """
    if "temperatures" in needs or is_gradient_transformed() or not is_concrete(x, *others):
        return False
    return not strided_desc(x.shape, x.stride(), x.dtype).may_overlap_itself
