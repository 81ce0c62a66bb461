"""The steps that can come before the exponential."""

from __future__ import annotations

from dataclasses import dataclass

from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.memory_desc import MemoryDesc

_ALLOWED = {
    "scale": (bool,),
    "temperature": (bool, MemoryDesc),
    "softcap": (bool,),
    "bias": (MemoryDesc,),
    "mask": (MemoryDesc,),
    "causal": (bool,),
}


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
            if value is not getattr(PreOps, name) and not isinstance(value, _ALLOWED[name]):
                kinds = " or ".join("True" if kind is bool else "a MemoryDesc" for kind in _ALLOWED[name])
                raise InvalidArgumentError(
                    f"{name} is {a_type(value)} but must be {kinds}; the values come at execution"
                )

    def __bool__(self) -> bool:
        return any(vars(self).values())


def pre_op_tensors(pre_ops: PreOps) -> dict[str, MemoryDesc]:
    return {name: value for name, value in vars(pre_ops).items() if isinstance(value, MemoryDesc)}


def pre_op_scalars(pre_ops: PreOps) -> list[str]:
    return [name for name in ("scale", "temperature", "softcap") if getattr(pre_ops, name) is True]
