"""The pre-ops as operators take them, and in torch's own operations for the gradients that no kernel gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.torch.ops.operator import Needs

SCHEMA = (
    "Tensor? bias, Tensor? mask, Tensor? temperatures, Scalar? scale, Scalar? temperature, Scalar? softcap, bool causal"
)
"""A Scalar may stay symbolic in a compiled graph, where a float would fix its value."""


class PreOps(NamedTuple):
    """The last arguments of each operator over rows. A schema has no unions, so a tensor temperature is apart."""

    bias: Tensor | None = None
    mask: Tensor | None = None
    temperatures: Tensor | None = None
    scale: float | None = None
    temperature: float | None = None
    softcap: float | None = None
    causal: bool = False

    @staticmethod
    def ending(arguments: Sequence[Any]) -> PreOps:
        return PreOps(*arguments[-len(PreOps._fields) :])

    @property
    def scaling(self) -> dict[str, Any]:
        """The keywords that the plain cross-entropy takes."""
        temperature = self.temperature if self.temperatures is None else self.temperatures
        return {"scale": self.scale, "temperature": temperature, "softcap": self.softcap}

    @property
    def keywords(self) -> dict[str, Any]:
        return {"bias": self.bias, "mask": self.mask, "causal": self.causal, **self.scaling}

    def factor(self, dtype: torch.dtype) -> Tensor | float:
        scale = 1.0 if self.scale is None else self.scale
        if self.temperatures is None:
            return scale if self.temperature is None else scale / self.temperature
        return scale / _positive(self.temperatures, dtype)

    def logits(self, x: Tensor) -> Tensor:
        """Rounded as the kernels round them, since a large logit's last bit shows once the peak is taken off."""
        z = x if self.scale is None else x * self.scale
        if self.temperatures is not None:
            z = z * _positive(self.temperatures, x.dtype).reciprocal()
        elif self.temperature is not None:
            z = z * x.new_full((), self.temperature).reciprocal()
        if self.softcap is not None:
            z = self.softcap * torch.tanh(z / self.softcap)
        return self.hidden(z if self.bias is None else z + self.bias, -torch.inf)

    def hidden(self, values: Tensor, fill: float = 0.0) -> Tensor:
        if self.mask is not None:
            values = values.where(self.mask.bool(), fill)
        if self.causal:
            queries, keys = values.shape[-2:]
            values = values.where(values.new_ones((queries, keys), dtype=torch.bool).tril(keys - queries), fill)
        return values

    def chained(self, dz: Tensor, x: Tensor | None) -> Tensor:
        """From the gradient by the logits to that by x, which only a cap needs."""
        factor = self.factor(dz.dtype)
        if self.softcap is not None and x is not None:
            # 1 - tanh^2 would cancel, and the sigmoids stay smooth at 0 and finite far out.
            doubled = finite(x, dz.dtype) * (factor * (2 / self.softcap))
            dz = dz * (4 * torch.sigmoid(doubled) * torch.sigmoid(-doubled))
        return self.hidden(dz * factor)

    def gradients(self, dz: Tensor, x: Tensor | None, bias_shape: Sequence[int] | None) -> tuple[Tensor, Tensor | None]:
        """By x and by the bias. Each is differentiable in turn, and autograd converts it to its input's type."""
        return self.chained(dz, x), None if bias_shape is None else self.hidden(dz).sum_to_size(bias_shape)

    def from_moments(self, row_moments: Tensor) -> Tensor | None:
        """The logits depend on x / temperature alone, so the temperature's gradient is -sum(dx * x) / temperature."""
        given = self.temperatures
        return None if given is None else -row_moments.sum_to_size(given.shape) / given


NO_PRE_OPS = PreOps()


def _positive(temperatures: Tensor, dtype: torch.dtype) -> Tensor:
    return temperatures.to(dtype).where(temperatures > 0, torch.nan)


def real_type(*dtypes: torch.dtype) -> torch.dtype:
    """What the kernels compute in."""
    return torch.float64 if torch.float64 in dtypes else torch.float32


def finite(x: Tensor, dtype: torch.dtype) -> Tensor:
    """What lies under a mask must not turn a gradient of 0 into NaN."""
    return x.to(dtype).nan_to_num()


def widened(x: Tensor, real: torch.dtype, needs: Needs) -> Tensor:
    """A kernel gives dx the type of x. A temperature's gradient sums over dx, which must then not be rounded."""
    return x.to(real) if "temperatures" in needs else x


def moments(dx: Tensor, x: Tensor, axes: Sequence[int], centre: Tensor | None = None) -> Tensor:
    """Each row's sum of dx * (x - centre), over the finite x.

    Where a row of dx sums to 0, a centre changes nothing but keeps a common offset from magnifying dx's errors.
    """
    return (dx * (x if centre is None else x - centre).nan_to_num(0.0, 0.0, 0.0)).sum(tuple(axes), keepdim=True)


def wanted_bias_shape(needs: Needs, pre_ops: PreOps) -> Sequence[int] | None:
    return pre_ops.bias.shape if pre_ops.bias is not None and "bias" in needs else None
