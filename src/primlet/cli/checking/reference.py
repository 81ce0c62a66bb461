"""The steps that follow a primitive's own formula, in the reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from primlet.cli.case import Case
from primlet.cli.checking.activations import activation
from primlet.cli.checking.rounding import Array, rounded

BINARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": lambda value, other, condition: np.where(condition != 0, value, other),
}


def arithmetic_type(case: Case) -> str:
    """f64 also stands for exact integers, where every tensor is s32."""
    types = {tensor.dtype for tensor in case.tensors.values()}
    return "f64" if "f64" in types or types == {"s32"} else "f32"


def epilogue(case: Case, values: Array, chain: Mapping[int, Sequence[Array]], kept: Array | None) -> Array:
    """Each step is computed in float64, and handed on in the type of the arithmetic, where it may overflow.

    `chain` holds the operands of the post-ops by place. That of a sum is what the output held.
    """

    def held(values: Any) -> Array:
        return rounded(values, arithmetic_type(case))

    attr, values = case.attr, held(values)
    if (scale := attr.scale("src")) is not None:
        values = held(values * scale)
    if attr.dropout and kept is not None:
        values = held(np.where(kept, values / (1 - attr.dropout.p), 0))
    for place, step in enumerate(attr.post_ops):
        if step.name in BINARY_FUNCTIONS:
            values = held(BINARY_FUNCTIONS[step.name](values, *chain[place]))
        elif step.name == "sum":
            values = held(values + step.numbers[0] * (chain[place][0] - step.numbers[1]))
        else:
            values = held(activation(step.name, values, *step.numbers))
    if (scale := attr.scale("dst")) is not None:
        values = held(values / scale)
    return values


def row_sums(values: Array) -> Any:
    """Of an array in the shape (outer, axis, inner)."""
    return values.sum(axis=1, keepdims=True)
