"""The values of one call's dropout."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from primlet.core.arguments import real_number
from primlet.core.errors import InvalidArgumentError, shown

DROPOUT_MASK = "mask_out"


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
