"""From torch's spellings of the arguments to the operators'. torch.compile traces all of this."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from primlet.core.arguments import is_one_of, real_number
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.core.post_ops import TORCH_NAMES
from primlet.pd.integers import is_whole_number
from primlet.pd.kinds.cross_entropy import REDUCTIONS
from primlet.torch.ops.loss import Loss
from primlet.torch.ops.operator import AUTOCAST_DEVICES, WEIGHT_NEEDS_GRADIENT, check_memory
from primlet.torch.ops.pre_ops import NO_PRE_OPS, PreOps

Dims: TypeAlias = int | Sequence[int] | None

_INTEGERS = int, numbers.Integral  # the first is much quicker to check
_NUMBERS = float, int, torch.SymFloat, torch.SymInt
_WIDENED_ELTWISE = frozenset({"exp", "exp_use_dst_for_bwd", "log", "pow", "powi", "soft_relu", "softplus", "square"})
"""torch's exp, log, pow and softplus, which autocast runs in f32 on a GPU. Its square is a pow."""
_WIDENED_NORMS = frozenset(
    f"{name} {device}"
    for name in ("layer_norm", "rms_norm")
    for device in AUTOCAST_DEVICES
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device.upper()}")
)
"""Where autocast runs torch's own in f32. That depends on the release: rms_norm joined layer_norm on GPUs in 2.12."""


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise InvalidArgumentError(f"{name} is {a_type(value)} but must be a tensor; see torch.as_tensor")
    if type(value) is Tensor and (value.is_nested or value.is_mkldnn or value.is_quantized):
        raise InvalidArgumentError(
            f"{name} is nested, quantised or in mkldnn's layout; call to_padded_tensor(), dequantize() or to_dense()"
        )


def check_floats(name: str, value: Any, shape: Sequence[int] | None = None, whose: str = "") -> None:
    check_tensor(name, value)
    if not value.is_floating_point():
        raise InvalidArgumentError(f"{name} is {value.dtype} but must be floating-point; convert it first")
    if shape is not None and value.shape != shape:
        raise InvalidArgumentError(f"{name} has shape {tuple(value.shape)} but must have {whose} {tuple(shape)}")


def optional_number(name: str, value: Any) -> Any:
    return None if value is None else number(name, value)


def number(name: str, value: Any) -> Any:
    """As an operator takes it. One that follows a dynamic shape stays symbolic."""
    if isinstance(value, _NUMBERS):
        return value
    if isinstance(value, Tensor):
        if torch._C._is_tracing():
            raise InvalidArgumentError(
                f"{name} is a tensor, as an extent is under torch.jit.trace, which cannot let it vary; pass "
                f"float({name}) to fix its value, or use torch.export"
            )
        raise InvalidArgumentError(
            f"{name} is a tensor but must be a number; of the options that scale x, only temperature may be a tensor"
        )
    if torch.compiler.is_compiling() and isinstance(value, np.ndarray):  # how Dynamo sees NumPy's scalars
        return value.item()
    return real_number(name, value)


def integer(name: str, value: Any, bits: int) -> Any:
    limit = 1 << (bits - 1)
    if (type(value) is int and -limit <= value < limit) or isinstance(value, torch.SymInt):
        return value
    if type(value) is not int and isinstance(value, numbers.Real) and float(value).is_integer():
        return integer(name, int(value), bits)  # type: ignore[call-overload]
    raise InvalidArgumentError(f"{name} is {shown(value)} but must be an integer of {bits} bits")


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
        if bias.dtype == torch.bool:
            raise InvalidArgumentError("bias is boolean, but a bias is added to the logits; pass it as mask")
    if mask is not None:
        check_tensor("mask", mask)
    scale, softcap = optional_number("scale", scale), optional_number("softcap", softcap)
    if temperature is None or isinstance(temperature, Tensor):
        return PreOps(bias, mask, temperature, scale, None, softcap, causal)
    return PreOps(bias, mask, None, scale, number("temperature", temperature), softcap, causal)


def result_type(x: Tensor, dtype: torch.dtype | None, *, is_loss: bool = False) -> torch.dtype:
    if dtype is not None:
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise InvalidArgumentError(f"dtype is {dtype} but must be a floating-point type of torch's")
        return dtype
    dtype = x.dtype
    if not dtype.is_floating_point:
        return torch.float64 if dtype.itemsize >= 4 else torch.float32
    return torch.float32 if dtype.itemsize < 4 and _is_autocast(x, is_loss) else dtype


def eltwise_type(x: Tensor, alg: str, alpha: float | None, beta: float | None) -> torch.dtype | None:
    """None stands for the type of x. It checks x and alg on the way."""
    check_tensor("x", x)
    if not isinstance(alg, str):
        raise InvalidArgumentError(f"alg is {shown(alg)} but must be a function's name, such as 'relu'")
    alg = alg.removeprefix("eltwise_")
    if not x.is_floating_point():
        alpha = TORCH_NAMES[alg].alpha if alpha is None and alg in TORCH_NAMES else alpha
        return None if all(each is None or is_whole_number(each) for each in (alpha, beta)) else result_type(x, None)
    return torch.float32 if x.dtype.itemsize < 4 and alg in _WIDENED_ELTWISE and _is_autocast(x) else None


def gated_type(gate: Tensor, up: Tensor, alg: str) -> torch.dtype:
    """That of the two steps in torch. It checks the arguments on the way."""
    check_floats("gate", gate)
    check_floats("up", up, gate.shape, "the gate's")
    return common_type(eltwise_type(gate, alg, None, None) or gate.dtype, up.dtype)


def common_type(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    """For floats. torch's own rule is the same, but refuses f8."""
    if first == second:
        return first
    if first.itemsize == second.itemsize:
        return torch.float32
    return first if first.itemsize > second.itemsize else second


def norm_type(x: Tensor, name: str, dtype: torch.dtype | None) -> torch.dtype:
    is_as_torchs = dtype is None and f"{name} {x.device.type}" not in _WIDENED_NORMS
    return x.dtype if is_as_torchs else result_type(x, dtype)


def norm_axes(x: Tensor, normalized_shape: Any, weight: Tensor | None, bias: Tensor | None) -> list[int]:
    """Counted from the end. It checks the tensors on the way."""
    check_floats("input", x)
    if isinstance(normalized_shape, (Tensor, np.ndarray)) and normalized_shape.ndim:
        raise InvalidArgumentError("normalized_shape is an array but must be a list of extents; the weight comes next")
    extents = tuple(normalized_shape) if isinstance(normalized_shape, tuple | list) else (normalized_shape,)
    if not extents or x.shape[-len(extents) :] != extents:
        raise InvalidArgumentError(
            f"normalized_shape is {shown(normalized_shape)} but must be the last one or more of the input's extents, "
            f"{tuple(x.shape)}"
        )
    for name, parameter in ("weight", weight), ("bias", bias):
        if parameter is not None:
            check_floats(name, parameter, extents, "normalized_shape,")
    return list(range(-len(extents), 0))


def summands(x: Tensor, residual: Tensor) -> list[Tensor]:
    """A kernel rounds the sum to the type of the first, so that one has the type of torch's x + residual."""
    check_floats("residual", residual, x.shape, "the input's")
    dtype = common_type(x.dtype, residual.dtype)
    if x.dtype == dtype:
        return [x, residual]
    if residual.dtype == dtype:
        return [residual, x]
    check_memory("input", x)
    return [x.to(dtype), residual]


def _is_autocast(x: Tensor, is_loss: bool = False) -> bool:
    """As in torch, autocast widens a loss everywhere, and the others except on the CPU. No input is converted."""
    return (is_loss or not x.is_cpu) and not x.is_meta and torch.is_autocast_enabled(x.device.type)


def class_axis(logits: Tensor, labels: Tensor, axis: int | None, *, is_sharded: bool) -> int:
    """Counted from the end. It checks the labels on the way."""
    check_tensor("logits", logits)
    check_tensor("labels", labels)
    if labels.is_floating_point():
        raise InvalidArgumentError(f"the labels are {labels.dtype} but must be integers, the index of each row's class")
    shape, rows = list(logits.shape), list(labels.shape)
    # A shard's shape differs between ranks, which must all choose alike.
    if axis is None and len(shape) > 2 and not is_sharded and rows == shape[:1] + shape[2:]:
        if rows == shape[:-1]:
            raise InvalidArgumentError(
                f"in logits of shape {tuple(shape)} the classes could lie on axis 1, as in torch, or on the last; "
                "pass dim=1 or dim=-1"
            )
        axis = 1
    chosen = one_axis(logits, axis)
    before, after = shape[:chosen], shape[len(shape) + chosen + 1 :]
    if rows != before + after and rows != [*before, 1, *after]:
        raise InvalidArgumentError(
            f"the labels have shape {tuple(rows)} but must have {tuple(before + after)}, one for each row of the "
            f"logits {tuple(shape)} along axis {chosen}; dim= names another axis"
        )
    return chosen


def one_axis(logits: Tensor, axis: Dims) -> int:
    chosen, *others = axes_of(logits, axis)
    if others or not logits.ndim:
        raise InvalidArgumentError(
            f"the classes must lie along one axis, not {axis} of the shape {tuple(logits.shape)}"
        )
    return chosen


def soft_class_axis(logits: Tensor, probabilities: Tensor, axis: int | None) -> int:
    """Counted from the end. It checks the probabilities on the way."""
    check_floats("logits", logits)
    check_tensor("labels", probabilities)
    if probabilities.shape != logits.shape:
        raise InvalidArgumentError(
            f"the labels are {probabilities.dtype} with shape {tuple(probabilities.shape)} but must be integers, the "
            f"index of each row's class, or for class probabilities have the logits' shape, {tuple(logits.shape)}"
        )
    if axis is None and logits.ndim > 2:
        raise InvalidArgumentError(
            f"in probabilities of shape {tuple(logits.shape)} the classes could lie on axis 1, as in torch, or on the "
            "last; pass dim=1 or dim=-1"
        )
    return one_axis(logits, axis)


def check_shard(group: Any, shard_start: Any) -> None:
    if (group is None) != (shard_start is None):
        raise InvalidArgumentError(
            "group= and shard_start=, this rank's first class, go together; pass both or neither"
        )


def loss_of(weight: Tensor | None, ignore_index: Any, label_smoothing: Any, z_loss: Any, reduction: str) -> Loss:
    """It checks the reduction on the way."""
    if not is_one_of(reduction, REDUCTIONS):
        raise InvalidArgumentError(f"reduction is {shown(reduction)} but must be one of {REDUCTIONS}")
    if weight is not None:
        check_tensor("weight", weight)
        if weight.requires_grad and torch.is_grad_enabled():
            raise InvalidArgumentError(WEIGHT_NEEDS_GRADIENT)
    ignore_index = integer("ignore_index", ignore_index, 64)
    return Loss(weight, ignore_index, number("label_smoothing", label_smoothing), number("z_loss", z_loss))
