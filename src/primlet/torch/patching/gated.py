"""Feed-forward blocks that multiply an activated projection by another, as SwiGLU does.

The projections stay the model's own modules and are called in their old order, so hooks, adapters and quantised
layers go on working. The probe therefore replaces them, and looks only at what the block does between their calls.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from primlet.torch import functions
from primlet.torch.patching import probes
from primlet.torch.patching.overrides import Override, is_bare_inference, is_plain, is_watched
from primlet.torch.patching.probes import Declined, noise
from primlet.torch.patching.settings import Settings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
}
_OPERATIONS = {"silu", "gelu", "relu", "sigmoid", "tanh", "erf", "split", "split_with_sizes", "slice"}
_ROW_SCALES = 0.25, 0.5, 1.0, 1.0, 2.0, 8.0
_FAR = 2.0**16
"""Values this large show a clamp that is made of `relu` or `tanh`."""
_NOT_GATED = "it does not multiply one projection by our activation of another"


class Formula(NamedTuple):
    """It names the children in the order of their calls."""

    projections: tuple[str, ...]
    """Two of the input, or one whose halves are the two factors."""
    gate: int
    """Which factor is activated."""
    alg: str
    followers: tuple[str, ...]
    """Each takes the result of the one before."""
    converted: str
    """The follower whose input is converted to the type of its weight, as in T5. It may be empty."""


def is_candidate(module: nn.Module) -> bool:
    projections = [each for each in module.children() if hasattr(each, "in_features")]
    if any(each._modules for each in module.children() if each not in projections):  # a whole layer, or a model
        return False
    return len(projections) >= 2 and type(module).forward is not nn.Module.forward and probes.takes_one_input(module)


class Gated(Override):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        if module._parameters or module._buffers:
            raise Declined("it has parameters or buffers of its own, besides its projections")
        activations = {name: child for name, child in module.named_children() if _is_activation(child)}
        self._activations = {name: (type(child), Settings(child)) for name, child in activations.items()}
        self._formula, self._settings = _formula_of(module, set(activations)), Settings(module)
        self.description = f"gated, {self._formula.alg}"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """For one token on the CPU, our checks would cost more than the fused kernel saves."""
        x = arguments[0] if arguments else None
        if is_bare_inference() and type(x) is Tensor and x.is_cpu and x.ndim and x.numel() == x.size(-1):
            return self.own(self.__self__, *arguments, **keywords)
        return super().__call__(*arguments, **keywords)

    def run(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) != 1 or keywords or not is_plain(arguments[0]) or not self._is_as_probed(module):
            return self.own(module, *arguments, **keywords)
        formula, children = self._formula, module._modules
        factors = _factors([children[name](arguments[0]) for name in formula.projections])
        gate, up = factors[formula.gate], factors[1 - formula.gate]
        if type(gate) is type(up) is Tensor and gate.shape == up.shape and gate.is_floating_point():
            y = functions.gated(gate, up, formula.alg)
        else:
            y = ACTIVATIONS[formula.alg](gate) * up
        for name in formula.followers:
            follower = children[name]
            if name == formula.converted and torch.is_tensor(follower.weight) and follower.weight.is_floating_point():
                y = y.to(follower.weight.dtype)
            y = follower(y)
        return y

    def _is_as_probed(self, module: nn.Module) -> bool:
        """An activation's hooks need its result, which we never store."""
        for name, (kind, settings) in self._activations.items():
            child = module._modules.get(name)
            if child is None or type(child) is not kind or is_watched(child) or not settings.hold_for(child):
                return False
        has_followers = all(module._modules.get(name) is not None for name in self._formula.followers)
        return has_followers and self._settings.hold_for(module)


def _factors(projected: list[Tensor]) -> Any:
    return projected if len(projected) == 2 else projected[0].chunk(2, -1)


def _rows(leading: tuple[int, ...], width: int, seed: int) -> Tensor:
    return (noise(len(_ROW_SCALES), width, seed=seed) * torch.tensor(_ROW_SCALES)[:, None]).view(*leading, width)


def _is_activation(child: nn.Module) -> bool:
    if child._parameters or child._buffers or child._modules:
        return False
    x = _rows(probes.LEADING_SHAPES[0], 64, seed=0)
    try:
        y = probes.call(probes.stand_in(child, {}, training=True), _OPERATIONS, x)
    except Declined:
        return False
    return any(probes.agrees(y, each(x.double())) for each in ACTIVATIONS.values())


class _Call(NamedTuple):
    name: str
    input: Tensor
    leaf: Tensor
    result: Tensor
    """A copy of the leaf, which the block may overwrite."""


class _Recorder(nn.Module):
    """Stands for a child. It notes its input, and returns numbers that have nothing to do with it."""

    def __init__(
        self, name: str, child: nn.Module, types: tuple[torch.dtype, torch.dtype], scale: float, calls: list[_Call]
    ) -> None:
        vars(self)["_child"] = child  # not as a child of ours
        super().__init__()
        self._name, self._width, self._calls = name, getattr(child, "out_features", None), calls
        self._type, self._scale = types[0], scale
        vars(self)["weight"] = torch.empty(0, dtype=types[1])

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For a block that asks `isinstance`."""
        return type(self._child)

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(vars(self)["_child"], name):  # `getattr` with a default would hide the read
            raise Declined(f"it reads {self._name}.{name}")
        return super().__getattr__(name)

    def forward(self, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
        if others or keywords:
            raise Declined(f"it passes several arguments to {self._name}")
        with probes.isolated(grad=True):
            leaf = _rows(x.shape[:-1], self._width or x.shape[-1], seed=1 + len(self._calls))
            leaf = (self._scale * leaf).to(self._type)
            self._calls.append(_Call(self._name, x, leaf.requires_grad_(), leaf.clone()))
        return self._calls[-1].result


def _formula_of(module: nn.Module, activations: set[str]) -> Formula:
    """The types differ between the probes, so that a conversion shows. f32 tells the activations apart."""
    first, second, third = probes.LEADING_SHAPES
    f32, bf16, f16 = torch.float32, torch.bfloat16, torch.float16
    formulas = _matches(module, activations, second, f32, f32, training=True)
    formulas &= _matches(module, activations, first, f32, f32, training=False)
    formulas &= _matches(module, activations, second, f32, f32, training=True, scale=_FAR)
    formulas &= _matches(module, activations, third, f16, f16, training=True)
    formulas &= _matches(module, activations, second, bf16, f32, training=False)
    if len(formulas) != 1:
        raise Declined("what it does depends on the mode, the rank or the types")
    return formulas.pop()


def _matches(
    module: nn.Module,
    activations: set[str],
    leading: tuple[int, ...],
    dtype: torch.dtype,
    weight_type: torch.dtype,
    *,
    training: bool,
    scale: float = 1.0,
) -> set[Formula]:
    """The formulas that explain one run."""
    calls: list[_Call] = []
    children, members = dict(module.named_children()), {}
    width = next(each.in_features for each in children.values() if hasattr(each, "in_features"))
    for name, child in children.items():
        if name in activations:
            members[name] = probes.stand_in(child, {}, training=training)
        else:
            members[name] = _Recorder(name, child, (dtype, weight_type), scale, calls)
    x = _rows(leading, width, seed=0).to(dtype)  # type: ignore[arg-type]
    y = probes.call(probes.stand_in(module, members, training=training), _OPERATIONS, x)

    projections = list(itertools.takewhile(lambda each: each.input is x, calls))
    followers = calls[len(projections) :]
    if not followers or len(projections) not in (1, 2):
        raise Declined(_NOT_GATED)
    has_gradients = dtype == torch.float32 and scale == 1  # elsewhere they are mostly rounding
    gate, alg = _product_of([each.leaf for each in projections], followers[0].input, dtype, has_gradients)
    for call, taken in zip(followers, [*(each.input for each in followers[1:]), y]):
        if not _is_passed_on(call, taken):
            raise Declined(f"it does more with the result of {call.name} than pass it on")
    converted = [each.name for each in followers if each.input.dtype != dtype]
    if y.dtype != dtype or len(converted) > 1 or {each.input.dtype for each in followers} - {dtype, weight_type}:
        raise Declined("it converts between types in a way that we do not follow")
    names = [tuple(each.name for each in part) for part in (projections, followers)]
    choices = (converted or [""]) if dtype != weight_type else ["", *names[1]]
    return {Formula(names[0], gate, each, names[1], name) for each in alg for name in choices}


def _product_of(
    projected: list[Tensor], product: Tensor, dtype: torch.dtype, has_gradients: bool
) -> tuple[int, list[str]]:
    """Which factor is the gate, and the activations that fit."""
    factors = _factors([each.double() for each in projected])
    if len(factors) != 2 or not product.shape == factors[0].shape == factors[1].shape:
        raise Declined(_NOT_GATED)
    for gate in 0, 1:
        exact = {alg: each(factors[gate]) * factors[1 - gate] for alg, each in ACTIVATIONS.items()}
        if fitting := [alg for alg, each in exact.items() if probes.agrees(product, each, dtype)]:
            if has_gradients:
                probes.check_gradients(product, exact[fitting[0]], projected)
            return gate, fitting
    raise Declined(f"its product is not act(gate) * up with any of {', '.join(ACTIVATIONS)}")


def _is_passed_on(call: _Call, taken: Tensor) -> bool:
    """As it is, or only converted."""
    node, result = taken.grad_fn, call.result
    is_converted = node is not None and node.name() == "ToCopyBackward0" and node.next_functions[0][0] is result.grad_fn
    return (taken is result or is_converted) and torch.equal(taken, call.leaf.to(taken.dtype))
