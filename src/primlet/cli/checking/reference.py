"""The expected result of a case, for some of its rows. Arrays have the shape (outer, axis, inner)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from primlet.cli.case import Case
from primlet.cli.checking.activations import activation, derivative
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
    """f64 also stands for the exact integers of an s32 eltwise."""
    types = [tensor.dtype for tensor in (*case.inputs, case.output)]
    return "f64" if "f64" in types or set(types) == {"s32"} else "f32"


def reference(case: Case, inputs: Sequence[Array], chain: Mapping[int, Sequence[Array]], kept: Array | None) -> Array:
    """Each step is computed in float64, and handed on in the type of the arithmetic, where it may overflow."""

    def held(values: Any) -> Array:
        return rounded(values, arithmetic_type(case))

    values = held(_softmax(case, *inputs) if case.kind == "softmax" else _eltwise(case, *inputs))
    if (scale := case.scale("src")) is not None:
        values = held(values * scale)
    if case.dropout and kept is not None:
        values = held(np.where(kept, values / (1 - case.dropout.p), 0))
    for place, step in enumerate(case.post_ops):
        if step.name in BINARY_FUNCTIONS:
            values = held(BINARY_FUNCTIONS[step.name](values, *chain[place]))
        else:
            values = held(activation(step.name, values, *step.numbers))
    if (scale := case.scale("dst")) is not None:
        values = held(values / scale)
    return values


def _softmax(case: Case, data: Array, gradient: Array | None = None) -> Any:
    is_log = case.alg == "softmax_log"
    if gradient is None:
        shifted = data - data.max(axis=1, keepdims=True)
        powers = np.exp(shifted)
        return shifted - np.log(_row_sums(powers)) if is_log else powers / _row_sums(powers)
    return gradient - np.exp(data) * _row_sums(gradient) if is_log else data * (gradient - _row_sums(gradient * data))


def _eltwise(case: Case, data: Array, gradient: Array | None = None) -> Any:
    if gradient is None:
        return activation(case.alg, data, case.alpha, case.beta)
    return gradient * derivative(case.alg, data, case.alpha, case.beta)


def _row_sums(values: Array) -> Any:
    return values.sum(axis=1, keepdims=True)
