"""A rule takes a public function and its arguments. It calls the function on this rank's shards, and joins the results.

It checks the whole shapes first, so that every rank refuses alike and none is left waiting in a collective.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch import arguments
from primlet.torch.arguments import Dims, axes_of, either, result_type
from primlet.torch.dtensors.split import Split, sharded_dims
from primlet.torch.linear_loss.function import check_shapes
from primlet.torch.losses import check_labels
from primlet.torch.ops.pre_ops import real_type

Function: TypeAlias = Callable[..., Any]
Options: TypeAlias = dict[str, Any]


def run(function: Function, given: tuple[Any, ...], options: Options) -> Any:
    for name in "group", "shard_start":
        if options.pop(name, None) is not None:
            raise InvalidArgumentError(f"a DTensor's placements say how it is split, so leave {name}= out")
    return RULES[function.__name__](function, *given, **options)


def _softmax(function: Function, x: DTensor, axis: Dims = None, *, dim: Dims = None, **options: Any) -> Tensor:
    axes = axes_of(x, either(axis, dim))
    split = Split(x, axes, has_group=True)
    return split.joined(function(split.shard("x", x), axes, group=split.group, **_with_pre_ops(split, x, options)))


def _logsumexp(function: Function, x: DTensor, axis: Dims = None, *, dim: Dims = None, **options: Any) -> Tensor:
    axes = axes_of(x, either(axis, dim))
    split = Split(x, axes, has_group=True)
    result = function(split.shard("x", x), axes, group=split.group, **_with_pre_ops(split, x, options))
    return split.joined(result, split.row_dims(keeps_axes=result.ndim == x.ndim))


def _with_pre_ops(split: Split, x: Tensor, options: Options) -> Options:
    dims = {"bias": None, "mask": None, "temperature": split.row_dims(keeps_axes=True)}
    options = options | {name: split.shard(name, options[name], dims[name]) for name in dims if name in options}
    if options.get("causal") and x.ndim >= 2 and (split.splits(-2) or split.splits(-1) or split.group is not None):
        # A kernel would count from the shard's own corner.
        queries, keys = (torch.arange(extent, device=x.device) for extent in split.shape[-2:])
        visible = split.shard("keys", keys) <= split.shard("queries", queries[:, None] + len(keys) - len(queries))
        if (mask := options.get("mask")) is not None:
            arguments.check_tensor("mask", mask)
            visible = visible.logical_and(mask)
        options |= {"causal": False, "mask": visible}
    return options


def _log_probs(function: Function, logits: DTensor, labels: Tensor, dim: int = -1, **options: Any) -> Any:
    axis = arguments.one_axis(logits, dim)
    check_labels(logits, labels, axis)
    split = Split(logits, [axis], has_group=True)
    label_dims = split.row_dims(keeps_axes=labels.ndim == logits.ndim)
    given = split.shard("logits", logits), split.shard("labels", labels, label_dims), axis
    result = function(*given, **_with_pre_ops(split, logits, options), **split.group_options)
    if not options.get("return_entropy"):
        return split.joined(result, label_dims)
    return split.joined(result[0], label_dims), split.joined(result[1], split.row_dims(keeps_axes=False))


def _entropy(function: Function, logits: DTensor, dim: Dims = -1, **options: Any) -> Tensor:
    split = Split(logits, axes_of(logits, dim), has_group=True)
    result = function(split.shard("logits", logits), dim, group=split.group, **_with_pre_ops(split, logits, options))
    return split.joined(result, split.row_dims(keeps_axes=False))


def _kl_divergence(function: Function, p_logits: DTensor, q_logits: Tensor, dim: Dims = -1, **options: Any) -> Tensor:
    arguments.check_floats("q_logits", q_logits, p_logits.shape, "that of p_logits,")
    split = Split(p_logits, axes_of(p_logits, dim), has_group=True)
    given = split.shard("p_logits", p_logits), split.shard("q_logits", q_logits), dim
    result = function(*given, group=split.group, **_with_pre_ops(split, p_logits, options))
    return split.joined(result, split.row_dims(keeps_axes=False))


def _cross_entropy(
    function: Function,
    logits: DTensor,
    labels: Tensor,
    axis: int | None = None,
    *,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    inplace_backward: bool = False,  # dropped, as autograd would not see that a DTensor's shard was overwritten
    **options: Any,
) -> Tensor:
    result = result_type(logits, dtype, is_loss=True)
    if is_soft := isinstance(labels, Tensor) and labels.is_floating_point():
        axis = arguments.soft_class_axis(logits, labels, either(axis, dim))
        result = dtype or arguments.common_type(result, labels.dtype)
    else:
        axis = arguments.class_axis(logits, labels, either(axis, dim), is_sharded=False)
    split = Split(logits, [axis], has_group=True)
    row_dims = split.row_dims(keeps_axes=labels.ndim == logits.ndim and not is_soft)
    own_labels = split.shard("labels", labels, None if is_soft else row_dims)
    loss = partial(function, split.shard("logits", logits), own_labels, axis, **_with_pre_ops(split, logits, options))
    return _reduced(split, loss, own_labels, row_dims, real_type(logits.dtype, result), result)


def _linear_cross_entropy(
    function: Function,
    hidden: DTensor,
    linear_weight: Tensor,
    labels: Tensor,
    *,
    linear_bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """The call has the logits' shape. Where the same ranks split the rows and the classes, the rows are gathered."""
    check_shapes(hidden, linear_weight, linear_bias, labels)
    dims = [None if dim == -1 else dim for dim in sharded_dims(hidden)]
    if isinstance(linear_weight, DTensor) and linear_weight.device_mesh == hidden.device_mesh:
        dims = [-1 if classes == -2 else rows for rows, classes in zip(dims, sharded_dims(linear_weight))]
    split = Split(hidden, [-1], has_group=True, shape=[*labels.shape, len(linear_weight)], dims=dims)
    row_dims = split.row_dims(keeps_axes=False)
    own_hidden = split.shard("hidden", hidden, split.row_dims(keeps_axes=True))
    own_weight = split.shard("linear_weight", linear_weight, [-1, None])
    own_labels = split.shard("labels", labels, row_dims)
    options = _with_pre_ops(split, hidden, options) | {"linear_bias": split.shard("linear_bias", linear_bias)}
    loss, real = partial(function, own_hidden, own_weight, own_labels, **options), real_type(hidden.dtype)
    return _reduced(split, loss, own_labels, row_dims, real, result_type(hidden, dtype or real))


def _reduced(
    split: Split, loss: partial[Tensor], labels: Tensor, row_dims: Any, real: torch.dtype, dtype: torch.dtype
) -> Tensor:
    """Ranks count different numbers of labels, so a mean is the total of their sums over the total of their counts."""
    given = loss.keywords
    reduction, weight = given.get("reduction", "mean"), split.shard("weight", given.get("weight"), [None])
    counting = arguments.loss_of(weight, given.get("ignore_index", -100), 0.0, 0.0, reduction)
    options = {"weight": weight, **split.group_options}
    if reduction == "none" or not split.splits_rows:
        return split.joined(loss(dtype=dtype, **options), row_dims if reduction == "none" else [])
    own_sum = loss(reduction="sum", dtype=real, **options)
    if reduction == "sum":
        result = split.summed(own_sum)
    elif labels.is_floating_point():  # with probabilities every row counts once
        result = split.summed(own_sum) / math.prod([split.shape[dim] for dim in row_dims])
    else:
        total, count = split.summed(torch.stack([own_sum, counting.label_weights(labels, real).sum()])).unbind()
        result = total / count
    return split.joined(result.to(dtype), [])


def _norm(
    function: Function, input: DTensor, normalized_shape: Any, weight: Any = None, *others: Any, **options: Any
) -> Any:
    """`others` are the bias and eps, or eps alone."""
    split = Split(input, arguments.norm_axes(input, normalized_shape, weight, None))
    if (residual := options.get("residual")) is not None:
        arguments.check_floats("residual", residual, input.shape, "the input's")
    given = split.shard("input", input), normalized_shape, split.shard("weight", weight)
    options = {name: split.shard(name, value) for name, value in options.items()}
    result = function(*given, *[split.shard("bias", each) for each in others], **options)
    return split.joined(result) if residual is None else (split.joined(result[0]), split.joined(result[1]))


def _elementwise(function: Function, x: DTensor, *others: Any, **options: Any) -> Tensor:
    split = Split(x)
    return split.joined(function(split.shard("x", x), *others, **options))


def _gated(function: Function, gate: DTensor, up: Tensor, *others: Any, **options: Any) -> Tensor:
    arguments.check_floats("up", up, gate.shape, "the gate's")
    split = Split(gate)
    return split.joined(function(split.shard("gate", gate), split.shard("up", up), *others, **options))


RULES: dict[str, Function] = {
    "softmax": _softmax,
    "log_softmax": _softmax,
    "logsumexp": _logsumexp,
    "log_probs": _log_probs,
    "entropy": _entropy,
    "kl_divergence": _kl_divergence,
    "cross_entropy": _cross_entropy,
    "linear_cross_entropy": _linear_cross_entropy,
    "layer_norm": _norm,
    "rms_norm": _norm,
    "eltwise": _elementwise,
    "threshold": _elementwise,
    "powi": _elementwise,
    "gated": _gated,
}
