"""A rule takes a public function and its arguments. It calls the function on this rank's shards, and joins the results.

It checks the whole shapes first, so that every rank refuses alike and none is left waiting in a collective.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from primlet.core.errors import InvalidArgumentError
from primlet.torch import arguments
from primlet.torch.arguments import Dims, axes_of, either, result_type
from primlet.torch.dtensors.split import Split, sharded_dims
from primlet.torch.linear_loss.function import check_shapes
from primlet.torch.ops.pre_ops import real_type

Function: TypeAlias = Callable[..., Any]
Options: TypeAlias = dict[str, Any]


def run(function: Function, given: tuple[Any, ...], options: Options) -> Any:
    if function.__name__ not in RULES:
        raise InvalidArgumentError(f"{function.__name__} takes no DTensor; pass its full_tensor()")
    options = dict(options)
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


def _cross_entropy(
    function: Function,
    logits: DTensor,
    labels: Tensor,
    axis: int | None = None,
    *,
    dim: int | None = None,
    inplace_backward: bool = False,  # autograd would not see that a DTensor's shard was overwritten
    **options: Any,
) -> Tensor:
    axis = arguments.class_axis(logits, labels, either(axis, dim), is_sharded=False)
    split, dtype = Split(logits, [axis], has_group=True), result_type(logits, options.pop("dtype", None), is_loss=True)
    label_dims = split.row_dims(keeps_axes=labels.ndim == logits.ndim)
    own_logits, own_labels = split.shard("logits", logits), split.shard("labels", labels, label_dims)
    options = _with_pre_ops(split, logits, options) | split.group_options

    def loss(**given: Any) -> Any:
        return function(own_logits, own_labels, axis, **given)

    return _reduced(split, loss, own_labels, label_dims, real_type(logits.dtype, dtype), dtype, **options)


def _linear_cross_entropy(
    function: Function,
    hidden: DTensor,
    linear_weight: Tensor,
    labels: Tensor,
    *,
    linear_bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The call's shape is that of the logits. Where both the rows and the classes are split, the rows are gathered."""
    check_shapes(hidden, linear_weight, linear_bias, labels)
    dims = [None if dim == -1 else dim for dim in sharded_dims(hidden)]
    if isinstance(linear_weight, DTensor) and linear_weight.device_mesh == hidden.device_mesh:
        dims = [-1 if classes == -2 else rows for rows, classes in zip(dims, sharded_dims(linear_weight))]
    split = Split(hidden, [-1], has_group=True, shape=[*labels.shape, len(linear_weight)], dims=dims)
    label_dims, real = split.row_dims(keeps_axes=False), real_type(hidden.dtype)
    own_hidden = split.shard("hidden", hidden, split.row_dims(keeps_axes=True))
    own_weight = split.shard("linear_weight", linear_weight, [-1, None])
    own_bias, own_labels = split.shard("linear_bias", linear_bias), split.shard("labels", labels, label_dims)
    dtype = result_type(hidden, options.pop("dtype", None) or real)
    options = _with_pre_ops(split, hidden, options) | split.group_options

    def loss(**given: Any) -> Any:
        return function(own_hidden, own_weight, own_labels, linear_bias=own_bias, **given)

    return _reduced(split, loss, own_labels, label_dims, real, dtype, **options)


def _reduced(
    split: Split,
    loss: Function,
    labels: Tensor,
    label_dims: Any,
    real: torch.dtype,
    dtype: torch.dtype,
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    **options: Any,
) -> Tensor:
    """Ranks count different numbers of labels, so a mean is the total of their sums over the total of their counts."""
    counted = arguments.loss_of(weight, ignore_index, 0.0, 0.0, reduction)
    weight = split.shard("weight", weight, [None])
    options |= {"weight": weight, "ignore_index": ignore_index}
    if reduction == "none" or not split.splits_rows:
        return split.joined(
            loss(reduction=reduction, dtype=dtype, **options), label_dims if reduction == "none" else []
        )
    own_sum = loss(reduction="sum", dtype=real, **options)
    own_count = counted._replace(weight=weight).label_weights(labels, real).sum()
    total, count = split.summed(torch.stack([own_sum, own_count])).unbind()
    return split.joined((total if reduction == "sum" else total / count).to(dtype), [])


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
    "cross_entropy": _cross_entropy,
    "linear_cross_entropy": _linear_cross_entropy,
    "layer_norm": _norm,
    "rms_norm": _norm,
    "eltwise": _elementwise,
    "threshold": _elementwise,
    "powi": _elementwise,
    "gated": _gated,
}
