"""Activations from another package."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from primlet.core.errors import InvalidArgumentError
from primlet.core.ops import Math, Value
from primlet.core.post_ops import TORCH_NAMES
from primlet.extend.fingerprints import Recorder, fingerprint, require_number
from primlet.extend.names import check_name
from primlet.kernels.formulas.elementary import filled_like
from primlet.kernels.formulas.eltwise import ELTWISE, Eltwise
from primlet.primitives.call_cache import clear_caches


class _OutsideEltwise(Eltwise):
    def __repr__(self) -> str:
        return fingerprint(self._run)

    def _run(self, math: Recorder) -> object:
        count = len(self.parameters)
        gradient = self.backward(math, *math.symbols(2 + count)) if self.backward else None
        return self.parameters, self.forward(math, *math.symbols(1 + count)), gradient


def add_activation(name: str, forward: Callable[..., Value], backward: Callable[..., Value] | None = None) -> None:
    """Make `name` an algorithm of `eltwise` and of `EltwiseOp`, on every engine. It replaces one that was added before.

    `forward(math, s)` gives the function, and may go on with the parameters `alpha`, `beta` or both, which a call must
    then pass. `backward(math, g, s)` gives g times the derivative at s, and takes the same parameters.
    """
    own = [each for each, function in ELTWISE.items() if not isinstance(function, _OutsideEltwise)]
    check_name("the activation", name, own, r"(?!eltwise_)[a-z][a-z0-9_]*(?<!_use_dst_for_bwd)")
    parameters = _parameters_of("forward", forward, ["math", "s"])
    if backward and _parameters_of("backward", backward, ["math", "g", "s"]) != parameters:
        raise InvalidArgumentError(f"backward must take the parameters of forward, which are {parameters}")
    function = _OutsideEltwise(_shaped(forward), parameters, parameters, backward and _shaped(backward))
    repr(function)  # a formula that cannot run fails here, before it is added
    ELTWISE[name] = function
    TORCH_NAMES.pop(name, None)  # which would hide it
    clear_caches()


def _parameters_of(role: str, formula: Callable[..., Value], firsts: list[str]) -> tuple[str, ...]:
    given = list(inspect.signature(formula).parameters.values()) if callable(formula) else []
    names = tuple(each.name for each in given[len(firsts) :])
    is_plain = all(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in given)
    if len(given) < len(firsts) or not is_plain or not set(names) <= {"alpha", "beta"}:
        raise InvalidArgumentError(
            f"{role} must be a function of ({', '.join(firsts)}), then of alpha or beta if need be, without defaults"
        )
    return names


def _shaped(formula: Callable[..., Value]) -> Callable[..., Value]:
    def shaped(math: Math, first: Value, *others: Value) -> Value:
        if (result := formula(math, first, *others)) is None:
            raise InvalidArgumentError("the activation's formula returns None, but must return its value")
        if isinstance(math, Recorder):
            require_number("its result", result)
        return filled_like(math, first, result)

    return shaped
