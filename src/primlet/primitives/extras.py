"""A call's optional arguments, sorted into numbers and arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arrays.registry import is_array
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.dropout import DROPOUT_MASK, Dropout
from primlet.core.errors import InvalidArgumentError, shown
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, PostOp, PreluOp, chain_tensors, checked_chain, with_tensors
from primlet.core.pre_ops import PreOps
from primlet.kernels.formulas.dropout import dropout_arguments
from primlet.primitives.checks import checked_scale

NO_POST_OPS = ()


class Extras(NamedTuple):
    """Only those that were given, in the order of `Problem.scalars` and `Problem.tensors`."""

    numbers: dict[str, Any]
    arrays: dict[str, Any]
    post_ops: tuple[PostOp, ...] = ()
    causal: bool = False

    @property
    def key(self) -> Hashable:
        """With the arrays' signatures, it determines the problem."""
        chain = [
            op.alg if isinstance(op, BinaryOp) else PreluOp if isinstance(op, PreluOp) else op for op in self.post_ops
        ]
        return *self.numbers, None, *self.arrays, self.causal, *chain

    def attr(self, descs: Mapping[str, MemoryDesc]) -> Attr:
        """Given the descriptors of the arrays."""
        numbers = self.numbers
        pre_ops = PreOps(
            scale="scale" in numbers,
            temperature=descs.get("temperature", "temperature" in numbers),
            softcap="softcap" in numbers,
            bias=descs.get("bias"),
            mask=descs.get("mask"),
            causal=self.causal,
        )
        scales = [name for name, given in (("src", "result_scale"), ("dst", "dst_scale")) if given in numbers]
        post_ops, dropout = with_tensors(self.post_ops, dict(descs)), descs.get(DROPOUT_MASK, "dropout" in numbers)
        return Attr(scales=scales, post_ops=post_ops, pre_ops=pre_ops, dropout=dropout)


NO_EXTRAS = Extras({}, {})


def extras_of(
    scale: Any = None,
    temperature: Any = None,
    softcap: Any = None,
    bias: Any = None,
    mask: Any = None,
    causal: Any = False,
    result_scale: Any = None,
    dropout: Any = None,
    post_ops: Iterable[PostOp] = NO_POST_OPS,
    dst_scale: Any = None,
    operands: Mapping[str, Any] | None = None,
) -> Extras:
    """`operands` are the primitive's own optional ones."""
    is_unfused = (
        scale is temperature is softcap is bias is mask is result_scale is dropout is dst_scale is operands is None
    )
    if is_unfused and causal is False and post_ops is NO_POST_OPS:
        return NO_EXTRAS
    numbers = {"scale": scale, "temperature": temperature, "softcap": softcap}
    numbers |= {"result_scale": result_scale, "dst_scale": dst_scale, "dropout": dropout}
    arrays = dict(operands or ())
    if is_array(temperature) or isinstance(temperature, list | tuple):
        arrays["temperature"] = numbers.pop("temperature")
    arrays |= {"bias": bias, "mask": mask, DROPOUT_MASK: None if dropout is None else checked_dropout(dropout).mask_out}
    chain = () if post_ops is NO_POST_OPS else checked_chain(post_ops)
    return Extras(given(numbers), given(arrays) | chain_tensors(chain), chain, checked_flag("causal", causal))


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def checked_dropout(value: Any) -> Dropout:
    if not isinstance(value, Dropout):
        raise InvalidArgumentError(f"dropout is {shown(value)} but must be a Dropout, such as Dropout(p=0.1, seed=7)")
    return value


def checked_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_):
        raise InvalidArgumentError(f"{name} is {shown(value)} but must be True or False")
    return bool(value)


def scalars_of(numbers: Mapping[str, Any], real: DataType) -> list[float]:
    """Checked, and as the kernels take them."""
    scalars = []
    for name, value in numbers.items():
        scalars += dropout_arguments(value) if name == "dropout" else [checked_scale(name, value, real)]
    return scalars
