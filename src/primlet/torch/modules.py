"""The functions as modules. Options that belong to the model are given once, and those of a batch at each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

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
        """The loss of `logits` against the integer `labels`."""
        return functions.cross_entropy(logits, labels, **self._options())
