"""From torch's spellings of the arguments to the operators'. torch.compile traces all of this."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from primlet.core.arguments import is_one_of
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.pd.problems.cross_entropy import REDUCTIONS
from primlet.torch.ops.operator import are_saved_tensors_guarded, is_leaf_or_its_view
from primlet.torch.ops.pre_ops import NO_PRE_OPS, PreOps

Dims: TypeAlias = int | Sequence[int] | None

_INTEGERS, _REALS = (int, numbers.Integral), (float, numbers.Real)  # the first of each is much quicker to check


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise InvalidArgumentError(f"{name} is {a_type(value)} but must be a tensor; see torch.as_tensor")


def either(axis: Any, dim: Any) -> Any:
    if axis is not None and dim is not None:
        raise InvalidArgumentError(f"axis is {axis} and dim is {dim}, but they are one option; pass only one")
    return dim if axis is None else axis


def axes_of(x: Tensor, axis: Dims) -> list[int]:
    """Counted from the end."""
    check_tensor("x", x)
    if axis is None:
        return [-1]
    rank = x.ndim or 1
    if type(axis) is int and -rank <= axis < rank:
        return [axis % rank - rank]
    given = axis if isinstance(axis, tuple | list) else [axis]
    axes = [int(each) % rank - rank for each in given if isinstance(each, _INTEGERS) and -rank <= int(each) < rank]
    if not axes or len(set(axes)) < len(given):
        raise InvalidArgumentError(
            f"the axis is {shown(axis)} but must be an integer from {-rank} to {rank - 1}, or several different ones"
        )
    return axes


def pre_ops_of(
    scale: Any, temperature: Any, softcap: Any, bias: Any = None, mask: Any = None, causal: bool = False
) -> PreOps:
    if scale is temperature is softcap is bias is mask is None and causal is False:
        return NO_PRE_OPS
    if bias is not None:
        check_tensor("bias", bias)
    if mask is not None:
        check_tensor("mask", mask)
    if temperature is None or isinstance(temperature, _REALS):
        return PreOps(bias, mask, None, scale, temperature, softcap, causal)  # type: ignore[arg-type]
    check_tensor("a temperature that is not a number", temperature)
    return PreOps(bias, mask, temperature, scale, None, softcap, causal)


def result_type(x: Tensor, dtype: torch.dtype | None, *, is_loss: bool = False) -> torch.dtype:
    """As in torch, autocast widens a loss everywhere, and the others except on the CPU. No input is converted."""
    if dtype is not None:
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise InvalidArgumentError(f"dtype is {dtype} but must be a floating-point type of torch's")
        return dtype
    dtype = x.dtype
    if not dtype.is_floating_point:
        return torch.float64 if dtype.itemsize >= 4 else torch.float32
    if dtype.itemsize < 4 and (is_loss or not x.is_cpu) and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        return torch.float32
    return dtype


def class_axis(logits: Tensor, labels: Tensor, axis: int | None, *, is_sharded: bool) -> int:
    """Counted from the end. It checks the labels on the way."""
    check_tensor("logits", logits)
    check_tensor("labels", labels)
    if labels.is_floating_point():
        raise InvalidArgumentError(
            f"the labels are {labels.dtype} but must be integers, the index of each row's class; for class "
            "probabilities, take -(probabilities * primlet.torch.log_softmax(logits)).sum(-1)"
        )
    shape, rows = list(logits.shape), list(labels.shape)
    # A shard's shape differs between ranks, which must all choose alike.
    if axis is None and len(shape) > 2 and not is_sharded and rows == shape[:1] + shape[2:]:
        if rows == shape[:-1]:
            raise InvalidArgumentError(
                f"in logits of shape {tuple(shape)} the classes could lie on axis 1, as in torch, or on the last; "
                "pass dim=1 or dim=-1"
            )
        axis = 1
    chosen, *others = axes_of(logits, axis)
    if others or not shape:
        raise InvalidArgumentError(f"the classes must lie along one axis, not {axis} of the shape {tuple(shape)}")
    before, after = shape[:chosen], shape[len(shape) + chosen + 1 :]
    if rows != before + after and rows != [*before, 1, *after]:
        raise InvalidArgumentError(
            f"the labels have shape {tuple(rows)} but must have {tuple(before + after)}, one for each row of the "
            f"logits {tuple(shape)} along axis {chosen}; dim= names another axis"
        )
    return chosen


def check_loss(weight: Tensor | None, reduction: str) -> None:
    if not is_one_of(reduction, REDUCTIONS):
        raise InvalidArgumentError(f"reduction is {shown(reduction)} but must be one of {REDUCTIONS}")
    if weight is not None:
        check_tensor("weight", weight)
        if weight.requires_grad and torch.is_grad_enabled():
            raise InvalidArgumentError("weight needs a gradient, which class weights do not get; pass weight.detach()")


def may_give_up(logits: Tensor) -> bool:
    """Whether autograd will tell anyone else who needs the logits that their gradient has overwritten them."""
    if torch.compiler.is_compiling() or not (logits.requires_grad and torch.is_grad_enabled()):
        return False
    if is_leaf_or_its_view(logits):
        raise InvalidArgumentError(
            "the logits are a leaf of the graph, such as a parameter, which inplace_backward would destroy; "
            "leave that option out"
        )
    return are_saved_tensors_guarded()
