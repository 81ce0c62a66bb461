"""The functions as modules. Options that belong to the model are given once, and those of a batch at each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from primlet.core.arguments import real_number
from primlet.core.errors import InvalidArgumentError
from primlet.torch import functions
from primlet.torch.arguments import Dims, either

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_MAY_BE_TENSORS = "weight", "temperature"


class _WithOptions(torch.nn.Module):
    """Each option is an attribute. A tensor is a buffer or a parameter, so it moves and is saved with the module."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self._option_names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        """An option may change between a number and a tensor. As in torch's losses, None is an empty buffer."""
        if name in _MAY_BE_TENSORS and name not in self._parameters and not isinstance(value, torch.nn.Parameter):
            if value is not None and not isinstance(value, Tensor):
                self._buffers.pop(name, None)
            elif name not in self._buffers:
                vars(self).pop(name, None)
                self.register_buffer(name, None)
        super().__setattr__(name, value)

    @property
    def axis(self) -> Any:
        """Another name for `dim`."""
        return self.dim

    @axis.setter
    def axis(self, value: Any) -> None:
        self.dim = value

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def extra_repr(self) -> str:
        """The options that are set, but for tensors."""
        given = {name: value for name, value in self._options().items() if value is not None and value is not False}
        return ", ".join(f"{name}={value!r}" for name, value in given.items() if not isinstance(value, Tensor))


class Softmax(_WithOptions):
    """`softmax` as a module. A `temperature` that is a `Parameter` is learned."""

    def __init__(
        self,
        dim: Dims = None,
        *,
        axis: Dims = None,
        scale: float | None = None,
        temperature: Tensor | float | None = None,
        softcap: float | None = None,
        causal: bool = False,
        inf_as_zero: bool = False,
        dtype: torch.dtype | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        pre_ops = {"scale": scale, "temperature": temperature, "softcap": softcap, "causal": causal}
        super().__init__(
            {"dim": either(axis, dim), **pre_ops, "inf_as_zero": inf_as_zero, "dtype": dtype, "group": group}
        )

    def forward(self, x: Tensor, *, bias: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """The softmax of `x`, with this batch's `bias` and `mask`."""
        return functions.softmax(x, bias=bias, mask=mask, **self._options())


class LogSoftmax(_WithOptions):
    """`log_softmax` as a module. A `temperature` that is a `Parameter` is learned."""

    def __init__(
        self,
        dim: Dims = None,
        *,
        axis: Dims = None,
        scale: float | None = None,
        temperature: Tensor | float | None = None,
        softcap: float | None = None,
        causal: bool = False,
        dtype: torch.dtype | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        pre_ops = {"scale": scale, "temperature": temperature, "softcap": softcap, "causal": causal}
        super().__init__({"dim": either(axis, dim), **pre_ops, "dtype": dtype, "group": group})

    def forward(self, x: Tensor, *, bias: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """The log-softmax of `x`, with this batch's `bias` and `mask`."""
        return functions.log_softmax(x, bias=bias, mask=mask, **self._options())


class CrossEntropyLoss(_WithOptions):
    """`cross_entropy` as a module. It loads the state of a `torch.nn.CrossEntropyLoss`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        dim: int | None = None,
        axis: int | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        reduction: str = "mean",
        scale: float | None = None,
        temperature: Tensor | float | None = None,
        softcap: float | None = None,
        dtype: torch.dtype | None = None,
        inplace_backward: bool = False,
        group: ProcessGroup | None = None,
        shard_start: int | None = None,
    ) -> None:
        loss = {"weight": weight, "ignore_index": ignore_index, "label_smoothing": label_smoothing, "z_loss": z_loss}
        pre_ops = {"scale": scale, "temperature": temperature, "softcap": softcap}
        running = {"dtype": dtype, "inplace_backward": inplace_backward, "group": group, "shard_start": shard_start}
        super().__init__({"dim": either(axis, dim), **loss, "reduction": reduction, **pre_ops, **running})

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of `logits` against `labels`, which are class indices or probabilities."""
        return functions.cross_entropy(logits, labels, **self._options())


def _demand_own_forward(module: torch.nn.Module, arguments: Any) -> None:
    """Unless one of its modules has a hook, torch's encoder layer may apply a norm's weight without calling it."""


class _WithWeightOffset(torch.nn.Module):
    """What our norms add to torch's, which come after this among their bases."""

    weight: torch.nn.Parameter
    weight_offset = 0.0  # until torch's constructor, which resets the parameters, has run

    def _set_offset(self, weight_offset: float) -> None:
        self.weight_offset = real_number("weight_offset", weight_offset)
        if self.weight is None and self.weight_offset:
            raise InvalidArgumentError(f"weight_offset is {weight_offset}, which needs elementwise_affine=True")
        self.reset_parameters()
        if self.weight_offset:
            self.register_forward_pre_hook(_demand_own_forward)

    def reset_parameters(self) -> None:
        """The gain, weight + weight_offset, starts at 1."""
        super().reset_parameters()  # type: ignore[misc]
        if self.weight_offset:
            torch.nn.init.constant_(self.weight, 1 - self.weight_offset)

    def extra_repr(self) -> str:
        """torch's, and the offset if there is one."""
        return super().extra_repr() + f", weight_offset={self.weight_offset}" * bool(self.weight_offset)


class LayerNorm(_WithWeightOffset, torch.nn.LayerNorm):
    """A `torch.nn.LayerNorm` that runs `layer_norm`. As there, `dtype` is that of the parameters."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        weight_offset: float = 0.0,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)
        self._set_offset(weight_offset)

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Any:
        """The norm of `input`. With `residual`, the norm of input + residual, and that sum."""
        shape, offset = self.normalized_shape, self.weight_offset
        return functions.layer_norm(
            input, shape, self.weight, self.bias, self.eps, residual=residual, weight_offset=offset
        )


class RMSNorm(_WithWeightOffset, torch.nn.RMSNorm):
    """A `torch.nn.RMSNorm` that runs `rms_norm`. With Gemma's `weight_offset` of 1, the weight starts at 0."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        weight_offset: float = 0.0,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)
        self._set_offset(weight_offset)

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Any:
        """The norm of `x`. With `residual`, the norm of x + residual, and that sum."""
        shape, offset = self.normalized_shape, self.weight_offset
        return functions.rms_norm(x, shape, self.weight, self.eps, residual=residual, weight_offset=offset)
