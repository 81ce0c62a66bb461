"""Sharded softmax, log-softmax and logsumexp. Going forward, the ranks exchange their shards' logsumexps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.core.post_ops import BinaryOp
from primlet.primitives.functions import softmax as plain
from primlet.torch.ops import logsumexp, softmax
from primlet.torch.ops.batching import over_rows
from primlet.torch.ops.operator import Gradients, Needs, Operator, add_alias
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, real_type, wanted_bias_shape, widened
from primlet.torch.sharded.groups import gathered
from primlet.torch.sharded.parts import Parts, over_shards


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
    _, axes, _, dtype, *_ = options
    return *softmax.backward_results(y, dy, x, *options[1:]), logsumexp.one_per_row(y, axes, real_type(y.dtype, dtype))


def _softmax_backward(y: Tensor, dy: Tensor, x: Tensor | None, group: str, *options: Any) -> tuple[Tensor, ...]:
    """dx is linear in the row's total, so the parts of its moment can travel beside that total's."""
    wants_moments, axes, is_log, dtype, bias_shape, _, *fields = options
    dx, d_bias, row_moments = _softmax_backward_results(y, dy, x, group, *options)
    pre_ops, real = PreOps(*fields), real_type(y.dtype, dtype)
    y = pre_ops.hidden(y, -torch.inf if is_log else 0.0)  # a row that is all masked holds NaN
    terms, shares = softmax.gradient_terms(y.to(real), dy.to(real), is_log, pre_ops)
    numbers = [terms.sum(tuple(axes), keepdim=True)]
    if wants_moments and x is not None:
        numbers += _own_moments(terms, shares, pre_ops.chained(x.to(real).nan_to_num(0.0, 0.0, 0.0), x), axes)
    totals, *parts = gathered(torch.stack(numbers), group).unbind(1)

    dz = torch.addcmul(terms, shares, -totals.sum(0))
    if bias_shape is not None:
        d_bias.copy_(pre_ops.hidden(dz).sum_to_size(bias_shape))
    row_moments[...] = _joined_moments(totals, *parts) if parts else 0.0
    return dx.copy_(pre_ops.chained(dz, x)), d_bias, row_moments


def _own_moments(terms: Tensor, shares: Tensor, levers: Tensor, axes: Sequence[int]) -> list[Tensor]:
    """The shard's probability, its levers' mean, and both moments about that mean. A lever is x times z's slope."""
    mass = shares.sum(tuple(axes), keepdim=True)
    mean = (moments(shares, levers, axes) / mass).nan_to_num(0.0, 0.0, 0.0)
    return [mass, mean, moments(terms, levers, axes, mean), moments(shares, levers, axes, mean)]


def _joined_moments(totals: Tensor, masses: Tensor, means: Tensor, of_terms: Tensor, of_shares: Tensor) -> Tensor:
    """Of whole rows and about their own means, from the shards' numbers along the first axis."""
    gaps = means - (masses * means).sum(0)
    return (of_terms + gaps * totals).sum(0) - totals.sum(0) * (of_shares + gaps * masses).sum(0)


def _keep(needs: Needs, y: Tensor, x: Tensor, *options: Any) -> Sequence[Any]:
    _, _, _, _, group, *_ = options
    return group, *softmax.keep(needs, y, x, *options)


def _softmax_gradient(
    needs: Needs, dy: Tensor, group: str, kept_y: Tensor | None, x: Tensor | None, inf_as_zero: bool, *options: Any
) -> Gradients:
    y, dy = softmax.restored(lambda *given: SOFTMAX(*given[:5], group, *given[5:]), kept_y, dy, x, inf_as_zero, options)
    dx, d_bias, row_moments = SOFTMAX_BACKWARD(y, dy, x, group, "temperatures" in needs, *options)
    d_temperatures = PreOps.ending(options).from_moments(row_moments) if "temperatures" in needs else None
    return {"x": dx, "bias": d_bias, "temperatures": d_temperatures}


def _logsumexp(x: Tensor, axes: Sequence[int], dtype: torch.dtype, group: str, *pre_ops: Any) -> tuple[Tensor, ...]:
    """The result, and for the gradient its two parts."""
    everyone = _exchanged(Parts.of(x, axes, dtype, PreOps(*pre_ops)), group)
    result, whole = over_shards(everyone.logsumexp()), everyone.joined()
    return result, whole.peak.contiguous(), whole.log_total.masked_fill(result.isinf(), 0.0).contiguous()


def _logsumexp_gradient(
    needs: Needs, d_result: Tensor, x: Tensor, peak: Tensor, log_total: Tensor, axes: Sequence[int], *options: Any
) -> Gradients:
    group, pre_ops, d_bias, slope = options[0], PreOps.ending(options), None, d_result * (-log_total).exp()
    dx = logsumexp.SHARD_BACKWARD(widened(x, peak.dtype, needs), peak, slope, axes, *pre_ops)
    if (bias_shape := wanted_bias_shape(needs, pre_ops)) is not None:
        dz = logsumexp.SHARD_BACKWARD(pre_ops.logits(x.to(peak.dtype)), peak, slope, axes, *PreOps(mask=pre_ops.mask))
        d_bias = dz.sum_to_size(bias_shape)
    return {"x": dx, "bias": d_bias} | temperature_gradient(needs, dx, x, axes, group, pre_ops)


def temperature_gradient(
    needs: Needs, dx: Tensor, x: Tensor, axes: Sequence[int], group: str, pre_ops: PreOps, centre: Tensor | None = None
) -> dict[str, Tensor | None]:
    """Every rank has the same temperature and `centre`, and gets the whole gradient."""
    if "temperatures" not in needs:
        return {}
    return {"temperatures": pre_ops.from_moments(SUM_OVER_RANKS(moments(dx, x, axes, centre), group))}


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
_LOGSUMEXP_ARGUMENTS = f"(Tensor x, int[] axes, ScalarType dtype, str group, {SCHEMA})"
LOGSUMEXP: Operator[tuple[Tensor, ...]] = Operator(
    f"sharded_logsumexp_in_parts{_LOGSUMEXP_ARGUMENTS} -> (Tensor, Tensor, Tensor)",
    _logsumexp,
    lambda *arguments: tuple(logsumexp.one_per_row(*arguments) for _ in range(3)),
    keep=lambda needs, output, x, axes, dtype, *options: (x, *output[1:], axes, *options),
    gradient=_logsumexp_gradient,
    batched=lambda *arguments: over_rows(LOGSUMEXP, *arguments),
)
# Stored programs hold this one.
add_alias(f"sharded_logsumexp{_LOGSUMEXP_ARGUMENTS} -> Tensor", lambda *arguments: LOGSUMEXP(*arguments)[0])
SUM_OVER_RANKS = Operator(
    "sum_over_ranks(Tensor numbers, str group) -> Tensor",
    lambda numbers, group: gathered(numbers, group).sum(0),
    lambda numbers, group: numbers.new_empty(numbers.shape),
)
