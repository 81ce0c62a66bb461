"""The public function and the checks of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch import arguments
from primlet.torch.linear_loss.chunks import DIFFERENTIABLE
from primlet.torch.linear_loss.operators import Names, operators_for
from primlet.torch.ops.direct import takes_dtensors
from primlet.torch.ops.operator import AUTOCAST_DEVICES, check_memory
from primlet.torch.ops.pre_ops import real_type
from primlet.torch.sharded.groups import name_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_LOGIT_TYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


@takes_dtensors
def linear_cross_entropy(
    hidden: Tensor,
    linear_weight: Tensor,
    labels: Tensor,
    *,
    linear_bias: Tensor | None = None,
    chunk_rows: int | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    scale: float | None = None,
    temperature: Tensor | float | None = None,
    softcap: float | None = None,
    dtype: torch.dtype | None = None,
    group: ProcessGroup | None = None,
    shard_start: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(hidden, linear_weight, linear_bias), labels)`, with `chunk_rows` rows of logits at a time.

    The labels are class indices, one for each row along the last axis of `hidden`. The loss is f32 or f64, unless
    `dtype` names another type. The other options are those of `cross_entropy`.

    With `group`, `linear_weight` and `linear_bias` hold the classes from `shard_start` on. `hidden` is the same on
    every rank, and each gets its whole gradient.
    """
    if isinstance(hidden, torch.fx.Proxy):  # it has no shape yet, so the call is one node
        return torch.overrides.handle_torch_function(linear_cross_entropy, [hidden], **locals())
    loss = arguments.loss_of(weight, ignore_index, label_smoothing, z_loss, reduction)
    pre_ops = arguments.pre_ops_of(scale, temperature, softcap)
    check_shapes(hidden, linear_weight, linear_bias, labels)
    arguments.check_shard(group, shard_start)
    _check_classes(len(linear_weight), weight, is_sharded=group is not None)
    if chunk_rows is not None and (chunk_rows := arguments.integer("chunk_rows", chunk_rows, 64)) < 1:
        raise InvalidArgumentError(f"chunk_rows is {chunk_rows} but must be at least 1, or None to let primlet choose")
    logit_type = _logit_type(hidden, linear_weight, linear_bias)
    real = real_type(logit_type)
    dtype = real if dtype is None else arguments.result_type(hidden, dtype)
    if pre_ops.temperatures is not None:
        pre_ops = pre_ops._replace(temperatures=_for_each_row(pre_ops.temperatures, labels, real))

    early = _early_gradients([hidden, linear_weight, linear_bias, pre_ops.temperatures], logit_type, reduction)
    group_name = None if group is None else name_of(group, pre_ops)
    start = 0 if shard_start is None else arguments.integer("shard_start", shard_start, 62)
    tensors = hidden.reshape(labels.numel(), hidden.shape[-1]), linear_weight, linear_bias, labels.flatten()
    options = logit_type, chunk_rows, reduction, group_name, start, *loss, *pre_ops
    result = operators_for(group_name).forward(early, *tensors, *options)[0]
    return (result.reshape(labels.shape) if reduction == "none" else result).to(dtype)


def _early_gradients(inputs: Sequence[Tensor | None], logit_type: torch.dtype, reduction: str) -> Names:
    """The inputs whose gradients the forward call forms, before the loss's own gradient is known."""
    # A trace must be the same with and without gradients.
    if not torch.is_grad_enabled() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return ""
    if reduction == "none":  # each row's factor must enter the weight's sum
        return ""
    given = {name: each for name, each in zip(DIFFERENTIABLE, inputs) if each is not None}
    if logit_type == torch.float16 or any(each.dtype == torch.float16 for each in given.values()):
        return ""  # f16 underflows without the loss scale, which comes later
    return " ".join([name for name, each in given.items() if each.requires_grad])


def check_shapes(hidden: Tensor, linear_weight: Tensor, linear_bias: Tensor | None, labels: Tensor) -> None:
    arguments.check_floats("hidden", hidden)
    arguments.check_floats("linear_weight", linear_weight)
    arguments.check_tensor("labels", labels)
    if not hidden.ndim or linear_weight.ndim != 2 or linear_weight.shape[1] != hidden.shape[-1]:
        raise InvalidArgumentError(
            f"linear_weight has shape {tuple(linear_weight.shape)} but must have (classes, features), as a Linear's "
            f"weight does, where the features are the last axis of hidden, {tuple(hidden.shape)}"
        )
    if linear_bias is not None:
        arguments.check_floats("linear_bias", linear_bias, linear_weight.shape[:1], "one element for each class,")
    if labels.is_floating_point() or labels.is_complex() or labels.dtype == torch.bool:
        raise InvalidArgumentError(
            f"the labels are {labels.dtype} but must be integers, the index of each row's class; class probabilities "
            "are as large as the logits, so pass them to cross_entropy"
        )
    if labels.shape != hidden.shape[:-1]:
        raise InvalidArgumentError(
            f"the labels have shape {tuple(labels.shape)} but must have {tuple(hidden.shape[:-1])}, one for each row "
            f"of hidden, {tuple(hidden.shape)}"
        )
    check_memory("hidden", hidden)
    check_memory("labels", labels)


def _check_classes(classes: int, weight: Tensor | None, *, is_sharded: bool) -> None:
    """A shard may be empty, and the ranks check the weight's length together."""
    if not classes and not is_sharded:
        raise InvalidArgumentError("linear_weight has no rows but must have one for each class, and at least one")
    if weight is not None and not (weight.ndim == 1 and len(weight) and (is_sharded or len(weight) == classes)):
        raise InvalidArgumentError(
            f"weight has shape {tuple(weight.shape)} but must have one element for each class; the linear layer's "
            "own is linear_weight"
        )


def _logit_type(hidden: Tensor, linear_weight: Tensor, linear_bias: Tensor | None) -> torch.dtype:
    """As in torch's `linear`, autocast converts all but f64, and the types must then agree."""
    types = [each.dtype for each in (hidden, linear_weight, linear_bias) if each is not None]
    device = hidden.device.type
    if device in AUTOCAST_DEVICES and torch.is_autocast_enabled(device):
        types = [each if each == torch.float64 else torch.get_autocast_dtype(device) for each in types]
    if types[0] not in _LOGIT_TYPES or any(each != types[0] for each in types):
        raise InvalidArgumentError(
            f"hidden and the linear layer are {', '.join(map(str, types))} but must have one type, of f16, bf16, f32 "
            "and f64; convert them, or use autocast"
        )
    return types[0]


def _for_each_row(temperature: Tensor, labels: Tensor, real: torch.dtype) -> Tensor:
    rows = *labels.shape, 1
    extents = zip(reversed(temperature.shape), reversed(rows))
    if temperature.ndim > len(rows) or any(given != 1 and given != wanted for given, wanted in extents):
        raise InvalidArgumentError(
            f"temperature has shape {tuple(temperature.shape)} but must broadcast to {rows}, one for each row"
        )
    check_memory("temperature", temperature)
    return temperature.to(real).expand(rows).reshape(labels.numel(), 1)
