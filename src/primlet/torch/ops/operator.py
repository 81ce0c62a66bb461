"""An operator's registration with torch, and the quickest sound way to call it. torch's private names stay here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from primlet.core.errors import UnimplementedError

Result = TypeVar("Result")
Needs: TypeAlias = Container[str]
"""The names of the arguments that need a gradient."""
Gradients: TypeAlias = Mapping[str, Tensor | None]

_LIBRARY = torch.library.Library("primlet", "DEF")  # type: ignore[no-untyped-call]
_DEVICE_KEYS = [f"{layer}{device}" for layer in ("", "Autograd", "Autocast") for device in ("CPU", "CUDA", "XPU")]
_SPECIAL_KEYS = ~functools.reduce(
    int.__or__,
    (
        _C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr()
        for name in (*_DEVICE_KEYS, "ADInplaceOrView", "BackendSelect")
    ),
)


class Operator(Generic[Result]):
    """`kernel` computes, and `fake` allocates the same results.

    `keep(needs, output, *arguments)` picks what `gradient(needs, d_output, *kept)` is given; only the first output is
    differentiable. `batched(size, dims, *arguments)` runs vmap's whole batch, and puts it first in each result.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Result],
        fake: Callable[..., Result],
        *,
        keep: Callable[..., Sequence[Any]] = lambda *_: (),
        gradient: Callable[..., Gradients] | None = None,
        batched: Callable[..., Any] | None = None,
    ) -> None:
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
        overload = getattr(torch.ops.primlet, name).default
        self._registered: Callable[..., Result] = overload
        self._name = name
        self._kernel, self._keep, self._gradient, self._batched = kernel, keep, gradient, batched
        self._names = [argument.name for argument in overload._schema.arguments]

        _LIBRARY.impl(name, torch.no_grad()(kernel), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(overload, fake, lib=_LIBRARY)
        torch.library.register_autograd(overload, self._backward, setup_context=self._save, lib=_LIBRARY)
        if batched:
            torch.library.register_vmap(overload, self._vmap, lib=_LIBRARY)

        # torch.func takes only a Function with `setup_context`, whose `apply` costs several times the other kind's.
        title, rules = "Primlet" + name.title().replace("_", ""), {"vmap": self._vmap} if batched else {}
        self._recorded: Callable[..., Result] = _function(title, forward=self._run_and_save, backward=self._backward)
        self._transformed: Callable[..., Result] = _function(
            title, forward=overload.__call__, setup_context=self._save, backward=self._backward, **rules
        )

    def __call__(self, *arguments: Any) -> Result:
        if torch.compiler.is_compiling():
            return self._registered(*arguments)
        # The registered operator would drop a forward-mode tangent in silence, where a Function refuses it.
        if _C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            # torch 2.11 does not count it as compiling when Dynamo runs a vmap rule on fake tensors.
            is_fake = _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None
            return (self._registered if is_fake else self._transformed)(*arguments)
        if not is_ordinary(*arguments):
            return self._registered(*arguments)
        if torch.is_grad_enabled() and _C._any_requires_grad(*arguments):
            return self._recorded(*arguments)
        return self._kernel(*arguments)

    def _run_and_save(self, context: Any, *arguments: Any) -> Any:
        output = self._kernel(*arguments)
        self._save(context, arguments, output)
        return output

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.needs = {name for name, is_needed in zip(self._names, ctx.needs_input_grad) if is_needed}
        if isinstance(output, tuple) and self._gradient:
            ctx.mark_non_differentiable(*output[1:])
        kept = self._keep(ctx.needs, output, *inputs)
        tensors = {place: value for place, value in enumerate(kept) if value is not None and isinstance(value, Tensor)}
        ctx.places, ctx.others = list(tensors), [None if place in tensors else each for place, each in enumerate(kept)]
        ctx.save_for_backward(*tensors.values())

    def _backward(self, context: Any, d_output: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        if self._gradient is None:
            raise UnimplementedError(
                f"{self._name} has no derivative; second derivatives need softmax, log_softmax, logsumexp "
                "or cross_entropy, without group="
            )
        kept = list(context.others)
        for place, tensor in zip(context.places, context.saved_tensors):
            kept[place] = tensor
        gradients = self._gradient(context.needs, d_output, *kept)
        return tuple([gradients[name] if name in context.needs else None for name in self._names])

    def _vmap(self, info: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        return self._batched(info.batch_size, dims, *arguments), 0  # type: ignore[misc]


def _function(name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    function: Any = type(name, (torch.autograd.Function,), {key: staticmethod(each) for key, each in methods.items()})
    return function.apply  # type: ignore[no-any-return]


def is_ordinary(*arguments: Any) -> bool:
    """Whether the dispatcher would only pass the call on: no tracer, mode, profiler or special tensor has a say."""
    keys = _C._dispatch_tls_local_include_set().raw_repr()
    for argument in arguments:
        if argument is not None and isinstance(argument, Tensor):
            keys |= _C._dispatch_keys(argument).raw_repr()
    return not (keys & _SPECIAL_KEYS or _C._has_torch_function(arguments) or _C._autograd._profiler_enabled())


def is_unobserved(x: Tensor) -> bool:
    """Whether nothing in torch needs to see a call on `x` alone, so that a plain function may take it."""
    if torch.compiler.is_compiling() or (x.requires_grad and torch.is_grad_enabled()):
        return False
    return forward_ad._current_level < 0 and not _C._are_functorch_transforms_active() and is_ordinary(x)


def is_gradient_transformed() -> bool:
    """Whether the gradient now being computed is itself differentiated or batched, so torch must see its steps."""
    return torch.is_grad_enabled() or _C._are_functorch_transforms_active()


def are_saved_tensors_guarded() -> bool:
    """Under hooks, such as a checkpoint's, autograd does not notice that a saved tensor was overwritten."""
    return _C._autograd._top_saved_tensors_default_hooks(True) is None


def is_leaf_or_its_view(tensor: Tensor) -> bool:
    return tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf)
