"""The way from a public function straight to the call cache, for a call that only autograd needs to see, or nothing.

Such a function's body only checks its arguments and says which operator to call. On a hit it does not run at all.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, overload

import torch
from torch import _C, Tensor

from primlet.core.arrays.torch_checks import is_watched
from primlet.core.errors import InvalidArgumentError
from primlet.primitives.call_cache import call_cache
from primlet.primitives.request import Arguments, Operation, Request
from primlet.torch.ops.kernels import KERNELS
from primlet.torch.ops.operator import AUTOCAST_DEVICES, OperatorCall, bare_apply, is_ordinary, save, saved

_Parameters = ParamSpec("_Parameters")

_PLAIN_TYPES = Tensor, torch.nn.Parameter
_SAVED_AFTER_X = "labels", "weight", "mask", "temperature"
"""In the operators' order, since a checkpoint may run a call one way and compute it again the other."""


class InputGradient(NamedTuple):
    """The usual backward pass: only x needs a gradient, and one kernel gives it."""

    call: Callable[..., OperatorCall]
    """It takes the output's gradient, and then the forward operator's arguments."""
    unless: Sequence[str]
    """The options that rule it out, and perhaps "autocast"."""
    reads_output: bool = False
    """Whether the output stands in for x."""


@overload
def operator_function(
    gradient: InputGradient | None = None, *, is_direct: bool = True, inputs: Sequence[str] = ...
) -> Callable[[Callable[_Parameters, OperatorCall]], Callable[_Parameters, Tensor]]: ...
@overload
def operator_function(
    *, takes_residual: bool
) -> Callable[[Callable[_Parameters, OperatorCall]], Callable[_Parameters, Any]]: ...
@overload
def operator_function(
    *, is_direct: bool, may_return_pair: bool
) -> Callable[[Callable[_Parameters, OperatorCall]], Callable[_Parameters, Any]]: ...
def operator_function(
    gradient: InputGradient | None = None,
    *,
    is_direct: bool = True,
    inputs: Sequence[str] = ("src",),
    takes_residual: bool = False,
    may_return_pair: bool = False,
) -> Callable[[Callable[_Parameters, OperatorCall]], Callable[_Parameters, Any]]:
    """Makes a function that runs the operator call which its body returns, and that `explain` takes.

    `inputs` are the primitive's names for the first parameters. A function that `takes_residual` also returns the sum
    if it is given one.
    """

    def decorate(body: Callable[_Parameters, OperatorCall]) -> Callable[_Parameters, Any]:
        first_name = next(iter(inspect.signature(body).parameters))

        @functools.cache
        def run_for(count: int, *keywords: str) -> Callable[..., Any]:
            kind = _DirectCallWithResidual if takes_residual and "residual" in keywords else _DirectCall
            return kind(body, inputs, gradient, count, keywords).run

        def function(*arguments: Any, **keywords: Any) -> Any:
            if is_direct and not torch.compiler.is_compiling() and arguments and not _is_observed(arguments[0]):
                result = run_for(len(arguments), *keywords)(*arguments, *keywords.values())
                if result is not None:
                    return result
            if arguments and isinstance(arguments[0], torch.fx.Proxy):  # it has no shape yet, so the call is one node
                return torch.overrides.handle_torch_function(function, arguments[:1], *arguments, **keywords)
            if _is_dtensor(arguments[0] if arguments else keywords.get(first_name)):
                return _run_on_shards(function, arguments, keywords)
            operator, given, finish = body(*arguments, **keywords)
            return operator(*given) if finish is None else finish(operator(*given))

        returns = "Tensor | tuple[Tensor, Tensor]" if takes_residual or may_return_pair else "Tensor"
        function.__code__ = function.__code__.replace(co_name=body.__name__)  # Dynamo counts recompiles for each code
        vars(functools.update_wrapper(function, body)).update(
            __signature__=inspect.signature(body).replace(return_annotation=returns),
            _request_of=lambda *arguments, **keywords: _request_of(body(*arguments, **keywords)),
        )
        return function

    return decorate


def takes_dtensors(body: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """For a public function that is no `operator_function`."""
    first_name = next(iter(inspect.signature(body).parameters))

    @functools.wraps(body)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if _is_dtensor(arguments[0] if arguments else keywords.get(first_name)):
            return _run_on_shards(function, arguments, keywords)
        return body(*arguments, **keywords)

    return function


def _is_dtensor(x: Any) -> bool:
    """Importing the class takes most of a second, which a program without DTensors should not pay."""
    return type(x) is not Tensor and isinstance(x, Tensor) and hasattr(x, "device_mesh")


def _run_on_shards(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    from primlet.torch.dtensors.rules import run

    return run(function, arguments, keywords)


def _request_of(call: OperatorCall) -> Request:
    if not (kernel := KERNELS.get(call.operator.name)):
        raise InvalidArgumentError("a call with group= is several primitives and a collective; leave it out")
    return kernel.request(dict(zip(kernel.parameters, call.arguments)))


def _is_observed(x: Any) -> bool:
    """The rest of `is_ordinary` is ten times as slow, and the cache declines any tensor without plain memory."""
    is_transformed = _C._has_torch_function_unary(x) or _C._are_functorch_transforms_active()
    return is_transformed or is_watched() or _C._autograd._profiler_enabled()


def _is_tracked(x: Any) -> bool:
    return getattr(x, "requires_grad", False) and torch.is_grad_enabled()


class _Translation(Operation):
    """A public function's arguments as an operator's request. It declines a call that torch must see."""

    def __init__(self, names: dict[str, str], translate: Callable[..., OperatorCall]) -> None:
        super().__init__(names, [*names.values(), "labels", "weight", "residual", "residual_out"])
        self._translate = translate

    def request(self, arguments: Arguments) -> Request | None:
        given = arguments.values()
        # A subclass can be silent now and have a say in the next call, which has the same key.
        has_subclass = any(isinstance(each, Tensor) and type(each) not in _PLAIN_TYPES for each in given)
        is_special = has_subclass or any(map(_is_tracked, given)) or not is_ordinary(*given)
        if is_special or arguments.get("group") is not None:
            return None
        if (call := self._translate(*given)).finish:  # torch's own operations make the result
            return None
        # The operator has the values in another order, and has converted the numbers.
        return _request_of(call)._replace(values=self.split(arguments)[1])


class _DirectCall:
    """One function's calls with so many positional arguments and these keywords. Its methods take all by position."""

    _outputs: tuple[str, ...] = ()
    """Those that `run` allocates. They follow the arguments."""

    def __init__(
        self,
        body: Callable[..., OperatorCall],
        inputs: Sequence[str],
        gradient: InputGradient | None,
        count: int,
        keywords: Sequence[str],
    ) -> None:
        self._body, self._count, self._keywords = body, count, keywords
        try:
            bound = inspect.signature(body).bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError:  # which the body will raise
            self._forward: Callable[..., Any] = lambda *_: None
            self._gradient = None
            return
        x, *others = names = [*list(bound.arguments)[:count], *keywords, *self._outputs, "autocast"]
        forward = _Translation(dict(zip(inspect.signature(body).parameters, inputs)), self._call)
        self._forward, self._gradient = call_cache.function(forward, names), gradient
        if gradient:
            self._saved_places = [0, *(names.index(name) for name in _SAVED_AFTER_X if name in names)]
            self._unusual_places = [place for place, name in enumerate(others) if name in gradient.unless]
            backward = _Translation(
                {"d_output": "diff_dst", x: "dst" if gradient.reads_output else "src"},
                lambda d_output, *given: gradient.call(d_output, *self._call(*given).arguments),
            )
            self._backward_kernel = call_cache.function(backward, ["d_output", *names])
            self._record = bare_apply(body.__name__, self._save, self._backward)

    def run(self, x: Any, *others: Any) -> Any:
        """None if the call must go through the operator."""
        others += (_C._is_any_autocast_enabled() and tuple(map(torch.is_autocast_enabled, AUTOCAST_DEVICES)),)
        if not _is_tracked(x):
            return self._forward(x, *others)
        if self._gradient is None or type(x) not in _PLAIN_TYPES:
            return None
        for place in self._unusual_places:
            if others[place] is not None and others[place] is not False:
                return None
        if (output := self._forward(x.detach(), *others)) is None:
            return None
        return self._record(x, (output, [output if self._gradient.reads_output else x, *others]))

    def _call(self, *given: Any) -> OperatorCall:
        return self._body(*given[: self._count], **dict(zip(self._keywords, given[self._count :])))

    def _save(self, context: Any, x: Tensor, call: tuple[Tensor, list[Any]]) -> Tensor:
        output, given = call
        given = [each.copy() if isinstance(each, list) else each for each in given]  # the caller may change its axes
        save(context, given, self._saved_places)
        return output

    def _backward(self, context: Any, d_output: Tensor) -> tuple[Tensor | None, None]:
        given = saved(context)
        is_seen = torch.is_grad_enabled() or torch.compiler.is_compiling() or _is_observed(d_output)
        if not is_seen and (dx := self._backward_kernel(d_output, *given)) is not None:
            return dx, None
        operator, arguments, _ = self._call(*given)
        return operator.gradient_by_x(d_output, arguments), None


class _DirectCallWithResidual(_DirectCall):
    """The call cache makes only the main output, so the sum is made here."""

    _outputs = ("residual_out",)

    def run(self, *given: Any) -> Any:
        x, residual = given[0], given[self._count + self._keywords.index("residual")]
        if residual is None:
            return _DirectCall.run(self, *given, None)
        if type(x) is not Tensor or type(residual) is not Tensor or x.dtype != residual.dtype or _is_tracked(x):
            return None
        try:
            total = x.new_empty(x.shape)
        except RuntimeError:  # as for a nested tensor, which the body refuses by name
            return None
        y = _DirectCall.run(self, *given, total)
        return None if y is None else (y, total)

    def _call(self, *given: Any) -> OperatorCall:
        call, total = super()._call(*given), given[self._count + len(self._keywords)]
        return call if total is None else call._replace(arguments=(*call.arguments, total))
