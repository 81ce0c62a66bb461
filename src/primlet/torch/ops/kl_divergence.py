"""The KL divergence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from primlet.kernels.formulas.kl_divergence import STATISTICS
from primlet.primitives.functions import distributions as plain
from primlet.torch.ops.batching import over_rows_of_two
from primlet.torch.ops.distributions import Distribution, Filler, centre_of, per_row
from primlet.torch.ops.kernels import Kernel
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA, PreOps, moments, widened

_OUTPUTS = STATISTICS[-1], *STATISTICS[:-1]


def results(p: Tensor, q: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: Any) -> tuple[Tensor, ...]:
    return per_row(len(_OUTPUTS), p, axes, dtype)


def _new_gradient(p: Tensor, x: Tensor, is_wanted: bool) -> Tensor:
    return torch.empty_like(p, dtype=x.dtype) if is_wanted else x.new_empty(0)


def _backward_results(p: Tensor, q: Tensor, by_p: bool, by_q: bool, *_: Any) -> tuple[Tensor, ...]:
    return _new_gradient(p, p, by_p), _new_gradient(p, q, by_q)


def _backward(p: Tensor, q: Tensor, by_p: bool, by_q: bool, *arguments: Any) -> tuple[Tensor, ...]:
    """The call cache makes the main output, which on a CPU it puts on huge pages."""
    if not by_q:
        return _run_backward(p, q, "p", p.dtype, *arguments, None), q.new_empty(0)
    dp = _new_gradient(p, p, by_p)
    return dp, _run_backward(p, q, "q", q.dtype, *arguments, dp if by_p else None)


def _seen_by_autograd(
    d_result: Tensor, p: Tensor, q: Tensor, divergence: Tensor, axes: Sequence[int], pre_ops: PreOps
) -> tuple[Tensor, ...]:
    first, second = (Distribution.of(each, axes, divergence.dtype, pre_ops) for each in (p, q))
    is_finite, has_p = ~divergence.isinf(), first.is_seen.any(tuple(axes), keepdim=True)
    by_p = first.q * (first.log_q - second.log_q - divergence.where(is_finite, 0.0)) * d_result.where(is_finite, 0.0)
    return pre_ops.chained(by_p, None), pre_ops.chained((second.q - first.q) * d_result.where(has_p, 0.0), None)


def gradient(
    needs: Needs, d_result: Tensor, p: Tensor, q: Tensor, axes: Sequence[int], *kept: Any, is_shard: bool = False
) -> Gradients:
    outputs, pre_ops, learns_temperature = kept[: len(_OUTPUTS)], PreOps.ending(kept), "temperatures" in needs
    if is_gradient_transformed() and not is_shard:
        dp, dq = _seen_by_autograd(d_result, p, q, outputs[0], axes, pre_ops)
    else:
        wanted = (name in needs or learns_temperature for name in ("src_p", "src_q"))
        logits = (widened(each, d_result.dtype, needs) for each in (p, q))
        dp, dq = BACKWARD(*logits, *wanted, d_result, *outputs, axes, *pre_ops)
    if not learns_temperature:
        return {"src_p": dp, "src_q": dq}
    both = (moments(dx, x, axes, centre_of(peak, pre_ops)) for dx, x, peak in zip((dp, dq), (p, q), outputs[1:]))
    return {"src_p": dp, "src_q": dq, "temperatures": pre_ops.from_moments(torch.add(*both))}


def keep(needs: Needs, outputs: Sequence[Tensor], *arguments: Any) -> Sequence[Any]:
    return *arguments[:3], *outputs, *PreOps.ending(arguments)


RETURNS = f"({', '.join(['Tensor'] * len(_OUTPUTS))})"
_SCHEMA = f"kl_divergence(Tensor src_p, Tensor src_q, int[] axes, ScalarType dtype, {SCHEMA}) -> {RETURNS}"
fill = Filler(_SCHEMA, plain.KL, results, "dst", *_OUTPUTS[1:])
FORWARD: Operator[tuple[Tensor, ...]] = Operator(
    _SCHEMA,
    fill,
    results,
    keep=keep,
    gradient=gradient,
    batched=lambda *arguments: over_rows_of_two(FORWARD, *arguments),
)
_BACKWARD_SCHEMA = (
    "kl_divergence_backward(Tensor src_p, Tensor src_q, {}, Tensor d_result, "
    f"{', '.join(f'Tensor {name}' for name in _OUTPUTS)}, int[] axes, {SCHEMA}) -> (Tensor, Tensor)"
)
_run_backward = Kernel(_BACKWARD_SCHEMA.format("str by, ScalarType dtype"), plain.KL_BACKWARD, "diff_p").run
BACKWARD = Operator(_BACKWARD_SCHEMA.format("bool by_p, bool by_q"), _backward, _backward_results)
