"""Sharded softmax, log-softmax and logsumexp. Going forward, the ranks exchange their shards' logsumexps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.post_ops import BinaryOp
from primlet.primitives.functions import softmax as plain
from primlet.torch.ops import logsumexp, softmax
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, real_type, wanted_bias_shape
from primlet.torch.sharded.groups import gathered
from primlet.torch.sharded.parts import Parts


def _exchanged(own: Parts, group: str) -> Parts:
    return Parts(*gathered(torch.stack(own), group).unbind(1))


def _softmax(
    x: Tensor, axes: Sequence[int], is_log: bool, inf_as_zero: bool, dtype: torch.dtype, group: str, *pre_ops: Any
) -> Any:
    """The shard's own softmax times its share of the row, so a row sums to 1 however large its logits."""
    own = Parts.of(x, axes, real_type(x.dtype, dtype), PreOps(*pre_ops))
    everyone = _exchanged(own, group)
    log_share = own.log_share(everyone.joined())
    y, keywords = torch.empty_like(x, dtype=dtype), PreOps(*pre_ops).keywords
    if is_log:  # a shard of -inf has no softmax of its own
        post_ops = [BinaryOp("add", log_share), BinaryOp("select", log_share, condition=own.logsumexp() != -torch.inf)]
        return plain.log_softmax(x, tuple(axes), post_ops=post_ops, out=y, **keywords)
    share = log_share.exp()
    if inf_as_zero:
        share.masked_fill_((everyone.logsumexp() == -torch.inf).all(0), 0.0)
    return plain.softmax(x, tuple(axes), inf_as_zero=True, post_ops=[BinaryOp("mul", share)], out=y, **keywords)


def _softmax_backward_results(y: Tensor, dy: Tensor, x: Tensor | None, group: str, *options: Any) -> tuple[Tensor, ...]:
    _, axes, _, dtype, bias_shape, bias_type, *_ = options
    d_bias = y.new_empty((0,) if bias_shape is None else bias_shape, dtype=bias_type)
    return torch.empty_like(y, dtype=dtype), d_bias, logsumexp.one_per_row(y, axes, real_type(y.dtype, dtype))


def _softmax_backward(y: Tensor, dy: Tensor, x: Tensor | None, group: str, *options: Any) -> tuple[Tensor, ...]:
    """dx is linear in the row's total, so the parts of its moment can travel beside that total's."""
    wants_moments, axes, is_log, dtype, bias_shape, _, *fields = options
    dx, d_bias, row_moments = _softmax_backward_results(y, dy, x, group, *options)
    pre_ops, real = PreOps(*fields), real_type(y.dtype, dtype)
    terms, shares = softmax.gradient_terms(y.to(real), dy.to(real), is_log, pre_ops)
    numbers = [terms.sum(tuple(axes), keepdim=True)]
    if wants_moments and x is not None:
        numbers += [moments(pre_ops.chained(part, x), x, axes) for part in (terms, shares)]
    total, *parts = gathered(torch.stack(numbers), group).sum(0)

    dz = torch.addcmul(terms, shares, -total)
    if bias_shape is not None:
        d_bias.copy_(pre_ops.hidden(dz).sum_to_size(bias_shape))
    row_moments[...] = parts[0] - total * parts[1] if parts else 0.0
    return dx.copy_(pre_ops.chained(dz, x)), d_bias, row_moments


def _keep(needs: Needs, y: Tensor, x: Tensor, *options: Any) -> Sequence[Any]:
    _, _, _, _, group, *_ = options
    return group, *softmax.keep(needs, y, x, *options)


def _softmax_gradient(needs: Needs, dy: Tensor, group: str, y: Tensor, x: Tensor | None, *options: Any) -> Gradients:
    dx, d_bias, row_moments = SOFTMAX_BACKWARD(y, dy, x, group, "temperatures" in needs, *options)
    return {"x": dx, "bias": d_bias, "temperatures": PreOps.ending(options).from_moments(row_moments)}


def _logsumexp(x: Tensor, axes: Sequence[int], dtype: torch.dtype, group: str, *pre_ops: Any) -> Tensor:
    return gathered(logsumexp.FORWARD(x, axes, dtype, *pre_ops), group).logsumexp(0).contiguous()


def _logsumexp_gradient(
    needs: Needs, d_result: Tensor, x: Tensor, result: Tensor, axes: Sequence[int], group: str, *fields: Any
) -> Gradients:
    pre_ops, d_bias = PreOps(*fields), None
    dx = logsumexp.BACKWARD(x, result, d_result, axes, *pre_ops)
    if (bias_shape := wanted_bias_shape(needs, pre_ops)) is not None:
        logits = pre_ops.logits(x.to(result.dtype))
        dz = logsumexp.BACKWARD(logits, result, d_result, axes, *PreOps(mask=pre_ops.mask))
        d_bias = dz.sum_to_size(bias_shape)
    return {"x": dx, "bias": d_bias} | temperature_gradient(needs, dx, x, axes, group, pre_ops)


def temperature_gradient(
    needs: Needs, dx: Tensor, x: Tensor, axes: Sequence[int], group: str, pre_ops: PreOps
) -> dict[str, Tensor | None]:
    """Every rank has the same temperature, and gets its whole gradient."""
    if "temperatures" not in needs:
        return {}
    return {"temperatures": pre_ops.from_moments(SUM_OVER_RANKS(moments(dx, x, axes), group))}


SOFTMAX: Operator[Tensor] = Operator(
    "sharded_softmax(Tensor x, int[] axes, bool is_log, bool inf_as_zero, ScalarType dtype, str group, "
    f"{SCHEMA}) -> Tensor",
    _softmax,
    lambda x, axes, is_log, inf_as_zero, dtype, *_: torch.empty_like(x, dtype=dtype),
    keep=_keep,
    gradient=_softmax_gradient,
    batched=lambda *arguments: over_rows(SOFTMAX, *arguments),
)
SOFTMAX_BACKWARD = Operator(
    "sharded_softmax_backward(Tensor y, Tensor dy, Tensor? x, str group, bool wants_moments, int[] axes, bool is_log, "
    f"ScalarType dtype, SymInt[]? bias_shape, ScalarType bias_type, {SCHEMA}) -> (Tensor, Tensor, Tensor)",
    _softmax_backward,
    _softmax_backward_results,
)
LOGSUMEXP: Operator[Tensor] = Operator(
    f"sharded_logsumexp(Tensor x, int[] axes, ScalarType dtype, str group, {SCHEMA}) -> Tensor",
    _logsumexp,
    logsumexp.one_per_row,
    keep=lambda needs, result, x, axes, dtype, *options: (x, result, axes, *options),
    gradient=_logsumexp_gradient,
    batched=lambda *arguments: over_rows(LOGSUMEXP, *arguments),
)
SUM_OVER_RANKS = Operator(
    "sum_over_ranks(Tensor numbers, str group) -> Tensor",
    lambda numbers, group: gathered(numbers, group).sum(0),
    lambda numbers, group: numbers.new_empty(numbers.shape),
)
