"""torch.nn.functional, with primlet's kernels behind the functions that primlet has. Any other name is torch's own.

torch's own function also runs for an activation with `inplace=True` or on integers, and for a negative `eps`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.nn import _reduction
from torch.nn import functional as torchs

from primlet.core.arguments import is_one_of
from primlet.core.errors import InvalidArgumentError, shown
from primlet.torch import functions as pt
from primlet.torch.arguments import axes_of, check_floats, check_tensor, result_type
from primlet.torch.linear_loss.function import linear_cross_entropy as chunked_loss
from primlet.torch.ops.pre_ops import real_type

__all__ = [
    "cross_entropy",
    "elu",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "layer_norm",
    "leaky_relu",
    "linear_cross_entropy",
    "log_softmax",
    "logsigmoid",
    "mish",
    "relu",
    "relu6",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "tanh",
    "threshold",
]

_Parameters = ParamSpec("_Parameters")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(torchs, name)


def _one_fx_node(body: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """For a function that reads a shape or a type, which torch.fx's proxies do not have yet."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(input := arguments[0] if arguments else keywords.get("input"), torch.fx.Proxy):
            return torch.overrides.handle_torch_function(function, [input], *arguments, **keywords)
        return body(*arguments, **keywords)

    function.__code__ = function.__code__.replace(co_name=body.__name__)  # Dynamo counts recompiles for each code
    return functools.update_wrapper(function, body)


@_one_fx_node
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """exp(input) / sum(exp(input)) along `dim`. As in torch, the result is contiguous, so that `view` takes it."""
    return pt.softmax(input, _softmax_dim("softmax", input, dim, _stacklevel), dtype=dtype).contiguous()


@_one_fx_node
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """The softmax of -input."""
    return pt.softmax(input, _softmax_dim("softmin", input, dim, _stacklevel), scale=-1.0, dtype=dtype).contiguous()


@_one_fx_node
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """The logarithm of the softmax."""
    return pt.log_softmax(input, _softmax_dim("log_softmax", input, dim, _stacklevel), dtype=dtype).contiguous()


def _softmax_dim(name: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    """Without `dim`, torch warns and chooses by the rank. Two more of our frames lie above its warning."""
    if dim is not None:
        return dim
    check_tensor("input", input)
    return torchs._get_softmax_dim(name, input.ndim, stacklevel + 2)  # type: ignore[attr-defined, no-any-return]


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(input - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""
    function: Callable[..., Tensor] = torchs.layer_norm if _is_negative(eps) else pt.layer_norm
    return function(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """input / sqrt(mean(input ** 2) + eps) * weight, over the last axes."""
    function: Callable[..., Tensor] = torchs.rms_norm if _is_negative(eps) else pt.rms_norm
    return function(input, normalized_shape, weight, eps)


def _is_negative(eps: Any) -> bool:
    """torch takes a negative eps, which our norms refuse."""
    return isinstance(eps, int | float) and eps < 0


@_one_fx_node
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits whose classes lie on axis 1, or on their only axis. `target` has indices or probabilities."""
    check_tensor("input", input)
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce)
    check_tensor("target", target)
    if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():  # torch's loss has no axis then
        target = target[0]
    return pt.cross_entropy(
        input,
        target,
        1 if input.ndim > 1 else 0,
        weight=weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


@_one_fx_node
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """A linear layer's `cross_entropy`, as in torch 2.13. Of `options`, only `batch_chunk_size` has an effect.

    It works in chunks of rows, unless `target` has probabilities or `linear_weight` has more than two axes.
    """
    for name, tensor in ("input", input), ("linear_weight", linear_weight), ("target", target):
        check_tensor(name, tensor)
    if ignore_index is not None and target.is_floating_point():
        raise InvalidArgumentError(f"ignore_index is {ignore_index}, but the target has probabilities; leave it out")
    loss: dict[str, Any] = {"weight": weight, "reduction": reduction, "label_smoothing": label_smoothing}
    loss["ignore_index"] = -100 if ignore_index is None else ignore_index
    if linear_weight.ndim <= 2 and not target.is_floating_point():
        loss["chunk_rows"] = None if options is None else options.batch_chunk_size
        dtype = result_type(input, None, is_loss=True)
        return chunked_loss(input, linear_weight, target, linear_bias=linear_bias, dtype=dtype, **loss)

    outputs = linear_weight.shape[:-1]
    if linear_bias is not None:
        check_floats("linear_bias", linear_bias, outputs, "one element for each output,")
    logits = torchs.linear(input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten())
    return pt.cross_entropy(logits.unflatten(-1, outputs), target, -len(outputs), **loss)  # type: ignore[no-untyped-call]


def _needs_torchs(input: Tensor, inplace: bool = False) -> bool:
    """Our operators never write to their input, and their rules for integers are oneDNN's."""
    return inplace or (isinstance(input, Tensor) and not input.is_floating_point())


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return torchs.relu(input, inplace) if _needs_torchs(input, inplace) else pt.eltwise(input, "relu")


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` within 0 and 6."""
    return torchs.relu6(input, inplace) if _needs_torchs(input, inplace) else pt.eltwise(input, "relu6")


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` within `min_val` and `max_val`."""
    if _needs_torchs(input, inplace):
        return torchs.hardtanh(input, min_val, max_val, inplace)
    return pt.eltwise(input, "clip_v2", alpha=min_val, beta=max_val)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where input <= `threshold`, and `input` elsewhere."""
    if _needs_torchs(input, inplace):
        return torchs.threshold(input, threshold, value, inplace)
    return pt.threshold(input, threshold, value)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` above 0, and negative_slope * input below."""
    if _needs_torchs(input, inplace):
        return torchs.leaky_relu(input, negative_slope, inplace)
    return pt.eltwise(input, "relu", alpha=negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and alpha * (exp(input) - 1) below."""
    return torchs.elu(input, alpha, inplace) if _needs_torchs(input, inplace) else pt.eltwise(input, "elu", alpha=alpha)


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function, or with "tanh" its usual approximation."""
    if not is_one_of(approximate, ("none", "tanh")):
        raise InvalidArgumentError(f"approximate is {shown(approximate)} but must be 'none' or 'tanh'")
    if _needs_torchs(input):
        return torchs.gelu(input, approximate=approximate)
    return pt.eltwise(input, "gelu_erf" if approximate == "none" else "gelu_tanh")


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return torchs.silu(input, inplace) if _needs_torchs(input, inplace) else pt.eltwise(input, "silu")


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * tanh(softplus(input))."""
    return torchs.mish(input, inplace) if _needs_torchs(input, inplace) else pt.eltwise(input, "mish")


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """input / 6 + 1 / 2, within 0 and 1."""
    if _needs_torchs(input, inplace):
        return torchs.hardsigmoid(input, inplace)
    return pt.eltwise(input, "hardsigmoid", alpha=1 / 6, beta=0.5)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input * hardsigmoid(input)."""
    if _needs_torchs(input, inplace):
        return torchs.hardswish(input, inplace)
    return pt.eltwise(input, "hardswish", alpha=1 / 6, beta=0.5)


@_one_fx_node
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * input)) / beta, or `input` where beta * input > `threshold`."""
    if _needs_torchs(input):
        return torchs.softplus(input, beta, threshold)
    result, real = pt.eltwise(input, "soft_relu", alpha=beta), real_type(input.dtype)
    # Beyond the threshold the two differ by less than exp(-threshold), which by default f32 cannot show.
    if threshold > -math.log(torch.finfo(real).eps / 2):
        return result
    return torch.where(input.to(real) * beta > threshold, input, result)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(input))."""
    if _needs_torchs(input):
        return torchs.logsigmoid(input)
    return pt.eltwise(input, "soft_relu", alpha=-1.0).to(input.dtype)  # torch's autocast widens only softplus


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-input))."""
    return torch.sigmoid(input) if _needs_torchs(input) else pt.eltwise(input, "sigmoid")


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return torch.tanh(input) if _needs_torchs(input) else pt.eltwise(input, "tanh")


@_one_fx_node
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `input` along `dim`, times the sigmoid of the second."""
    check_floats("input", input)
    axis = axes_of(input, dim)[0]
    if not input.ndim or input.shape[axis] % 2:
        raise InvalidArgumentError(f"input has shape {tuple(input.shape)} but must have an even extent on axis {dim}")
    up, gate = input.chunk(2, axis)
    return pt.gated(gate, up, "sigmoid")
