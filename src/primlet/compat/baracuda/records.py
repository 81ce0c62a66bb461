"""What describes a problem, and what a plan says of itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class UnaryKind(IntEnum):
    """THRESHOLD is x if x > t, else v. POWI is x to the integer power n."""

    THRESHOLD = 119
    POWI = 121


@dataclass
class UnaryParamDescriptor:
    """A plain record, which `select` checks.

    `element` is a type such as "f32". `params` is two numbers, which are rounded to f32 whatever the element: (t, v)
    for THRESHOLD, and for POWI n, which is truncated toward zero, and one that is ignored.
    """

    kind: UnaryKind
    shape: Sequence[int]
    element: Any
    params: Sequence[float]


@dataclass(frozen=True)
class PrecisionGuarantee:
    """What upstream reports for every element, although f64 is computed in f64."""

    math_precision: str = "f32"
    accumulator: str = "f32"
    bit_stable_on_same_hardware: bool = True
    deterministic: bool = True


@dataclass(frozen=True, kw_only=True)
class KernelSku:
    """Upstream's label for a plan's kernel. `arch` and `backend` are its constants, whichever engine runs."""

    category: str = "UnaryElementwise"
    op: UnaryKind
    element: str
    aux_element: None = None
    layout: None = None
    epilogue: None = None
    arch: str = "Sm80"
    backend: str = "Bespoke"
    precision_guarantee: PrecisionGuarantee = PrecisionGuarantee()
