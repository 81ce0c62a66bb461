"""The steps that a primitive can apply to its result before storing it."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from primlet.core.arguments import listed, real_number
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, a_type, shown

MAX_POST_OPS = 32


class _Alias(NamedTuple):
    alg: str
    alpha: float | None = None
    beta: float | None = None
    takes_alpha: bool = False
    """Whether the caller may replace `alpha`."""


TORCH_NAMES = {
    "silu": _Alias("swish", 1.0),
    "gelu": _Alias("gelu_erf"),
    "sigmoid": _Alias("logistic"),
    "softplus": _Alias("soft_relu", 1.0, takes_alpha=True),
    "leaky_relu": _Alias("relu", 0.01, takes_alpha=True),
    "relu6": _Alias("clip_v2", 0.0, 6.0),  # as in torch, and unlike clip, its gradient is 0 at both limits
}
"""What torch's names stand for, with torch's defaults."""


def short_name(algorithm: object, prefix: str) -> str:
    if not isinstance(algorithm, str):
        raise InvalidArgumentError(f"bad algorithm: {shown(algorithm)} must be a name, such as 'relu' or 'add'")
    return algorithm.removeprefix(prefix)


@dataclass(frozen=True)
class EltwiseOp:
    """v = f(v; alpha, beta), where `alg` names f. A function that uses `alpha` or `beta` requires it, except relu.

    torch's "silu", "gelu", "sigmoid", "softplus", "leaky_relu" and "relu6" turn into oneDNN's names and parameters.
    """

    alg: str
    alpha: float | None = field(default=None, compare=False)
    beta: float | None = field(default=None, compare=False)
    _exactly: str = field(init=False, repr=False)
    """What compares in their place: as floats, -0.0 would equal 0.0, and NaN would not equal itself."""

    def __post_init__(self) -> None:
        vars(self)["alg"] = short_name(self.alg, "eltwise_")
        for name in ("alpha", "beta"):
            if vars(self)[name] is not None:
                vars(self)[name] = real_number(name, vars(self)[name])
        if self.alg in TORCH_NAMES:
            self._resolve(TORCH_NAMES[self.alg])
        vars(self)["_exactly"] = f"{self.alpha!r} {self.beta!r}"

    def _resolve(self, alias: _Alias) -> None:
        for name in ("beta",) if alias.takes_alpha else ("alpha", "beta"):
            if vars(self)[name] is not None:
                advice = "pass its one parameter as alpha" if alias.takes_alpha else "it has no parameters"
                raise InvalidArgumentError(f"{self.alg} does not take {name}={vars(self)[name]}; {advice}")
        vars(self).update(alg=alias.alg, alpha=alias.alpha if self.alpha is None else self.alpha, beta=alias.beta)


@dataclass(frozen=True)
class BinaryOp:
    """v = op(v, operand). "select" keeps v where `condition` is not 0, and takes `operand` elsewhere.

    A function takes arrays here; an `Attr` takes their descriptors.
    """

    alg: str
    operand: Any
    condition: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["alg"] = short_name(self.alg, "binary_")
        if (self.alg == "select") != (self.condition is not None):
            raise InvalidArgumentError(
                f"the algorithm is {self.alg!r}; 'select' needs condition=, and no other takes it"
            )


@dataclass(frozen=True)
class SumOp:
    """v += scale * (old - zero_point), where old is what the output held. With a scale of 0 it is not read.

    `dtype` reads the old bytes as another type of the same width. `zero_point` needs an 8-bit integer output.
    """

    scale: float = 1.0
    zero_point: int = 0
    dtype: Any = None

    def __post_init__(self) -> None:
        vars(self)["scale"] = real_number("scale", self.scale)
        if not isinstance(self.zero_point, numbers.Integral) or not -(2**31) <= int(self.zero_point) < 2**31:
            raise InvalidArgumentError(f"zero_point is {self.zero_point!r} but must be an integer that fits in s32")
        vars(self)["zero_point"] = int(self.zero_point)
        if self.dtype is not None:
            vars(self)["dtype"] = DataType.of(self.dtype)


@dataclass(frozen=True)
class PreluOp:
    """v if v >= 0, else slopes * v. A function takes an array here; an `Attr` takes its descriptor."""

    slopes: Any


PostOp: TypeAlias = EltwiseOp | BinaryOp | SumOp | PreluOp


def checked_chain(post_ops: Iterable[PostOp]) -> tuple[PostOp, ...]:
    chain = listed(post_ops)
    if chain is None:
        raise InvalidArgumentError(f"post_ops is {a_type(post_ops)} but must be a list of post-ops")
    if len(chain) > MAX_POST_OPS:
        raise InvalidArgumentError(f"the chain has {len(chain)} post-ops but holds at most {MAX_POST_OPS}")
    for place, op in enumerate(chain):
        if not isinstance(op, PostOp):
            raise InvalidArgumentError(
                f"post-op {place} is {shown(op)} but must be an EltwiseOp, BinaryOp, SumOp or PreluOp"
            )
    return chain


def tensors_of(op: PostOp) -> dict[str, Any]:
    """The arrays or descriptors that `op` reads, by field name."""
    if isinstance(op, BinaryOp):
        return {"operand": op.operand} | ({"condition": op.condition} if op.alg == "select" else {})
    return {"slopes": op.slopes} if isinstance(op, PreluOp) else {}


def chain_tensors(chain: Iterable[PostOp]) -> dict[str, Any]:
    """The tensors of a whole chain, by the names that messages and kernels use."""
    return {
        parameter_name(place, role): tensor for place, op in enumerate(chain) for role, tensor in tensors_of(op).items()
    }


def with_tensors(chain: Iterable[PostOp], tensors: Mapping[str, Any]) -> tuple[PostOp, ...]:
    """The same chain over other tensors, which are named as by `chain_tensors`."""
    return tuple(
        replace(op, **{role: tensors[parameter_name(place, role)] for role in tensors_of(op)})
        for place, op in enumerate(chain)
    )


def parameter_name(place: int, role: str) -> str:
    return f"post_ops[{place}].{role}"
