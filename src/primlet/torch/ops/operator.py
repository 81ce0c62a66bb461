"""An operator's registration with torch, and the quickest sound way to call it."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, NoReturn, TypeAlias, TypeVar

import torch
from torch import _C, Tensor
from torch._compile import _disable_dynamo
from torch._library import autograd
from torch.autograd import Function, forward_ad

from primlet.core.arrays.torch_checks import require_whole_storage
from primlet.core.errors import Error, InvalidArgumentError, UnimplementedError

Result = TypeVar("Result")
Needs: TypeAlias = Container[str]
"""The names of the arguments that need a gradient."""
Gradients: TypeAlias = Mapping[str, Tensor | None]

WEIGHT_NEEDS_GRADIENT = "weight needs a gradient, which class weights do not get; pass weight.detach()"

_LIBRARY = torch.library.Library("primlet", "DEF")  # type: ignore[no-untyped-call]
AUTOCAST_DEVICES = "cpu", "cuda", "xpu"
_DEVICE_KEYS = [f"{layer}{device.upper()}" for layer in ("", "Autograd", "Autocast") for device in AUTOCAST_DEVICES]
_PLAIN_KEYS = [getattr(_C.DispatchKey, name) for name in (*_DEVICE_KEYS, "ADInplaceOrView", "BackendSelect")]
_SPECIAL_KEYS = ~functools.reduce(int.__or__, (_C.DispatchKeySet(key).raw_repr() for key in _PLAIN_KEYS))


class Operator(Generic[Result]):
    """`kernel` computes, and `fake` allocates the same results.

    `keep(needs, output, *arguments)` picks what `gradient(needs, *d_outputs, *kept)` is given. It gets a gradient for
    each of the first `differentiable_outputs`; among several, that of an unused one is None.
    `batched(size, dims, *arguments)` runs vmap's whole batch, and puts it first in each result.
    `waits_for_device` keeps the compiler from capturing it in a CUDA graph.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Result],
        fake: Callable[..., Result],
        *,
        keep: Callable[..., Sequence[Any]] = lambda *_: (),
        gradient: Callable[..., Gradients] | None = None,
        differentiable_outputs: int = 1,
        batched: Callable[..., Any] | None = None,
        waits_for_device: bool = False,
    ) -> None:
        tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * waits_for_device]
        name = _LIBRARY.define(schema, tags=tags)  # type: ignore[no-untyped-call]
        overload = getattr(torch.ops.primlet, name).default
        self._registered: Callable[..., Result] = overload
        self.name, self._differentiable_outputs = name, differentiable_outputs
        self._kernel, self._fake, self._keep, self._gradient, self._batched = kernel, fake, keep, gradient, batched
        self._kernel_without_grad: Callable[..., Result] = torch.no_grad()(kernel)
        self._names = [argument.name for argument in overload._schema.arguments]

        _LIBRARY.impl(name, self._run_dispatched, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(overload, self._checked_fake, lib=_LIBRARY)
        self._autograd = autograd.make_autograd_impl(overload, autograd.Info(self._backward, self._save))
        _LIBRARY.impl(name, self._checked_autograd, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
        if batched:
            torch.library.register_vmap(overload, self._vmap, lib=_LIBRARY)

        # torch.func takes only a Function with `setup_context`, whose `apply` costs several times the other kind's.
        self._recorded: Callable[..., Result] = bare_apply(name, self._run_and_save, self._backward)
        methods: dict[str, Any] = {"setup_context": self._save, "backward": self._backward, "jvp": _refuse_tangent}
        if batched:
            methods["vmap"] = self._vmap
        transformed = _function(name, forward=overload.__call__, **methods)
        # Where Dynamo has given up on a transform, it would still try each frame below, the kernel's too.
        self._transformed: Callable[..., Result] = _disable_dynamo(functools.partial(transformed.apply))

    def __call__(self, *arguments: Any) -> Result:
        if torch.compiler.is_compiling():
            return self._registered(*arguments)
        if _C._are_functorch_transforms_active():
            # torch 2.11 does not count it as compiling when Dynamo runs a vmap rule on fake tensors.
            is_fake = _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None
            # Functionalising takes an operator, but no Function.
            is_functional = _C._functorch.peek_interpreter_stack().key() == _C._functorch.TransformType.Functionalize
            return (self._registered if is_fake or is_functional else self._transformed)(*arguments)
        if not is_ordinary(*arguments) or forward_ad._current_level >= 0:
            return self._dispatch(*arguments)
        if torch.is_grad_enabled() and _C._any_requires_grad(*arguments):
            return self._recorded(*arguments)
        return self._kernel(*arguments)

    def gradient_by_x(self, d_output: Tensor, arguments: Sequence[Any]) -> Tensor | None:
        """For a call that was recorded elsewhere. If the gradient reads the output, that stands in for x."""
        _check_saved(arguments)
        return self.gradients({"x"}, d_output, arguments[0], arguments)["x"]

    def gradients(self, needs: Needs, d_output: Tensor, output: Any, arguments: Sequence[Any]) -> Gradients:
        """For a call that autograd has not recorded, such as a step of another operator."""
        assert self._gradient
        return self._gradient(needs, d_output, *self._keep(needs, output, *arguments))

    def _dispatch(self, *arguments: Any) -> Result:
        try:
            return self._registered(*arguments)
        except (RuntimeError, TypeError, AssertionError) as error:  # each subclass has its own way to decline
            wrappers = [(name, each) for name, each in self._tensors(arguments) if _dispatches_itself(each)]
            if not wrappers or isinstance(error, Error | torch.OutOfMemoryError) or _C._len_torch_dispatch_stack():
                raise
            name, wrapper = wrappers[0]
            raise InvalidArgumentError(
                f"{name} is a {type(wrapper).__name__}, which could not run primlet's {self.name}; pass a plain "
                "tensor, or if it is a DTensor, call the function of primlet.torch with a DTensor as its first operand"
            ) from error

    def _tensors(self, arguments: Sequence[Any]) -> list[tuple[str, Tensor]]:
        return [(name, each) for name, each in zip(self._names, arguments) if isinstance(each, Tensor)]

    def _checked_fake(self, *arguments: Any) -> Result:
        """One meta tensor among real ones brings a call here, whose result would then be uninitialised memory."""
        check_devices(dict(self._tensors(arguments)))
        return self._fake(*arguments)

    def _checked_autograd(self, keys: Any, *arguments: Any) -> Any:
        """torch's own layer takes the forward-mode derivative of a custom operator to be 0."""
        if forward_ad._current_level >= 0:
            for _, tensor in self._tensors(arguments):
                if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
                    _refuse_tangent()
        if keys.raw_repr() & _SPECIAL_KEYS or torch.is_grad_enabled():
            return self._autograd(keys, *arguments)
        return self._run_dispatched(*arguments)  # as in a compiled graph, where the layers below would only pass it on

    def _run_dispatched(self, *arguments: Any) -> Result:
        """The dispatcher leaves out the last arguments if they have their default, which is None."""
        arguments += (None,) * (len(self._names) - len(arguments))
        return (self._kernel_without_grad if torch.is_grad_enabled() else self._kernel)(*arguments)

    def _run_and_save(self, context: Any, *arguments: Any) -> Any:
        output = self._kernel(*arguments)
        self._save(context, arguments, output)
        return output

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.needs = {name for name, is_needed in zip(self._names, ctx.needs_input_grad) if is_needed}
        if self._differentiable_outputs > 1:
            ctx.set_materialize_grads(False)
        elif isinstance(output, tuple) and self._gradient:
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)  # their zeros could be as large as a weight
        kept = self._keep(ctx.needs, output, *inputs)
        save(ctx, list(kept), range(len(kept)))

    def _backward(self, context: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        if self._gradient is None:
            raise UnimplementedError(
                f"{self.name} has no derivative; second derivatives need the function itself, without group="
            )
        if self._differentiable_outputs == 1 and d_outputs[0] is None:
            return (None,) * len(self._names)
        if "weight" in context.needs and "labels" in self._names:  # vmap and stored programs skip the function's check
            raise InvalidArgumentError(WEIGHT_NEEDS_GRADIENT)
        kept = saved(context)
        if context.needs != {"x"} or torch.is_grad_enabled() or "group" in self._names:  # else only kernels read them
            _check_saved(kept)
        gradients = self._gradient(context.needs, *d_outputs[: self._differentiable_outputs], *kept)
        return tuple([gradients[name] if name in context.needs else None for name in self._names])

    def _vmap(self, info: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        return self._batched(info.batch_size, dims, *arguments), 0  # type: ignore[misc]


class OperatorCall(NamedTuple):
    operator: Operator[Any]
    arguments: tuple[Any, ...]
    finish: Callable[[Any], Any] | None = None
    """What makes the function's result of the operator's."""


def save(context: Any, values: list[Any], places: Iterable[int]) -> None:
    """Takes over `values`. The tensors at `places` go to autograd in that order, so that it checks and frees them."""
    tensors = {}
    for place in places:
        if values[place] is not None and isinstance(values[place], Tensor):
            tensors[place], values[place] = values[place], None
    context.save_for_backward(*tensors.values())
    context.saved_call = values, tuple(tensors)


def saved(context: Any) -> list[Any]:
    values, places = context.saved_call
    values = values.copy()
    for place, tensor in zip(places, context.saved_tensors):
        values[place] = tensor
    return values  # type: ignore[no-any-return]


def _check_saved(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, Tensor):
            check_memory("a tensor that was saved for the backward pass", value)


def bare_apply(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """Calls a new autograd Function, but not through `Function.apply`, whose Python serves only torch.func."""
    return super(Function, _function(name, forward=forward, backward=backward)).apply  # type: ignore[no-any-return]


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    title = "Primlet" + name.title().replace("_", "")
    return type(title, (Function,), {key: staticmethod(each) for key, each in methods.items()})


def _refuse_tangent(*_: Any) -> NoReturn:
    raise UnimplementedError(
        "primlet's operators have no forward-mode derivative, which jvp, jacfwd and hessian need; use reverse mode, "
        "such as jacrev(jacrev(f)) for a Hessian"
    )


def _dispatches_itself(tensor: Tensor) -> bool:
    return _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


def check_devices(tensors: Mapping[str, Tensor | None]) -> None:
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        where = ", ".join(f"{name} on {device}" for name, device in devices.items())
        raise InvalidArgumentError(f"the operands are {where}; put them together")


def check_memory(name: str, tensor: Tensor | None) -> None:
    """For a tensor that torch's own operations may read before a kernel has checked it. They would crash."""
    if tensor is None or torch.compiler.is_compiling() or _C._dispatch_keys(tensor).raw_repr() & _SPECIAL_KEYS:
        return
    require_whole_storage(tensor, name)


def is_ordinary(*arguments: Any) -> bool:
    """Whether the dispatcher would only pass the call on: no tracer, mode, profiler or special tensor has a say."""
    return is_concrete(*arguments) and not _C._autograd._profiler_enabled()


def is_concrete(*arguments: Any) -> bool:
    """Whether a kernel may work on the tensors' memory unseen. Only a profiler would then miss the call."""
    keys = _C._dispatch_tls_local_include_set().raw_repr()
    for argument in arguments:
        if argument is not None and isinstance(argument, Tensor):
            keys |= _C._dispatch_keys(argument).raw_repr()
    return not (keys & _SPECIAL_KEYS or _C._has_torch_function(arguments))


def is_gradient_transformed() -> bool:
    """Whether the gradient now being computed is itself differentiated or batched, so torch must see its steps."""
    return torch.is_grad_enabled() or _C._are_functorch_transforms_active()


def add_alias(schema: str, function: Callable[..., Any]) -> None:
    """An operator that is only a call of others, which bring their own derivatives and fakes."""
    _LIBRARY.impl(_LIBRARY.define(schema), function, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
