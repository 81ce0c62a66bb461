"""The values of one call's dropout."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlet.core.arguments import real_number
from primlet.core.errors import InvalidArgumentError, shown
from primlet.core.once import cached_property

DROPOUT_MASK = "mask_out"
DROPOUT_NUMBERS = "dropout.seed", "dropout.offset", "dropout.threshold", "dropout.factor"


@dataclass(frozen=True)
class Dropout:
    """Zero each result with probability `p`, and divide the others by 1 - p.

    The draw depends only on `seed`, `offset` and the element's row-major index, so it is the same on every engine.
    `mask_out`, a u8 or boolean array of the result's shape, receives 1 where an element was kept.
    """

    p: float
    seed: int
    offset: int = 0
    mask_out: Any = None

    def __post_init__(self) -> None:
        vars(self)["p"] = real_number("p", self.p)
        if not 0 <= self.p <= 1:
            raise InvalidArgumentError(f"p is {self.p} but must be a probability, from 0 to 1")
        for name in ("seed", "offset"):
            value = vars(self)[name]
            if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**64:
                raise InvalidArgumentError(f"{name} is {shown(value)} but must be an integer of 64 bits")
            vars(self)[name] = int(value)

    @cached_property
    def _arguments(self) -> tuple[int, int, int, float]:
        """As the kernels take them. The threshold comes from p as an f32, which is what oneDNN has."""
        seed, offset = ((each + 2**63) % 2**64 - 2**63 for each in (self.seed, self.offset))
        return seed, offset, int((2**32 - 1) * float(np.float32(self.p))), 1 / (1 - self.p) if self.p < 1 else 0.0


def dropout_values(dropout: Any) -> dict[str, Any]:
    """Its numbers and its mask, by name."""
    if not isinstance(dropout, Dropout):
        raise InvalidArgumentError(f"dropout is {shown(dropout)} but must be a Dropout, such as Dropout(p=0.1, seed=7)")
    mask = {} if dropout.mask_out is None else {DROPOUT_MASK: dropout.mask_out}
    return dict(zip(DROPOUT_NUMBERS, dropout._arguments)) | mask
