"""The table of the options that fuse into a primitive's passes. Keys, attributes, checks and verbose text follow it."""

import functools
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK, DROPOUT_NUMBERS
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.memory_desc import MemoryDesc


class Limits(NamedTuple):
    low: float
    high: float
    least_magnitude: float = 0.0

    def hold(self, number: float) -> bool:
        return self.low <= number <= self.high and abs(number) >= self.least_magnitude


class Domain(NamedTuple):
    """The values that a run-time number may have. The rules end a message that starts "it is 0.0 but"."""

    rule: str = "in {real} must be finite"
    rule_near_zero: str | None = None
    """If it must be a normal number."""
    is_positive: bool = False
    integers: Limits | None = None
    """If it is an s64, and not a number of the arithmetic's type."""
    most: float = inf

    @functools.cache  # noqa: B019  # there are only the few below
    def limits(self, real: DataType) -> Limits:
        if self.integers:
            return self.integers
        largest, least = float(np.finfo(real.numpy).max), float(np.finfo(real.numpy).smallest_normal)
        low, high = 0.0 if self.is_positive else -largest, min(largest, self.most)
        return Limits(low, high, least if self.rule_near_zero else 0.0)


FINITE = Domain()
_POSITIVE = Domain("must be positive and finite in {real}", "must be positive and finite in {real}", is_positive=True)
_DIVISOR = Domain(rule_near_zero="in {real} must be a normal number, as it divides the result")
ANY_INTEGER = Domain("must be an integer of 64 bits", integers=Limits(-(2**63), 2**64 - 1))
"""Only its bits count, so it may be signed or not."""


class FusedOption(NamedTuple):
    """One that takes neither a number nor an array is a flag."""

    group: Literal["pre_ops", "scales", "dropout"]
    numbers: Domain | None = None
    array: Literal["input", "condition", "output"] | None = None
    """A condition that comes as a list keeps its own type, where an input takes the arithmetic's."""


FUSED_OPTIONS = {
    "scale": FusedOption("pre_ops", FINITE),
    "temperature": FusedOption("pre_ops", _POSITIVE, "input"),
    "softcap": FusedOption("pre_ops", _POSITIVE),
    "bias": FusedOption("pre_ops", array="input"),
    "mask": FusedOption("pre_ops", array="condition"),
    "causal": FusedOption("pre_ops"),
    "src_scale": FusedOption("scales", FINITE),
    "src0_scale": FusedOption("scales", FINITE),
    "src1_scale": FusedOption("scales", FINITE),
    "dst_scale": FusedOption("scales", _DIVISOR),
    **dict.fromkeys(DROPOUT_NUMBERS[:-1], FusedOption("dropout", ANY_INTEGER)),
    DROPOUT_NUMBERS[-1]: FusedOption("dropout", FINITE),
    DROPOUT_MASK: FusedOption("dropout", array="output"),
}
PRE_OPS = tuple(name for name, option in FUSED_OPTIONS.items() if option.group == "pre_ops")
FLAGS = tuple(name for name, option in FUSED_OPTIONS.items() if not (option.numbers or option.array))
FUSED_OUTPUTS = tuple(name for name, option in FUSED_OPTIONS.items() if option.array == "output")


def domain_of(name: str) -> Domain:
    """A primitive's own numbers only have to be finite."""
    return (name in FUSED_OPTIONS and FUSED_OPTIONS[name].numbers) or FINITE


@dataclass(frozen=True, kw_only=True)
class PreOps:
    """Which pre-ops a primitive has. Their values come at execution, under the same names.

    In order: z = x * scale / temperature; z = softcap * tanh(z / softcap); z += bias; and z = -inf where `mask` is
    false or beyond the `causal` diagonal. True stands for a number, and a descriptor for an array. An array has the
    rank of x, with 1 in place of any extent.
    """

    scale: bool = False
    temperature: bool | MemoryDesc = False
    softcap: bool = False
    bias: MemoryDesc | None = None
    mask: MemoryDesc | None = None
    causal: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not getattr(PreOps, name):
                _, numbers, array = FUSED_OPTIONS[name]
                allowed = (bool,) * bool(numbers or not array) + (MemoryDesc,) * bool(array)
                if not isinstance(value, allowed):
                    kinds = " or ".join("True" if kind is bool else "a MemoryDesc" for kind in allowed)
                    raise InvalidArgumentError(
                        f"{name} is {a_type(value)} but must be {kinds}; the values come at execution"
                    )

    def __bool__(self) -> bool:
        return any(vars(self).values())


def pre_op_tensors(pre_ops: PreOps) -> dict[str, MemoryDesc]:
    return {name: value for name, value in vars(pre_ops).items() if isinstance(value, MemoryDesc)}


def pre_ops_besides(pre_ops: PreOps, *allowed: str) -> list[str]:
    """The names of the others that are set."""
    return [name for name, value in vars(pre_ops).items() if value and name not in allowed]
