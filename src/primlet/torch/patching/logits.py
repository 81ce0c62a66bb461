"""Logits that are computed only if something other than a cross-entropy reads them.

The model's own code goes on to scale, cap, shift and flatten them, and to call torch's loss. Each such step is noted in
a formula, which the loss hands to our kernels. Any other operation gets the real tensor, made by the very same steps.
So nothing is assumed about how a model gets from its logits to its loss.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from primlet.core.errors import InvalidArgumentError
from primlet.torch.functions import cross_entropy
from primlet.torch.linear_loss.function import linear_cross_entropy
from primlet.torch.patching.overrides import autocast_type, is_plain

Step: TypeAlias = Callable[[Tensor], Tensor]

_METADATA = {"shape", "size", "dim", "ndim", "numel", "__len__", "stride", "is_contiguous", "layout", "element_size"}
_METADATA |= {"dtype", "is_floating_point", "is_complex", "requires_grad", "grad_fn", "is_leaf", "_base", "_is_view"}
_METADATA |= {"device", "is_cpu", "is_cuda", "is_xpu", "is_meta", "is_sparse", "is_nested"}


class Formula(NamedTuple):
    """With z = linear(rows, weight, bias), the logits are scale * z, or scale * tanh(inner * z).

    Without a weight, z is `rows`.
    """

    rows: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    scale: float = 1.0
    inner: float | None = None

    def logits(self) -> Tensor:
        z = self.rows if self.weight is None else functional.linear(self.rows, self.weight, self.bias)
        if self.inner is not None:
            z = torch.tanh(self.inner * z)
        return z if self.scale == 1 else self.scale * z

    def loss(self, labels: Tensor, **options: Any) -> Tensor:
        scale = self.scale * (self.inner or 1.0)
        options |= {"scale": None if math.isclose(scale, 1) else scale, "softcap": self.inner and self.scale}
        if self.weight is None:
            return cross_entropy(self.rows, labels, dim=-1, **options)
        return linear_cross_entropy(self.rows, self.weight, labels, linear_bias=self.bias, **options)


def saved_tensor_hooks() -> Any:
    """Those of a checkpoint, for one."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


class _Source:
    """One output of a layer, and the deferred tensors that come from it."""

    def __init__(self, formula: Formula) -> None:
        self._formula, self.members = formula, list[weakref.ref[DeferredLogits]]()
        self.has_grad, self.has_given_loss = torch.is_grad_enabled(), False
        self._autocast, self._hooks = autocast_type(formula.rows.device), saved_tensor_hooks()
        self._inputs, self._versions = list[Tensor](), list[tuple[Tensor, int]]()
        for each in formula[:3]:
            self.depend_on(each)
        # An update through `.data` leaves the version alone, but hardly a whole column.
        self._column = None if formula.weight is None else formula.weight.detach()[:, 0].clone()

    def depend_on(self, tensor: Tensor | None) -> None:
        if tensor is not None:
            self._inputs.append(tensor)
            if not tensor.is_inference():
                self._versions.append((tensor, tensor._version))

    def is_unchanged(self, *, by_value: bool) -> bool:
        is_same = all(each._version == version for each, version in self._versions)
        is_same &= all(each.untyped_storage().size() or not each.numel() for each in self._inputs)
        if is_same and by_value and self._column is not None:
            column = self._inputs[1].detach()[:, 0]
            is_same = (column.dtype, column.device) == (self._column.dtype, self._column.device)
            is_same = is_same and torch.allclose(column, self._column, rtol=0, atol=0, equal_nan=True)
        return is_same

    def check_unchanged(self, *, by_value: bool) -> None:
        if not self.is_unchanged(by_value=by_value):
            raise InvalidArgumentError(
                "the patched model skipped these logits, and the output layer's weight or input has since been changed "
                "or freed; read them before the optimizer's step, or call the model without labels or in eval mode"
            )

    @contextmanager
    def as_at_first(self) -> Iterator[None]:
        device = self._formula.rows.device.type
        with ExitStack() as stack:
            if self.has_grad:
                stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(self.has_grad))
            stack.enter_context(torch.autocast(device, self._autocast, enabled=self._autocast is not None))
            if saved_tensor_hooks() != self._hooks:  # a checkpoint that began since would not see this work again
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor))
            yield

    def compute(self) -> None:
        """All at once and from their common steps, since the reader may be about to change one, and so its views."""
        self.check_unchanged(by_value=self.has_given_loss)
        members = [member for each in self.members if (member := each()) is not None]
        with self.as_at_first():
            values: dict[tuple[Step, ...], Tensor] = {(): self._formula.logits()}
            for steps in (member._steps[: count + 1] for member in members for count in range(len(member._steps))):
                if steps not in values:
                    values[steps] = steps[-1](values[steps[:-1]])
        for member in members:
            if member._is_copy:
                member._value = values[member._steps].detach()
            else:
                member._value = values[member._steps]
                for hook in (member._backward_hooks or {}).values():
                    member._value.register_hook(hook)  # type: ignore[no-untyped-call]


class _Defer(torch.autograd.Function):
    """Its backward pass serves those who get round `__torch_function__`, as another autograd Function does."""

    @staticmethod
    def forward(context: Any, source: _Source, formula: Formula, like: Tensor, *tensors: Tensor | None) -> Tensor:
        context.source, context.formula = source, formula
        context.set_materialize_grads(False)
        options = {"strides": like.stride(), "dtype": like.dtype, "device": formula.rows.device}
        return Tensor._make_wrapper_subclass(DeferredLogits, like.shape, **options)  # type: ignore[arg-type]

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> Any:
        needs, formula = context.needs_input_grad, context.formula
        if gradient is None:
            return (None,) * len(needs)
        context.source.check_unchanged(by_value=False)
        with context.source.as_at_first():
            # Fresh views, or a tied weight would also get the gradient that reaches it through the rows.
            tensors = [None if each is None else each.view_as(each) for each in formula[:3]]
            logits = Formula._make([*tensors, *formula[3:]]).logits().to(gradient.dtype)
        wanted = [each for each, is_needed in zip(tensors, needs[3:]) if is_needed and each is not None]
        found = iter(torch.autograd.grad(logits, wanted, gradient, create_graph=torch.is_grad_enabled()))
        return tuple(next(found) if is_needed else None for is_needed in needs)


class _Reveal(torch.autograd.Function):
    """Gives a deferred tensor's value the place that the deferred one has in the graph."""

    @staticmethod
    def forward(context: Any, deferred: Tensor, value: list[Tensor]) -> Tensor:
        return value[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return gradient, None


class DeferredLogits(Tensor):
    """A tensor whose elements are computed when they are first needed."""

    _source: _Source
    _steps: tuple[Step, ...]
    _formula: Formula
    _value: Tensor | None
    _is_copy = False
    """Whether it was cloned without gradients, as in an autograd Function, which then gives it its history."""

    @staticmethod
    def of(formula: Formula, dtype: torch.dtype) -> DeferredLogits:
        rows, weight = formula[:2]
        shape = rows.shape if weight is None else (*rows.shape[:-1], len(weight))
        return _deferred(_Source(formula), (), formula, torch.empty(shape, dtype=dtype, device="meta"))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if (name := getattr(function, "__name__", "")) == "__get__":  # a property
            name = function.__self__.__name__
        if arguments and isinstance(logits := arguments[0], cls) and logits._value is None:
            with torch._C.DisableTorchFunctionSubclass():
                # FSDP puts a hook on each output of a model, and must not make them all be computed.
                if name in _METADATA or (name == "register_hook" and logits._source.has_given_loss):
                    return function(*arguments, **keywords)
                if (result := logits._without_values(name, function, arguments[1:], keywords)) is not None:
                    return result
        arguments, keywords = tree_map_only(cls, cls.computed, (arguments, keywords))
        return function(*arguments, **keywords)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        arguments, keywords = tree_map_only(cls, cls.computed, (arguments, keywords or {}))
        return operator(*arguments, **keywords)

    def computed(self) -> Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            if self._value is None:
                self._source.compute()
            assert self._value is not None
            if self._is_copy and self.requires_grad and not self._value.requires_grad:
                with self._source.as_at_first():
                    self._value = _Reveal.apply(self, [self._value])  # type: ignore[no-untyped-call]
        return self._value

    def _without_values(self, name: str, function: Any, others: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The result of an operation, or None if the formula cannot give it."""
        if name == "__repr__" and not self._source.is_unchanged(by_value=True):  # a debugger must be able to show it
            return f"<logits of shape {tuple(self.shape)}, skipped before the output layer changed>"
        if name == "retain_grad" and self._source.has_given_loss:
            raise InvalidArgumentError(
                "the patched model took its loss without these logits, so they get no gradient from it; call the model "
                "without labels, and take the loss from its logits"
            )
        if name == "clone" and not (keywords or torch.is_grad_enabled()):  # as DDP does to find unused parameters
            copy = self._after(lambda tensor: tensor.clone(), torch.empty_like(self._like()))
            copy._is_copy = True
            return copy
        if self._is_copy or torch.is_grad_enabled() != self._source.has_grad:
            return None
        if function is functional.cross_entropy:
            return _loss(self, *others, **keywords)

        def step(tensor: Tensor) -> Tensor:
            return function(tensor, *others, **keywords)  # type: ignore[no-any-return]

        operand: Any = others[0] if len(others) == 1 and not keywords else None
        if name in ("add", "__add__"):
            return self._with_bias(step, operand)
        if any(map(torch.is_tensor, (*others, *keywords.values()))):
            return None
        if name in ("float", "to"):
            return self._converted(step)
        if name in ("view", "reshape", "flatten", "contiguous"):
            return self._reshaped(step)
        if name == "__getitem__" and _picks_rows(operand, self.ndim):
            return self._after(step, step(self._like()), rows=step(self._formula.rows))
        scale, like = self._formula.scale, torch.empty_like(self._like())
        if name in ("mul", "__mul__", "__rmul__") and _is_factor(operand):
            return self._after(step, like, scale=scale * operand)
        if name in ("div", "__truediv__") and _is_factor(operand):
            return self._after(step, like, scale=scale / operand)
        if name == "tanh" and self._formula.inner is None:
            return self._after(step, like, scale=1.0, inner=scale)
        return None

    def _like(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")

    def _after(self, step: Step, like: Tensor, **changes: Any) -> DeferredLogits:
        return _deferred(self._source, (*self._steps, step), self._formula._replace(**changes), like)

    def _converted(self, step: Step) -> Tensor | None:
        """Our kernels widen to f32 in any case."""
        converted = step(empty := torch.empty(0, dtype=self.dtype, device=self.device))
        if converted is empty:
            return self
        is_widened = self.element_size() == 2 and (converted.dtype, converted.device) == (torch.float32, self.device)
        return self._after(step, torch.empty_like(self._like(), dtype=torch.float32)) if is_widened else None

    def _reshaped(self, step: Step) -> Tensor | None:
        like, rows = step(self._like()), self._formula.rows
        if like.shape[-1:] != self.shape[-1:] or like.dtype != self.dtype:
            return None
        return self._after(step, like, rows=rows.reshape(*like.shape[:-1], rows.shape[-1]))

    def _with_bias(self, step: Step, operand: Any) -> Tensor | None:
        """One number for each class, added straight to the layer's result."""
        _, weight, bias, scale, inner = self._formula
        if weight is None or (scale, inner) != (1, None) or not is_plain(operand) or operand.device != self.device:
            return None
        is_per_class = 0 < operand.ndim <= self.ndim and operand.numel() == operand.shape[-1] == self.shape[-1]
        if not (is_per_class and operand.dtype == self.dtype == weight.dtype):
            return None
        self._source.depend_on(operand)
        return self._after(step, torch.empty_like(self._like()), bias=operand.flatten() + (0 if bias is None else bias))


def _deferred(source: _Source, steps: tuple[Step, ...], formula: Formula, like: Tensor) -> DeferredLogits:
    result: DeferredLogits = _Defer.apply(source, formula, like, *formula[:3])  # type: ignore[no-untyped-call]
    result._source, result._steps, result._formula, result._value = source, steps, formula, None
    source.members.append(weakref.ref(result))
    return result


def _is_factor(value: Any) -> bool:
    return type(value) in (int, float) and 1e-6 < value < 1e6


def _picks_rows(index: Any, rank: int) -> bool:
    """Whether an index only slices, and leaves the last axis whole."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(each is Ellipsis or isinstance(each, slice) for each in parts):
        return False
    if parts[-1:] == (Ellipsis,):  # it may stand for no axis at all
        parts = parts[:-1]
    return parts[-1:] == (slice(None),) or (len(parts) < rank and Ellipsis not in parts)


def _loss(logits: DeferredLogits, labels: Any, *, size_average: Any, reduce: Any, **options: Any) -> Tensor | None:
    """It takes the arguments of torch's `cross_entropy`. None means that torch must do this one."""
    source = logits._source
    if size_average is not None or reduce is not None or not is_usual_loss(logits, labels, options["weight"]):
        return None
    if logits.ndim != 2 or source.has_given_loss:
        return None
    is_widened = autocast_type(logits.device) is not None and logits.element_size() == 2
    source.check_unchanged(by_value=False)
    with source.as_at_first():
        loss = logits._formula.loss(labels, dtype=torch.float32 if is_widened else logits.dtype, **options)
    source.has_given_loss = True
    return loss


def is_usual_loss(logits: Tensor, labels: Any, weight: Tensor | None) -> bool:
    """Whether it has class indices, with the classes on axis 1. torch serves, or refuses, all the rest."""
    if weight is not None and not (is_plain(weight) and weight.dtype == logits.dtype and not weight.requires_grad):
        return False
    if not (is_plain(labels) and labels.dtype == torch.int64 and labels.device == logits.device):
        return False
    return logits.ndim > 1 and logits.numel() > 0 and labels.shape == (len(logits), *logits.shape[2:])
