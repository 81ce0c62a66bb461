"""The operators. The forward one forms the gradients too if it can, since the logits are then made only once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from primlet.core.errors import InvalidArgumentError
from primlet.primitives.functions.elementwise import binary
from primlet.torch.linear_loss.chunks import DIFFERENTIABLE, Call, loss_call, walk
from primlet.torch.ops.loss import LOSS_SCHEMA
from primlet.torch.ops.operator import Gradients, Needs, Operator, is_concrete, is_gradient_transformed
from primlet.torch.ops.pre_ops import SCHEMA

Names = str
"""Some of those in DIFFERENTIABLE, with spaces between them. torch.jit.trace cannot record a list of flags."""


def _in_order(call: Call, gradients: Gradients) -> list[Tensor]:
    """An operator cannot return None, so an empty tensor stands for a gradient that is not wanted."""
    return [call.hidden.new_empty(0) if (each := gradients.get(name)) is None else each for name in DIFFERENTIABLE]


def _forward(early: Names, *arguments: Any) -> tuple[Tensor, ...]:
    """The loss, and the gradients that `early` names, as if the loss's own were 1."""
    call = Call.of(arguments)
    call.check_tensors()
    with torch.no_grad():
        losses, gradients = walk(call, early.split(), call.hidden.new_ones((), dtype=call.real))
    return call.loss.reduced(losses, call.labels, call.reduction), *_in_order(call, gradients)


def _forward_results(early: Names, *arguments: Any) -> tuple[Tensor, ...]:
    call = Call.of(arguments)
    loss = call.hidden.new_empty(call.labels.shape if call.reduction == "none" else (), dtype=call.real)
    return loss, *_backward_results(early, loss, *arguments)


def _backward(wanted: Names, d_loss: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """It makes each chunk of logits again."""
    call = Call.of(arguments)
    with torch.no_grad():
        return tuple(_in_order(call, walk(call, wanted.split(), d_loss)[1]))


def _backward_results(wanted: Names, d_loss: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    call = Call.of(arguments)
    inputs = call.inputs
    return tuple(_in_order(call, {name: inputs[name].new_empty(inputs[name].shape) for name in wanted.split()}))


def _gradient(needs: Needs, d_loss: Tensor, early: Names, *kept: Any) -> Gradients:
    formed, arguments = dict(zip(DIFFERENTIABLE, kept)), kept[len(DIFFERENTIABLE) :]
    call, wanted = Call.of(arguments), [name for name in DIFFERENTIABLE if name in needs]
    if is_gradient_transformed():
        if call.group is None:
            return _differentiable_gradient(call, wanted, d_loss)
    elif set(wanted) <= set(early.split()):
        return {name: _scaled(formed[name], d_loss) for name in wanted}
    return dict(zip(DIFFERENTIABLE, operators_for(call.group).backward(" ".join(wanted), d_loss, *arguments)))


def _scaled(gradient: Tensor, d_loss: Tensor) -> Tensor:
    """In place, unless another backward pass may follow."""
    is_plain = not torch.compiler.is_compiling() and is_concrete(gradient, d_loss)
    if is_plain and not torch._C._autograd._get_current_graph_task_keep_graph():
        return _multiply(gradient, d_loss, gradient)
    return _SCALED(gradient, d_loss)


def _multiply(gradient: Tensor, factor: Tensor, out: Tensor | None = None) -> Tensor:
    """torch's own product would round the factor to a 16-bit gradient's type."""
    out = torch.empty_like(gradient) if out is None else out
    binary(gradient, factor, "mul", out=out)
    return out


def _differentiable_gradient(call: Call, needs: Collection[str], d_loss: Tensor) -> Gradients:
    """On all the logits, which a second derivative would keep in any case."""
    hidden = call.hidden.where(call.loss.counts(call.labels)[:, None], 0).to(call.logit_type)
    weight = call.linear_weight.to(call.logit_type)
    bias = None if call.linear_bias is None else call.linear_bias.to(call.logit_type)
    operator, arguments = loss_call(call, torch.nn.functional.linear(hidden, weight, bias), slice(None))
    found = operator.gradients({"x", *needs}, call.row_gradients(d_loss), None, arguments)
    d_logits = found["x"].to(call.logit_type)
    return {
        "hidden": d_logits @ weight if "hidden" in needs else None,
        "linear_weight": d_logits.T @ hidden if "linear_weight" in needs else None,
        "linear_bias": d_logits.sum(0, dtype=call.real),
        "temperatures": found.get("temperatures"),
    }


def _batched(size: int, dims: Sequence[Any], early: Names, *arguments: Any) -> tuple[Tensor, ...]:
    """One sample after another, since each has its own gradient by the weight."""
    if not size:
        raise InvalidArgumentError("vmap has a batch of no samples, but linear_cross_entropy needs at least one")
    forward = operators_for(Call.of(arguments).group).forward
    samples = [
        forward(early, *(each if dim is None else each.select(dim, index) for each, dim in zip(arguments, dims[1:])))
        for index in range(size)
    ]
    return tuple(map(torch.stack, zip(*samples)))


_CALL = (
    "Tensor hidden, Tensor linear_weight, Tensor? linear_bias, Tensor labels, ScalarType logit_type, "
    f"SymInt? chunk_rows, str reduction, str? group, SymInt start, {LOSS_SCHEMA}, {SCHEMA}"
)


class Operators(NamedTuple):
    forward: Operator[tuple[Tensor, ...]]
    backward: Operator[tuple[Tensor, ...]]

    @staticmethod
    def named(name: str, *, waits_for_device: bool) -> "Operators":
        gradients = ", ".join(["Tensor"] * len(DIFFERENTIABLE))
        forward = Operator(
            f"{name}(str early, {_CALL}) -> (Tensor, {gradients})",
            _forward,
            _forward_results,
            keep=lambda needs, output, early, *arguments: (early, *output[1:], *arguments),
            gradient=_gradient,
            batched=_batched,
            waits_for_device=waits_for_device,
        )
        schema = f"{name}_backward(str wanted, Tensor d_loss, {_CALL}) -> ({gradients})"
        return Operators(forward, Operator(schema, _backward, _backward_results, waits_for_device=waits_for_device))


def operators_for(group: str | None) -> Operators:
    return _WHOLE if group is None else _SHARDED


_WHOLE = Operators.named("linear_cross_entropy", waits_for_device=False)
_SHARDED = Operators.named("sharded_linear_cross_entropy", waits_for_device=True)
_SCALED: Operator[Tensor] = Operator(
    "scaled_gradient(Tensor gradient, Tensor factor) -> Tensor",
    _multiply,
    lambda gradient, _: torch.empty_like(gradient),
)
