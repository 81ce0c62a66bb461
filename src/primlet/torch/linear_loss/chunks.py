"""The walk over chunks of rows. torch does the products, and the loss's kernels turn logits into their gradient."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.torch.ops import cross_entropy
from primlet.torch.ops.loss import Loss, split_options
from primlet.torch.ops.operator import Gradients, check_devices, check_memory
from primlet.torch.ops.pre_ops import PreOps, real_type
from primlet.torch.sharded import cross_entropy as sharded_cross_entropy
from primlet.torch.sharded.groups import add_over_ranks

DIFFERENTIABLE = "hidden", "linear_weight", "linear_bias", "temperatures"

_CPU_ROWS = 256
_GPU_ROWS = 2048
"""A chunk reads and writes the weight's f32 gradient. A product of under about 1000 rows cannot hide that."""
_LEAST_GPU_LOGITS = 1 << 26
"""With fewer, a GPU finishes a chunk before Python has launched the next."""
_ALIGNMENT = 64
"""Of a row of logits, in elements. The quickest matrix kernels need aligned rows, and many vocabularies are odd."""


class Call(NamedTuple):
    """The operators' arguments, with the options of the loss gathered. `hidden` is a matrix."""

    hidden: Tensor
    linear_weight: Tensor
    linear_bias: Tensor | None
    labels: Tensor
    logit_type: torch.dtype
    chunk_rows: int | None
    reduction: str
    group: str | None
    start: int
    loss: Loss
    pre_ops: PreOps

    @staticmethod
    def of(arguments: Sequence[Any]) -> Call:
        count = Call._fields.index("loss")
        return Call._make([*arguments[:count], *split_options(arguments[count:])])

    @property
    def real(self) -> torch.dtype:
        return real_type(self.logit_type)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """Those that can have a gradient."""
        given = self.hidden, self.linear_weight, self.linear_bias, self.pre_ops.temperatures
        return {name: each for name, each in zip(DIFFERENTIABLE, given) if each is not None}

    def check_tensors(self) -> None:
        """torch's own operations read them before any kernel does."""
        tensors = {**self.inputs, "labels": self.labels, "weight": self.loss.weight}
        check_devices(tensors)
        for name, tensor in tensors.items():
            check_memory(name, tensor)

    def row_gradients(self, d_loss: Tensor) -> Tensor:
        """From the gradient of the reduced loss to that of each row's."""
        if self.reduction == "mean":
            d_loss = d_loss / self.loss.label_weights(self.labels, self.real).sum()
        return d_loss.expand(self.labels.shape)


def walk(call: Call, needs: Collection[str], d_loss: Tensor) -> tuple[Tensor, Gradients]:
    """Each row's loss, and the gradients that `needs` names, in their inputs' types."""
    step = call.chunk_rows or _default_rows(call, needs)
    losses, d_losses = call.hidden.new_zeros(call.labels.shape, dtype=call.real), call.row_gradients(d_loss)
    head = _Head(call, needs, step)
    for rows in _chunks(call, step):
        head.take(rows, losses, d_losses[rows])
    gradients = head.gradients
    del head  # its logits make room for the rounded gradient
    return losses, {name: gradient.to(call.inputs[name].dtype) for name, gradient in gradients.items()}


def _default_rows(call: Call, needs: Collection[str]) -> int:
    """Ranks must agree on it, so with a group it does not follow the shard's size."""
    (rows, width), classes = call.hidden.shape, len(call.linear_weight)
    if "linear_weight" in needs and call.linear_weight.itemsize == 2 and rows <= 2 * width:
        return max(rows, 1)  # all the logits take less memory than the f32 sum that a second chunk would need
    if call.hidden.is_cpu:
        return _CPU_ROWS
    return _GPU_ROWS * (1 if call.group else max(1, _LEAST_GPU_LOGITS // (_GPU_ROWS * classes)))


def _chunks(call: Call, step: int) -> Iterator[slice | Tensor]:
    """The CPU skips ignored rows; a GPU would have to be waited for. Without rows, one empty chunk checks the rest."""
    if call.labels.is_cpu and not (counts := call.loss.counts(call.labels)).all():
        yield from torch.split(counts.nonzero()[:, 0], step)
    else:
        yield from (slice(first, first + step) for first in range(0, len(call.labels) or 1, step))


class _Head:
    """The linear layer with room for one chunk of logits, and the gradients so far."""

    def __init__(self, call: Call, needs: Collection[str], step: int) -> None:
        self._call, self._weight = call, call.linear_weight.to(call.logit_type)
        self._bias = None if call.linear_bias is None else call.linear_bias.to(call.logit_type)
        rows, classes = len(call.labels), len(self._weight)
        self._logits = self._weight.new_empty(min(rows, step), classes + -classes % _ALIGNMENT)[:, :classes]
        # One product sums in f32 by itself, so only several need a wider total.
        weight_type = call.linear_weight.dtype if rows <= step else call.real
        types = {"hidden": call.hidden.dtype, "linear_weight": weight_type}
        self.gradients = {
            name: self._weight.new_empty(call.inputs[name].shape, dtype=types.get(name, call.real)) for name in needs
        }
        for name in self.gradients.keys() - {"linear_weight"}:  # the first chunk overwrites that, which is large
            self.gradients[name].zero_()
        self._is_first = True

    def take(self, rows: slice | Tensor, losses: Tensor, d_losses: Tensor) -> None:
        call = self._call
        hidden, labels = call.hidden[rows].to(call.logit_type), call.labels[rows]
        if not hidden.is_cpu:  # an ignored row may hold anything, and 0 * NaN would spoil the weight's gradient
            hidden = hidden.where(call.loss.counts(labels)[:, None], 0)
        logits = self._logits[: len(labels)]
        if self._bias is None:
            torch.mm(hidden, self._weight.T, out=logits)
        else:
            torch.addmm(self._bias, hidden, self._weight.T, out=logits)

        operator, arguments = loss_call(call, logits, rows)
        output = operator(*arguments)
        losses[rows] = output if call.group is None else output[0][:, 0]
        if self.gradients:
            d_losses = d_losses if call.group is None else d_losses[:, None]
            self._add(rows, hidden, operator.gradients({"x", *self.gradients}, d_losses, output, arguments))

    def _add(self, rows: slice | Tensor, hidden: Tensor, found: Gradients) -> None:
        call, totals = self._call, self.gradients
        assert found["x"] is not None
        d_logits = found["x"].to(call.logit_type)
        if "hidden" in totals:
            d_hidden = hidden.new_empty(hidden.shape, dtype=call.real if call.group else call.logit_type)
            _product_into(d_hidden, d_logits, self._weight, adds=False)
            if call.group:
                add_over_ranks(d_hidden, call.group)
            totals["hidden"][rows] = d_hidden.to(call.hidden.dtype)
        if "linear_weight" in totals:
            _product_into(totals["linear_weight"], d_logits.T, hidden, adds=not self._is_first)
            self._is_first = False
        if "linear_bias" in totals:
            totals["linear_bias"] += d_logits.sum(0, dtype=call.real)
        if (d_temperatures := found.get("temperatures")) is not None:
            totals["temperatures"][rows] = d_temperatures


def loss_call(call: Call, logits: Tensor, rows: slice | Tensor) -> tuple[Any, tuple[Any, ...]]:
    """The operator that gives these rows' losses, and its arguments. Its gradient may overwrite the logits."""
    labels, pre_ops = call.labels[rows], call.pre_ops
    if pre_ops.temperatures is not None:
        pre_ops = pre_ops._replace(temperatures=pre_ops.temperatures[rows])
    if call.group is None:
        return cross_entropy.FORWARD, (logits, labels, -1, "none", call.real, True, *call.loss, *pre_ops)
    options = call.real, True, call.group, call.start, *call.loss, *pre_ops
    return sharded_cross_entropy.FORWARD, (logits, labels[:, None], -1, *options)


def _product_into(total: Tensor, left: Tensor, right: Tensor, *, adds: bool) -> None:
    """total += left @ right, or =. The product is not rounded to the factors' type if the total's is wider."""
    is_widening = total.dtype == torch.float32 and left.itemsize == 2 and left.numel() > 0
    if is_widening and _has_widening_product(total.device.type):
        torch.addmm(total, left, right, beta=int(adds), out_dtype=total.dtype, out=total)
    else:
        total.addmm_(left.to(total.dtype), right.to(total.dtype), beta=int(adds))


@functools.cache
def _has_widening_product(device_type: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::addmm.dtype_out", device_type.upper())
